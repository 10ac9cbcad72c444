"""The package's readers, expressions and table operations, against pandas."""

import datetime
import decimal
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import assert_same

import forebay as fb
from forebay import col, lit
from forebay.aggregate import Corr, Count, Mean


@pytest.fixture
def frame():
    random = np.random.default_rng(1)
    return pd.DataFrame(
        {
            "n": random.integers(-9, 10, 60),
            "x": np.where(random.random(60) < 0.2, np.nan, random.normal(size=60)),
            "Shop name": random.choice([" Ann's ", "b.c", "Émile", "a%"], 60),
            "t": pd.Timestamp("2023-12-25") + pd.to_timedelta(np.sort(random.integers(0, 10**7, 60)), "s"),
        }
    )


@pytest.fixture
def ds(frame):
    return fb.from_pandas(frame)


@pytest.mark.parametrize(
    "compute",
    [
        lambda d: 1 + d["n"] * 2 - d["x"],
        lambda d: 7 - d["n"] / 2,
        lambda d: d["n"] // 4 + d["n"] % -4,
        lambda d: abs(-d["x"]) ** 0.5 + 2.0 ** d["n"],
        lambda d: np.float64(2) * d["n"] + np.int32(1),
        lambda d: (d["n"] / 2).round() + d["x"].round(1).fillna(-1),
        lambda d: ((d["n"] > 0) & ~(d["n"] >= 5)) | (d["n"] == -3),
        lambda d: d["n"].between(-2, 3),
        lambda d: d["n"].where(d["n"] != 0, 100),
        lambda d: "<" + d["Shop name"].str.strip().str.upper().str.slice(0, -1).str.replace(".", "!"),
        lambda d: d["Shop name"].str.len(),
        lambda d: d["t"] > datetime.datetime(2024, 2, 1),
        lambda d: d["t"] <= np.datetime64("2024-02-01T10:00"),
        lambda d: (d["t"] >= "2024-1-7") & (d["t"] < "2024-03") | d["t"].between("2024-3-9 7:30", "2025"),
        lambda d: d["t"] + pd.Timedelta("36h"),
        lambda d: d["t"].dt.strftime("%d/%m/%Y"),
    ],
)
def test_an_expression_means_what_it_does_in_pandas(ds, frame, compute):
    ds["out"] = compute(ds)
    assert_same(ds, frame.assign(out=compute(frame)))


def test_methods_with_rays_names_give_pandas_values(ds, frame):
    name, time = frame["Shop name"].str, frame["t"].dt
    pairs = [
        (col("x").is_null(), frame["x"].isna()),
        (col("n").is_in(np.array([1, 2])), frame["n"].isin([1, 2])),
        (col("n").not_in([]), True),
        ((col("n") / 2).cast(int), (frame["n"] / 2).astype(int)),
        (col("n").cast("string"), frame["n"].astype(str)),
        (col("Shop name").str.contains("."), name.contains(".", regex=False)),
        (col("Shop name").str.starts_with("a%"), name.startswith("a%")),
        (col("Shop name").str.match_regex("[.%]"), name.contains("[.%]")),
        (col("Shop name").str.replace_regex("([nc])", r"\1\1"), name.replace("([nc])", r"\1\1", regex=True)),
        (col("t").during("2024-01"), time.month == 1),
        (col("t").during("2024-1-9", "2024-2-1"), frame["t"].between("2024-01-09", "2024-02-02", "left")),
        (col("t").during(None, "2024-02"), frame["t"] < "2024-03-01"),
        (lit(float("inf")), np.inf),
        ("n * 2", frame["n"] * 2),
    ]
    parts = ["year", "quarter", "month", "day", "day_of_week", "day_of_year", "hour", "minute", "second"]
    pairs += [(getattr(col("t").dt, part)(), getattr(time, part)) for part in parts]
    for number, (expression, expected) in enumerate(pairs):
        ds, frame[f"c{number}"] = ds.with_column(f"c{number}", expression), expected
    assert_same(ds, frame)


def test_a_float_constant_keeps_every_bit():
    values = np.random.default_rng(0).random(200) * 1e-5
    assert fb.from_arrow({"x": values}).filter(col("x").is_in(values)).count() == 200


def test_a_decimal_constant_is_exact():
    prices = [decimal.Decimal("12345678901234567.01"), decimal.Decimal("12345678901234567.02")]
    assert fb.from_items(prices).filter(col("item") == prices[1]).take_all() == [{"item": prices[1]}]


