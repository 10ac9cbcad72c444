"""Times table operations beside DuckDB and Polars, from Parquet to a table in memory, and checks the answers.

Run it with a Python that has the wheel, duckdb and polars installed: python benches/tables.py
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.testing import assert_frame_equal

import forebay as fb
from forebay.aggregate import Count, First, Last, Max, Mean, Sum


@dataclass
class Case:
    """One operation in each engine. forebay and Polars are given the trips and the riders."""

    forebay: Callable[[Any, Any], Any]
    duckdb: str
    polars: Callable[[Any, Any], Any]
    # The peers may give their rows in any order unless the operation is a sort, so these put them in one to compare.
    order: list[str]


CASES = {
    "join": Case(
        lambda trips, riders: trips.join(riders, "left_outer", on="rider"),
        "FROM trips LEFT JOIN riders USING (rider)",
        lambda trips, riders: trips.join(riders, on="rider", how="left"),
        ["at"],
    ),
    "sort by a number": Case(
        lambda trips, _: trips.sort("at"), 'FROM trips ORDER BY "at"', lambda trips, _: trips.sort("at"), []
    ),
    "sort by text, then a number": Case(
        lambda trips, _: trips.sort(["station", "at"]),
        'FROM trips ORDER BY station, "at"',
        lambda trips, _: trips.sort("station", "at"),
        [],
    ),
    "group, few keys": Case(
        lambda trips, _: trips.groupby("station").aggregate(Count(), Mean("fare"), Max("seconds")),
        "SELECT station, count(*), avg(fare), max(seconds) FROM trips GROUP BY 1",
        lambda trips, _: trips.group_by("station").agg(pl.len(), pl.mean("fare"), pl.max("seconds")),
        ["station"],
    ),
    "group, many keys": Case(
        lambda trips, _: trips.groupby("rider").aggregate(Count(), Sum("seconds"), Mean("fare")),
        "SELECT rider, count(*), sum(seconds), avg(fare) FROM trips GROUP BY 1",
        lambda trips, _: trips.group_by("rider").agg(pl.len(), pl.sum("seconds"), pl.mean("fare")),
        ["rider"],
    ),
    "group, first and last": Case(
        lambda trips, _: trips.groupby("rider").aggregate(First("station"), Last("seconds")),
        "SELECT rider, arg_min(station, trip), arg_max(seconds, trip) FROM trips GROUP BY 1",
        lambda trips, _: trips.group_by("rider").agg(pl.first("station"), pl.last("seconds")),
        ["rider"],
    ),
    "resample": Case(
        lambda trips, _: trips.resample("1D", on="at").aggregate(Count(), Mean("fare")),
        """SELECT time_bucket(INTERVAL 1 DAY, "at") AS "at", count(*), avg(fare) FROM trips GROUP BY 1""",
        lambda trips, _: trips.group_by(pl.col("at").dt.truncate("1d")).agg(pl.len(), pl.mean("fare")),
        ["at"],
    ),
    "rolling": Case(
        lambda trips, _: trips.select_columns(["at", "seconds"]).rolling("1h", on="at").mean("seconds"),
        """SELECT "at", avg(seconds) OVER (ORDER BY "at" RANGE INTERVAL 3599999999 MICROSECONDS PRECEDING)
        FROM trips""",
        lambda trips, _: trips.sort("at").select("at", pl.col("seconds").rolling_mean_by("at", "1h")),
        ["at"],
    ),
    "distinct": Case(
        lambda trips, _: trips.drop_duplicates(["rider", "station"]),
        "SELECT DISTINCT ON (rider, station) * FROM trips ORDER BY trip",
        lambda trips, _: trips.unique(["rider", "station"], keep="first"),
        ["at"],
    ),
}


def write_inputs(folder: Path, rows: int) -> None:
    """A year of bicycle trips, unsorted. A few stations have most of them, and a twentieth of the fares are missing."""
    random, riders = np.random.default_rng(0), rows // 10
    stations = pa.array(f"{number * 7919 % 10_000} Harbour Street, dock {number % 7}" for number in range(2000))
    step = 365 * 86_400_000_000 // rows
    times = 1_704_067_200_000_000 + random.permutation(rows) * step + random.integers(0, step, rows)
    trips = {
        "trip": np.arange(rows),
        "at": pa.array(times, pa.timestamp("us")),
        "rider": random.integers(0, riders * 11 // 10, rows) * 7919,
        "station": stations.take(random.zipf(1.3, rows) % len(stations)),
        "seconds": random.integers(60, 7200, rows),
        "fare": pa.array(random.lognormal(1.5, 0.6, rows).round(2), mask=random.random(rows) < 0.05),
    }
    members = {
        "rider": random.permutation(riders) * 7919,
        "plan": random.choice(["annual", "monthly", "day pass"], riders),
        "age": random.integers(16, 80, riders),
    }
    for name, columns in {"trips": trips, "riders": members}.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet", row_group_size=1 << 17)


def fastest(job: Callable[[], Any], repeats: int) -> tuple[float, pl.DataFrame]:
    times = []
    for _ in range(repeats):
        answer = None
        start = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - start)
    return min(times), pl.DataFrame(answer)


def measure(name: str, folder: Path, repeats: int) -> None:
    """Prints a row of the table. It raises if an answer differs from forebay's."""
    case, files = CASES[name], [str(folder / f"{table}.parquet") for table in ("trips", "riders")]
    query = f"WITH trips AS (FROM '{files[0]}'), riders AS (FROM '{files[1]}') {case.duckdb}"
    ours, expected = fastest(lambda: case.forebay(*map(fb.read_parquet, files)).to_arrow(), repeats)
    expected, peers = expected.sort(case.order) if case.order else expected, []
    for job in [
        lambda: duckdb.sql(query).to_arrow_table(),
        lambda: case.polars(*map(pl.scan_parquet, files)).collect(),
    ]:
        seconds, answer = fastest(job, repeats)
        answer.columns = expected.columns
        assert_frame_equal((answer.sort(case.order) if case.order else answer).cast(expected.schema), expected)
        peers.append(seconds)
    ratios = " | ".join(f"{seconds:.2f} ({seconds / ours:.1f}×)" for seconds in peers)
    print(f"| {name} | {ours:.2f} | {ratios} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--case", action="append", choices=CASES, help="repeatable; all by default")
    parser.add_argument("--repeats", type=int, default=2, help="each engine keeps its fastest run")
    options = parser.parse_args()
    print("| Operation | forebay | DuckDB | Polars |\n| --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), options.rows)
        for name in options.case or CASES:
            measure(name, Path(folder), options.repeats)
    return 0


if __name__ == "__main__":
    sys.exit(main())
