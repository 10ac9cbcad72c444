"""Times Iceberg writes and reads beside PyIceberg, between an Arrow table in memory and a local warehouse.

Run it with a Python that has the wheel and pyiceberg[sql-sqlite,pyiceberg-core]: python benches/iceberg.py
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog

import forebay as fb


def payments(count: int) -> pa.Table:
    rng = np.random.default_rng(1)

    def names(kind: str, distinct: int) -> pa.Array:
        return pa.array([f"{kind} {number}" for number in range(distinct)]).take(rng.integers(0, distinct, count))

    return pa.table(
        {
            "id": np.arange(count),
            "ts": rng.integers(1_700_000_000, 1_730_000_000, count).astype("datetime64[s]").astype("datetime64[us]"),
            "state": names("state", 50),
            "merchant": names("merchant", 20_000),
            "amount": rng.integers(100, 50_000, count) / 100,
        }
    )


def race(job: str, ours: Callable[[], Any], theirs: Callable[[], Any], repeats: int) -> list[Any]:
    """Prints each side's fastest run, and returns their results."""
    seconds, results = [float("inf")] * 2, [None] * 2
    for _, (side, work) in itertools.product(range(repeats), enumerate([ours, theirs])):
        start = time.perf_counter()
        results[side] = work()
        seconds[side] = min(seconds[side], time.perf_counter() - start)
    print(f"| {job} | {seconds[0]:.3f} s | {seconds[1]:.3f} s | {seconds[1] / seconds[0]:.2f}× |", flush=True)
    return results


def compare(rows: pa.Table, partition_by: list[str], folder: str, repeats: int) -> None:
    catalog = SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    numbers = itertools.count()

    def our_write() -> str:
        name = f"db.t{next(numbers)}"
        fb.from_arrow(rows).write_iceberg(name, location=folder, partition_spec=partition_by)
        return name

    def their_write() -> str:
        name = f"db.t{next(numbers)}"
        with catalog.create_table_transaction(name, rows.schema) as creation:
            with creation.update_spec() as spec:
                for column in partition_by:
                    spec.add_identity(column)
            creation.append(rows)
        return name

    layout = "50 partitions" if partition_by else "no partitions"
    ours, theirs = race(f"Write, {layout}", our_write, their_write, repeats)
    assert catalog.load_table(ours).scan().to_arrow().cast(rows.schema).sort_by("id").equals(rows)

    # Both read the table that PyIceberg wrote.
    for what, condition in [("all", "true"), ("one state", "state = 'state 7'")]:
        found = race(
            f"Read {what}, {layout}",
            lambda where=condition: fb.read_iceberg(theirs, location=folder).filter(where).to_arrow(),  # type: ignore[misc]
            lambda where=condition: catalog.load_table(theirs).scan(where).to_arrow(),  # type: ignore[misc]
            repeats,
        )
        first, second = (table.cast(rows.schema).sort_by("id") for table in found)
        assert first.num_rows and first.equals(second)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="each side's fastest run counts")
    arguments = parser.parse_args()
    rows = payments(arguments.rows)
    print("| Job | forebay | PyIceberg | Speed-up |\n| --- | ---: | ---: | ---: |")
    for partition_by in ([], ["state"]):
        with tempfile.TemporaryDirectory() as folder:
            compare(rows, partition_by, folder, arguments.repeats)


if __name__ == "__main__":
    main()