def test_a_string_is_sql_in_with_column_and_text_everywhere_else():
    ds = fb.from_items([{"a": "x' OR '1'='1"}, {"a": "b"}])
    ds["b"] = "a || a"
    assert ds[ds["a"] == "x' OR '1'='1"].with_column("c", "length(b)").take_all() == [
        {"a": "x' OR '1'='1", "b": "a || a", "c": 6}
    ]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda ds: ds[(ds["n"] > 0) and (ds["x"] > 0)], "use &"),
        (lambda ds: ds[ds["t"].dt.year == 2024], "parentheses"),
        (lambda ds: ds[(ds["t"].dt.year == 2024) & (ds["n"] > 0)], "parentheses"),
        (lambda ds: ds[ds["x"] == None], "is_null"),
        (lambda ds: ds.__setitem__("y", [1, 2]), "neither an expression nor a constant"),
        (lambda ds: ds.sort_values("n"), "use sort"),
        (lambda ds: ds["n"].isin([1]), "use is_in"),
        (lambda ds: setattr(ds, "n", 1), "to set a column"),
        (lambda ds: ds.limit(2.5), "whole number"),
        (lambda ds: ds.sort(["n", "x"], descending=[True]), "1 values for 2 keys"),
        (lambda ds: ds.select_columns("N").count(), 'no column "N"'),
        (lambda ds: fb.read_csv([]), "empty"),
        (lambda ds: fb.read_csv("a.csv", sep=";"), "use delimiter"),
    ],
)
def test_a_common_mistake_is_named(ds, mistake, words):
    with pytest.raises((TypeError, ValueError, AttributeError), match=words):
        mistake(ds)


def test_assignment_leaves_earlier_datasets_and_columns_alone(ds, frame):
    before, groups, n = ds.head(60), ds.groupby("Shop name"), ds.n
    ds["n"] = ds["n"] * 10
    del ds["x"]
    assert_same(before, frame)
    assert n.to_list() == list(frame["n"])
    assert groups.sum("n").sum("sum(n)") == frame["n"].sum()
    assert_same(ds, frame.assign(n=frame["n"] * 10).drop(columns="x"))


def test_a_column_is_used_only_where_it_means_the_same(ds, frame):
    positive = ds["n"] > 0
    ds["y"] = 1
    assert_same(ds[ds["x"] > 0][positive], frame.assign(y=1).query("x > 0 and n > 0"))
    for stranger in (fb.from_pandas(frame[::-1])["n"], ds[positive]["n"]):
        with pytest.raises(ValueError, match="no index"):
            ds["z"] = stranger
    ds["n"] = 0
    with pytest.raises(ValueError, match="has changed since"):
        ds[positive]


def test_a_columns_function_is_taken_as_it_was_when_it_was_given():
    slots = ["00:00-01:00", "01:00-02:00"]
    wide = pd.DataFrame(
        {"day": ["2023-03-25", "2023-03-26"], "loop id": ["a", "b"], slots[0]: [9, 3], slots[1]: [5, 0]}
    )

    def stacked(table):
        parts = [table[["day", "loop id", slot]] for slot in slots]
        times = [part.day.apply(lambda day: f"{day} {slot[:5]}") for slot, part in zip(slots, parts, strict=True)]  # noqa: B023
        for slot, part, time in zip(slots, parts, times, strict=True):
            part["time"], part["value"] = time, part[slot]
        return [part[["time", "loop id", "value"]] for part in parts]

    first, second = stacked(fb.from_pandas(wide))
    assert_same(first.union(second), pd.concat(stacked(wide)))
    assert (first.value + 1).apply(str).apply(str.zfill, args=(3,)).to_list() == ["010", "004"]


def test_rows_are_chosen_and_reshaped_as_in_pandas(ds, frame):
    assert_same(ds.tail(7), frame.tail(7))
    assert_same(ds.dropna(), frame.dropna())
    assert_same(ds.drop_duplicates("n"), frame.drop_duplicates("n"))
    assert_same(ds.rename_columns(list("abcd")), frame.set_axis(list("abcd"), axis=1))
    assert_same(ds.union(ds.head(2), ds.tail(1)), pd.concat([frame, frame.head(2), frame.tail(1)]))
    assert_same(ds.melt("t", ["n", "x"], "what"), frame.melt("t", ["n", "x"], "what"))
    assert_same(ds.cumsum("n"), frame.assign(n=frame["n"].cumsum()))
    assert_same(ds.repartition(6).partitions[-1], frame.tail(10))
    assert [part.count() for part in ds.repartition(target_num_rows_per_block=25).partitions] == [25, 25, 10]
    assert ds.unique("n") == list(frame["n"].unique())

    shuffled = ds.random_shuffle()
    assert shuffled["t"].to_list() == shuffled["t"].to_list() != list(frame["t"])
    assert_same(shuffled.sort("t"), frame)

    names = pd.DataFrame({"n": [1, 2, 50], "x": ["one", "two", "fifty"]})
    joined = ds.join(fb.from_pandas(names), "left_outer", on="n")
    assert_same(joined, frame.merge(names, "left", on="n", suffixes=("", "_right")))


