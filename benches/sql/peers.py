"""One peer's answer to the grouping query: peers.py PEER FOLDER RESULT.json.

Its seconds leave out imports and the start of a cluster. Each row of its answer is state, year, count and mean.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Job = Callable[[], Any]

QUERY = """SELECT state, year(ts) AS year, count(*) AS payments, avg(amount) AS mean FROM '{folder}/*.csv'
WHERE NOT (month(ts) = 2 AND day(ts) = 29) GROUP BY ALL"""


def with_duckdb(folder: str) -> Job:
    import duckdb

    return lambda: duckdb.sql(QUERY.format(folder=folder)).to_arrow_table()


def with_datafusion(folder: str) -> Job:
    import datafusion

    def job() -> Any:
        session = datafusion.SessionContext()
        session.register_csv("payments", folder)
        query = """SELECT state, date_part('year', ts), count(*), avg(amount) FROM payments
            WHERE NOT (date_part('month', ts) = 2 AND date_part('day', ts) = 29) GROUP BY 1, 2"""
        return session.sql(query).to_arrow_table()

    return job


def with_polars(folder: str) -> Job:
    import polars as pl

    def job() -> Any:
        when = pl.col("ts").dt
        rows = pl.scan_csv(f"{folder}/*.csv", try_parse_dates=True).filter(~((when.month() == 2) & (when.day() == 29)))
        return rows.group_by("state", when.year()).agg(pl.len(), pl.mean("amount")).collect(engine="streaming")

    return job


def by_year(frame: Any) -> Any:
    """A pandas or Dask frame with a column of years, and without leap days."""
    when = frame["ts"].dt
    return frame.assign(year=when.year)[~((when.month == 2) & (when.day == 29))]


def with_dask(folder: str) -> Job:
    import dask.dataframe as dd

    def job() -> Any:
        rows = by_year(dd.read_csv(f"{folder}/*.csv", parse_dates=["ts"]))
        return rows.groupby(["state", "year"])["amount"].agg(["count", "mean"]).compute().reset_index()

    return job


def with_ray(folder: str) -> Job:
    import ray
    from ray.data.aggregate import Count, Mean

    ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1")

    def job() -> Any:
        rows = ray.data.read_csv(folder).map_batches(by_year, batch_format="pandas")
        return rows.groupby(["state", "year"]).aggregate(Count(), Mean("amount")).to_pandas()

    return job


PEERS = {
    "datafusion": with_datafusion,
    "duckdb": with_duckdb,
    "polars": with_polars,
    "dask": with_dask,
    "ray": with_ray,
}

if __name__ == "__main__":
    import pyarrow as pa

    name, source, result = sys.argv[1:]
    run = PEERS[name](source)
    start = time.perf_counter()
    answer = run()
    seconds = time.perf_counter() - start
    groups = [list(row.values()) for row in pa.table(answer).to_pylist()]
    Path(result).write_text(json.dumps({"seconds": seconds, "groups": groups}))
