"""Time operations beside pandas, whose bins and windows they promise, and columns of every type through a spill."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import forebay as fb
from forebay.aggregate import Count, First, Mean, Sum


def readings(seed: int, days: float, zone: str | None, unit: str = "us") -> pd.DataFrame:
    """Unsorted times with gaps and ties. They start just before the clocks change in Europe and America."""
    random = np.random.default_rng(seed)
    seconds = random.choice(random.integers(0, days * 86400, 60), 150)
    times = pd.Timestamp("2018-10-26 17:00", tz="UTC") + pd.to_timedelta(seconds, unit="s")
    values = np.where(random.random(150) < 0.2, np.nan, random.normal(size=150))
    return pd.DataFrame({"t": times.tz_convert(zone).as_unit(unit), "x": values})


def same(found: fb.Dataset, expected: pd.DataFrame) -> None:
    pd.testing.assert_frame_equal(found.to_pandas(), expected, check_dtype=False)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin", "Asia/Kolkata", "-03:30"])
@pytest.mark.parametrize(
    ("rule", "days"),
    [
        *[(rule, 4) for rule in ["45s", "1h", "90min", "7h", "1h30min", "1.5h", "36h"]],
        *[(rule, 200) for rule in ["1D", "5D", "1W", "2W", "W-WED", "MS", "ME", "2MS", "5ME"]],
        *[(rule, 2000) for rule in ["QS", "2QE", "YS", "YE"]],
    ],
)
def test_resampling_has_the_bins_of_pandas(rule, days, zone):
    frame = readings(days, days, zone, unit="s" if zone else "ns")
    bins = frame.sort_values("t", kind="stable").resample(rule, on="t")["x"]
    expected = bins.agg(["count", "sum", "mean", "first"]).reset_index()
    statistics = [each("x", alias_name=each.__name__.lower()) for each in (Count, Sum, Mean, First)]
    same(fb.from_pandas(frame).resample(rule, on="t").aggregate(*statistics), expected)


def test_a_day_whose_midnight_the_clocks_skip_starts_at_one():
    frame = readings(1, 20, "America/Sao_Paulo")
    days = fb.from_pandas(frame).resample("1D", on="t").count().to_pandas().set_index("t")["count()"]
    assert pd.Timestamp("2018-11-04 01:00", tz="America/Sao_Paulo") in days.index
    assert {time.date(): count for time, count in days.items() if count} == frame["t"].dt.date.value_counts().to_dict()


@pytest.mark.parametrize("statistic", ["count", "sum", "min", "max", "mean", "std", "var"])
@pytest.mark.parametrize(("window", "min_periods"), [(3, None), (7, 2), (4, 0), ("5h", None), ("1D", 3)])
def test_windows_equal_those_of_pandas_across_partitions(statistic, window, min_periods):
    frame = readings(2, 4, "Europe/Berlin").sort_values("t", kind="stable", ignore_index=True)
    dataset = fb.from_pandas(frame).sort("t").repartition(40).materialize()
    found, expected = (each.rolling(window, min_periods=min_periods, on="t") for each in (dataset, frame))
    same(getattr(found, statistic)(), getattr(expected, statistic)())


def test_a_description_equals_that_of_pandas():
    frame = readings(3, 4, None).assign(n=range(150))
    same(fb.from_pandas(frame).describe(), frame[["x", "n"]].describe().reset_index(names="statistic"))


@pytest.fixture
def little_memory():
    fb.init(memory_limit="1MB")
    yield
    fb.shutdown()


def test_columns_of_every_type_come_whole_through_a_sort_and_a_join_on_disk(little_memory):
    def part(ids: range) -> pa.Table:
        words = [f"a word that is too long to be inline: {i % 100}" if i % 11 else None for i in ids]
        columns = {
            "id": pa.array(ids),
            "category": pa.array(words).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())),
            "view": pa.array(words, pa.string_view()),
            "bytes": pa.array([bytes(i % 50) for i in ids], pa.large_binary()),
            "list": pa.array([[i] * (i % 3) for i in ids]),
            "vector": pa.array([[i, 0.5] for i in ids], pa.list_(pa.float32(), 2)),
            "struct": pa.array([{"a": i, "b": word} for i, word in zip(ids, words, strict=True)]),
            "decimal": pa.array([decimal.Decimal(i) / 100 for i in ids], pa.decimal128(9, 2)),
            "date": pa.array([datetime.date.fromordinal(730_000 + i) for i in ids]),
            "flag": pa.array([i % 2 == 0 for i in ids]),
            "nothing": pa.nulls(len(ids)),
        }
        return pa.table(columns)

    table = pa.concat_tables(part(range(start, start + 1000)) for start in range(0, 6000, 1000))
    dataset, expected = fb.from_arrow(table), table.to_pylist()
    by_category = sorted(expected, key=lambda row: (row["category"] is None, row["category"] or ""))
    assert dataset.sort("category").to_arrow().to_pylist() == by_category
    ids = dataset.select_columns(["id"])
    assert ids.join(dataset.random_shuffle(seed=1), "inner", on="id").to_arrow().to_pylist() == expected


def test_categories_are_keys_like_their_text():
    frame = pd.DataFrame({"k": pd.Categorical(["b", None, "a", "b"], categories=["b", "a"]), "n": [1, 2, 3, 4]})
    dataset = fb.from_pandas(frame)
    assert [tuple(row.values()) for row in dataset.groupby("k").sum().take_all()] == [("a", 3), ("b", 5), (None, 2)]
    assert (dataset.min("k"), dataset.drop_duplicates("k").count()) == ("a", 3)
    names = fb.from_items([{"k": "b", "name": "bee"}])
    assert dataset.join(names, "inner", on="k").unique("n") == [1, 4]
    assert dataset.with_column("k", fb.col("k") + "!").take(1) == [{"k": "b!", "n": 1}]