def test_statistics_equal_pandas(ds, frame):
    x = frame["x"]
    assert (ds.sum("n"), ds["x"].count(), ds.std("x", ddof=0)) == pytest.approx(
        (frame["n"].sum(), x.count(), x.std(ddof=0))
    )
    assert ds.max(["n", "t"]) == {"max(n)": frame["n"].max(), "max(t)": frame["t"].max()}
    assert ds.aggregate(Count(), Mean("x", alias_name="{}"), Corr("n", "x", alias_name="r")) == pytest.approx(
        {"count()": 60, "x": x.mean(), "r": x.corr(frame["n"])}
    )
    assert_same(ds[["n", "x"]].describe(), frame[["n", "x"]].describe().reset_index(names="statistic"))
    for statistic in ("first", "last", "var"):
        expected = frame.groupby("Shop name")["x"].agg(statistic).reset_index()
        assert_same(getattr(ds.groupby("Shop name")["x"], statistic)(), expected)
    assert_same(ds[["x"]].rolling(3, min_periods=1).count(), frame[["x"]].rolling(3, min_periods=1).count())
    week = datetime.timedelta(weeks=1)
    assert_same(ds.resample("MS", on="t").sum("n"), frame.resample("MS", on="t")["n"].sum().reset_index())
    assert_same(ds[["t", "n"]].rolling(week, on="t").sum(), frame[["t", "n"]].rolling(week, on="t").sum())


def test_rows_reach_python_in_every_form(ds, frame):
    assert [row["n"] for row in ds.take(3)] == list(frame["n"][:3])
    assert np.array_equal(ds.take_batch(4)["n"], frame["n"][:4])
    assert ds.take(0) == [] and list(ds.limit(0).to_pandas()) == list(frame)
    pieces = fb.from_pandas([frame[:7], frame[7:8], frame[8:]])
    batches = list(pieces.iter_batches(batch_size=25, batch_format="pandas"))
    assert list(map(len, batches)) == [25, 25, 10]
    assert_same(pd.concat(batches), frame)
    assert len(list(pieces.iter_batches(batch_size=25, drop_last=True))) == 2
    assert fb.from_items([3, 4]).take_all() == [{"item": 3}, {"item": 4}]
    assert_same(pickle.loads(pickle.dumps(ds.materialize().tail(9))), frame.tail(9))


def test_other_libraries_take_a_dataset_and_give_one(ds, frame):
    rows = ds[ds["n"] > 0]
    expected = frame[frame["n"] > 0]
    assert_same(pd.DataFrame(rows), expected)
    assert_same(pa.table(rows).to_pandas(), expected)
    assert_same(pl.DataFrame(rows).to_pandas(), expected)
    assert duckdb.sql("SELECT sum(n) FROM rows").fetchall() == [(expected["n"].sum(),)]
    assert_same(fb.from_arrow(pl.from_pandas(frame)).filter("n > 0"), expected)
    assert fb.from_arrow(duckdb.sql("SELECT * FROM range(5)")).sum("range") == 10
    total = fb.sql("SELECT sum(a.n) AS n FROM a JOIN b ON a.t = b.t", a=rows, b=frame).take_all()
    assert total == [{"n": expected["n"].sum()}]


def test_polars_categories_and_lists_of_text_reach_numpy_and_pandas():
    columns = {"kind": ["b", "a", "b"], "tags": [["x"], [], ["y", "z"]], "who": [{"names": ["Ann"]}] * 3}
    rows = fb.from_arrow(pl.DataFrame(columns, schema_overrides={"kind": pl.Categorical}))
    for batch in (rows.take_batch(), rows.to_pandas()):
        assert list(batch["kind"]) == columns["kind"] and list(map(list, batch["tags"])) == columns["tags"]
        assert list(batch["who"][2]["names"]) == ["Ann"]


