"""Runs each workflow in examples/, and works out its values again with pandas."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support import CHECKPOINTS, ROOT, assert_same


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Runs a script into `tmp_path`, and returns its variables."""

    def run(name, *arguments):
        monkeypatch.syspath_prepend(ROOT / "examples")
        monkeypatch.setattr(sys, "argv", [name, "--out", str(tmp_path), *map(str, arguments)])
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run


def is_picture(path):
    return len(np.unique(Image.open(path).convert("L"))) > 2


def test_doggos(example, tmp_path):
    random = np.random.default_rng(0)
    for split, count in [("train", 6), ("test", 2)]:
        for name, colour in {"black": (20, 20, 20), "golden": (220, 160, 40), "grey_blue": (90, 110, 200)}.items():
            (tmp_path / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = colour + random.integers(-15, 15, (40, 48, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / split / name / f"{number}.png")
    models = ["--classifier", CHECKPOINTS / "resnet-basic", "--embedder", CHECKPOINTS / "siglip"]
    found = example("doggos.py", "--train", tmp_path / "train", "--test", tmp_path / "test", *models)

    files = pd.DataFrame({"path": sorted(map(str, tmp_path.glob("train/*/*.png")))})
    files["class"] = [Path(path).parent.name for path in files["path"]]
    assert np.array_equal(found["first"]["image"], Image.open(found["first"]["path"]))
    assert_same(found["per_class"], files.groupby("class").size().rename("count()").reset_index())
    embeddings = pd.read_parquet(tmp_path / "embeddings.parquet")
    assert list(embeddings["path"]) != list(files["path"])
    assert_same(embeddings[["path", "class"]].sort_values("path"), files)

    labels = pd.read_parquet(tmp_path / "labels.parquet")
    right = (labels["label"] == labels["class"]).rename("mean(right)")
    assert len(labels) == 6
    assert found["report"].accuracy == pytest.approx(right.mean())
    assert_same(found["recall"], right.groupby(labels["class"]).mean().reset_index())

    vectors = np.stack(embeddings["embedding"])
    cosines = vectors @ vectors[list(embeddings["path"]).index(found["first"]["path"])]
    assert list(found["alike"]["score"]) == pytest.approx(np.sort(cosines)[::-1][:3], abs=1e-3)
    assert is_picture(tmp_path / "sample.png") and is_picture(tmp_path / "recall.png")


def test_transactions(example, tmp_path):
    found = example("transactions.py", "--rows", 30_000, "--model", CHECKPOINTS / "qwen2")

    parts = [pd.read_csv(path, parse_dates=["human_readable_ts"]) for path in sorted(tmp_path.glob("input/*.csv"))]
    payments = pd.concat(parts, ignore_index=True)
    when = payments["human_readable_ts"].dt
    dated = payments.assign(
        dollars=np.trunc(payments["transaction_amount"]).astype(int), year=when.year, month=when.month, day=when.day
    )
    dated["is_leap"] = when.strftime("%m-%d") == "02-29"
    kept = dated[~dated["is_leap"]]

    assert_same(found["payments"], payments)
    assert found["payments"].num_blocks() == found["resources"]["CPU"]
    assert found["on_leap_days"] == dated["is_leap"].sum() > 0
    assert_same(found["kept"], kept)
    assert_same(found["kept_by_expressions"], kept)
    assert_same(found["fuel"], kept.query("transaction_category == 'Gas Station' and year == 1970"))
    assert_same(found["counts"], kept.groupby(["state", "year"]).size().rename("count()").reset_index())
    assert_same(found["firsts"], kept.loc[kept.groupby(["year", "transaction_category"])["unix_timestamp"].idxmin()])

    texas = kept.query("state == 'Texas' and transaction_category == 'Restaurant' and year == 1970")
    ohio = kept.query("state == 'Ohio' and transaction_category == 'Gas Station' and year == 1971")
    assert found["texas_restaurants"] == pytest.approx(texas["transaction_amount"].sum())
    assert found["ohio_fuel"]["std"] == pytest.approx(ohio["transaction_amount"].std())

    described = pd.read_csv(tmp_path / "described.csv")
    assert list(described["id"]) == list(kept["id"][:5])
    assert described["error"].isna().all() and (described["output_tokens"] > 0).all()
    assert list(found["axes"].lines[0].get_ydata()) == list(kept[kept["state"] == "Texas"].groupby("year").size())
    assert is_picture(tmp_path / "payments.png")


def test_timeseries(example, tmp_path):
    found = example("timeseries.py", "--every", "20min")

    def read(pattern, **options):
        return [pd.read_csv(path, parse_dates=["date"], **options) for path in sorted(tmp_path.glob(pattern))]

    days = read("input/2021-01-*.csv", names=found["names"], skiprows=1)
    january = pd.concat(days, ignore_index=True)
    february = pd.concat(read("input/2021-02-*.csv", names=found["names"], skiprows=1))
    numbers = list("ABCDE")
    indexed, by_type = january.set_index("date")[numbers], january.groupby("Type")

    assert found["blocks"] == [31, 50, 5, 31 * 24]
    assert len(read("numbered/*.csv")) == 50
    assert sorted(path.name for path in tmp_path.glob("named/*.csv")) == [f"week-{week}.csv" for week in range(1, 6)]
    assert [week["date"].dt.day.nunique() for week in read("named/*.csv")] == [7, 7, 7, 7, 3]
    assert np.ravel(found["daily_b"]) == pytest.approx([day["B"].mean() for day in days])

    def means(columns):
        return by_type[columns].mean().rename(columns="mean({})".format).reset_index()

    for name, expected in {
        "january": january,
        "february": february,
        "second_day": days[1],
        "reloaded": january,
        "new_year": days[0],
        "new_year_a_b": indexed.loc["2021-01-01", ["A", "B"]].reset_index(),
        "high": january[january["A"] > 0.99],
        "class_1": january[january["Type"] == "Class1"],
        "class_3_or_4": january[january["Type"].isin(["Class3", "Class4"])],
        "changed": january.assign(F=january["B"] + january["C"], A=january["A"] * 10),
        "correlations": february[numbers].corr().reset_index(names="column"),
        "each_hour": indexed.resample("1h").mean().reset_index(),
        "each_90_minutes": indexed.resample("90min").mean().reset_index(),
        "last_three": january.assign(**january[numbers].rolling(3).mean()),
        "last_three_minutes": indexed.resample("1min").mean().rolling(3).mean().reset_index(),
        "type_means_a": means(["A"]),
        "type_means_a_c": means(["A", "C"]),
        "type_counts": by_type.size().rename("Count").reset_index(),
    }.items():
        assert_same(found[name], expected, name)
    assert_same(found["type_means"].to_pandas()[means(numbers).columns], means(numbers))

    assert found["smallest"] == {f"min({name})": value for name, value in january.min().items()}
    assert found["largest"] == {f"max({name})": value for name, value in january.max().items()}
    for name in numbers:
        assert found["means"][f"mean({name})"] == pytest.approx(january[name].mean())
        assert found["spreads"][f"std({name})"] == pytest.approx(january[name].std())
    assert (found["smallest_a"], found["mean_a"]) == pytest.approx((january["A"].min(), january["A"].mean()))

    assert found["lines"].lines[0].get_ydata() == pytest.approx(indexed["A"].resample("1D").mean().to_numpy())
    assert [label.get_text() for label in found["bars"].get_xticklabels()] == sorted(by_type.groups)
    assert [bar.get_height() for bar in found["bars"].containers[0]] == list(by_type["A"].min())
    assert is_picture(tmp_path / "daily.png") and is_picture(tmp_path / "smallest.png")


def test_dataframe(example, tmp_path):
    found = example("dataframe.py")

    frame = found["frame"]
    dogs = frame.assign(pounds=frame["kilos"] * 2.2, breed=frame["breed"].str.strip().str.lower(), visits=0)

    def totals(dropna):
        return dogs.groupby(["kennel", "age"], dropna=dropna)["kilos"].sum().rename("sum(kilos)").reset_index()

    assert found["pounds"].to_list() == pytest.approx(list(dogs["pounds"]))
    assert found["squares"]["kilos"].to_list() == pytest.approx(list(dogs["kilos"] ** 2))
    for name, expected in {
        "dogs": dogs,
        "totals": totals(dropna=False),
        "totals_of_known_age": totals(dropna=True),
        "oldest_first": dogs.sort_values(["age", "kilos"], ascending=[False, True], na_position="first"),
        "from_parquet": dogs,
        "north": dogs[dogs["kennel"] == "North"].sort_values("kilos"),
    }.items():
        assert_same(found[name], expected, name)

    saved = pq.read_metadata(tmp_path / "dogs.parquet")
    assert (saved.num_row_groups, saved.row_group(0).column(0).compression) == (3, "GZIP")
    assert len(list(tmp_path.glob("warehouse/**/kennel_part=*"))) == 3
    heights = [bar.get_height() for bar in found["weights"].containers[0]]
    assert heights == pytest.approx(list(dogs.groupby("breed")["kilos"].mean()))
    assert is_picture(tmp_path / "weights.png")