def test_categories_that_differ_between_batches_can_be_sorted_and_written(tmp_path):
    frames = [pd.DataFrame({"c": pd.Categorical([f"{part}{n}" for n in range(100)]), "n": range(100)}) for part in "ab"]
    expected = pd.concat(frames).astype({"c": str}).sort_values("n", kind="stable")
    assert_same(fb.from_arrow(list(map(pa.table, frames))).sort("n"), expected)

    nested = pl.DataFrame({"c": ["a", None], "tags": [["x"], ["y", "x"]]})
    nested = nested.cast({"c": pl.Categorical, "tags": pl.List(pl.Categorical)})
    nested.write_ipc(tmp_path / "in.arrow")
    for rows in (fb.from_arrow(nested), fb.read_arrow(tmp_path / "in.arrow")):
        rows.write_parquet(tmp_path / "out.parquet", overwrite=True)
        assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == nested.to_dicts()


def test_arrow_crosses_in_both_directions_without_a_copy():
    table = pa.table({"a": np.arange(1000), "b": np.ones(1000)})
    back = pa.table(fb.from_arrow(table).drop_columns("b"))
    assert back["a"].chunk(0).buffers()[1].address == table["a"].chunk(0).buffers()[1].address


@pytest.mark.parametrize(
    "options",
    [
        {"skiprows": 1},
        {"header": 1},
        {"skiprows": 2, "header": None, "names": ["a", "b", "c"]},
        {"skiprows": 2, "names": ["a", "b", "c"]},
        {"skiprows": 1, "header": 0, "names": ["a", "b", "c"]},
        {"skiprows": 1, "dtype": {"zip": str, "size": np.float32}},
        {"skiprows": 1, "na_values": ["Oslo", "3"]},
    ],
)
def test_read_csv_takes_pandas_arguments(tmp_path, options):
    path = tmp_path / "a.csv"
    path.write_text("made,by,hand\nzip,town,size\n1234,Oslo,3\n5678,Bergen,4\n")
    assert_same(fb.read_csv(path, **options), pd.read_csv(path, **options))


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("csv", "a.csv"),
        ("csv", "folder"),
        ("json", "a.jsonl"),
        ("parquet", "folder"),
        ("arrow", "a.arrow"),
        ("excel", "a.xlsx"),
    ],
)
def test_what_is_written_reads_back_and_is_not_replaced_unasked(ds, frame, tmp_path, monkeypatch, format, name):
    monkeypatch.setenv("HOME", str(tmp_path))
    write, read = getattr(ds, f"write_{format}"), getattr(fb, f"read_{format}")
    assert write(f"~/{name}").written_rows == ds.stats().rows == 60
    assert_same(read(tmp_path / name), frame)
    with pytest.raises(fb.InvalidError, match="overwrite=True"):
        write(tmp_path / name)
    write(tmp_path / name, overwrite=True)


def test_files_can_be_named_in_their_rows_and_shuffled(tmp_path):
    files = [tmp_path / f"{number}.csv" for number in range(9)]
    for number, file in enumerate(files):
        file.write_text(f"a,b\n{number},0\n{number},1\n")
    rows = fb.read_csv(files, columns="a", include_paths=True, shuffle="files", seed=1).take_all()
    in_order = [{"a": number, "path": str(file)} for number, file in enumerate(files) for _ in range(2)]
    assert rows != in_order and rows[::2] == rows[1::2]
    assert fb.read_csv(files, shuffle="files", seed=1).partitions[1]["a"].to_list() == [rows[2]["a"]] * 2
    assert sorted(rows, key=lambda row: row["a"]) == in_order


def test_a_date_among_times_costs_them_nothing_and_mixed_zones_are_refused():
    noon = datetime.datetime(2024, 1, 2, 12)
    rows = fb.from_items([noon.date(), None, noon]).take_all()
    assert [row["item"] for row in rows] == [noon.replace(hour=0), None, noon]
    with pytest.raises(TypeError, match="have a zone"):
        fb.from_items([noon, noon.replace(tzinfo=datetime.timezone.utc)])


def test_showing_a_large_csv_reads_its_first_rows_and_says_so(tmp_path):
    (tmp_path / "codes.csv").write_text("code\n" + "1234567\n" * 3_000_000 + "A7\n")
    codes = fb.read_csv(tmp_path / "codes.csv")
    for shown in map(repr, (codes, codes.head(), codes["code"])):
        assert shown.split()[:2] == ["code", "int64"]
        assert "Later rows may change the types" in shown
    # Whatever reaches the last row, or gives rows to a program, has the true types.
    for shown in map(repr, (codes.tail(1), codes.filter(col("code") == "A7"))):
        assert shown.split() == ["code", "string", "------", "A7", "1", "row"]
    assert codes.head(1).take() == [{"code": "1234567"}]
