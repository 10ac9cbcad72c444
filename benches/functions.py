"""Times users' functions: a notebook on card payments beside Ray Data, and a pure-Python function on two workers.

Run it with a Python that has the wheel and Ray installed: python benches/functions.py
Each engine runs the notebook in a new process. Its time leaves out imports and `ray.init`, and includes starting
forebay's workers. Every answer is checked against pandas.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

CORES = len(os.sched_getaffinity(0))
SIDES = {
    "ray": "Ray Data",
    "ray-sorting": "Ray Data, grouping by a sort",
    "functions": "forebay, functions",
    "expressions": "forebay, expressions",
}
WHEN, AMOUNT, CATEGORY = "human_readable_ts", "transaction_amount", "transaction_category"
Cells = Iterator[tuple[str, Any]]


def with_date_parts(batch: pd.DataFrame) -> pd.DataFrame:
    """It goes row by row, as such functions often do."""
    batch["year"] = batch[WHEN].map(lambda when: when.year)
    batch["month"] = batch[WHEN].map(lambda when: when.month)
    batch["day"] = batch[WHEN].map(lambda when: when.day)
    batch["is_leap"] = (batch["month"] == 2) & (batch["day"] == 29)
    return batch


def in_1970(batch: pd.DataFrame, category: str) -> pd.DataFrame:
    return batch[(batch[CATEGORY] == category) & (batch["year"] == 1970)]


def earliest(group: pd.DataFrame) -> pd.DataFrame:
    return group.sort_values("unix_timestamp").iloc[:1]


def notebook(engine: Any, folder: str, rows: int, with_expressions: bool) -> Cells:
    """Yields each cell's name and answer once it has run. With functions, both engines run the very same lines."""
    from forebay import col

    payments = engine.read_csv(folder).limit(rows).repartition(CORES).materialize()
    payments.columns(), payments.size_bytes(), payments.num_blocks()
    yield "Read, limit, repartition", payments.count()

    if with_expressions:
        dollars = payments.with_column("dollars", col(AMOUNT).cast(int))
        dated = dollars.with_column("year", col(WHEN).dt.year()).with_column("month", col(WHEN).dt.month())
        dated = dated.with_column("day", col(WHEN).dt.day())
        dated = dated.with_column("is_leap", (col("month") == 2) & (col("day") == 29))
    else:
        dollars = payments.add_column("dollars", lambda batch: batch[AMOUNT].map(lambda amount: int(amount)))
        dated = dollars.map_batches(with_date_parts, batch_format="pandas")
    shown = [payments, payments.drop_columns(["unix_timestamp"]), dollars, dated]
    yield "Show ten rows, four times", [step.take_batch(10, batch_format="pandas").shape for step in shown]

    if with_expressions:
        kept = dated.filter(~col("is_leap")).materialize()
    else:
        kept = dated.map_batches(lambda batch: batch[~batch["is_leap"]], batch_format="pandas").materialize()
    yield "Add columns, drop leap days", kept.count()
    yield "Count the rows dropped", dated.count() - kept.count()

    if with_expressions:
        fuel = kept.filter((col(CATEGORY) == "Gas Station") & (col("year") == 1970))
    else:
        fuel = kept.map_batches(in_1970, batch_format="pandas", fn_args=["Gas Station"])
    yield "Fetch one category of 1970", sorted([row["id"], row["dollars"]] for row in fuel.materialize().take_all())

    counts = kept.groupby(["state", "year"]).count().take_all()
    yield "Count by state and year", sorted([row["state"], row["year"], row["count()"]] for row in counts)

    if with_expressions:
        firsts = kept.sort("unix_timestamp").drop_duplicates(["year", CATEGORY])
    else:
        firsts = kept.groupby(["year", CATEGORY]).map_groups(earliest, batch_format="pandas")
    yield "First payment of each group", sorted(row["unix_timestamp"] for row in firsts.take_all())


def by_pandas(folder: Path, rows: int) -> list[Any]:
    payments = pd.concat(pd.read_csv(file, parse_dates=[WHEN]) for file in sorted(folder.iterdir()))[:rows]
    payments = payments.assign(year=payments[WHEN].dt.year, dollars=payments[AMOUNT].astype(int))
    kept = payments[(payments[WHEN].dt.month != 2) | (payments[WHEN].dt.day != 29)]
    return [
        rows,
        [[10, 6], [10, 5], [10, 7], [10, 11]],
        len(kept),
        rows - len(kept),
        sorted(in_1970(kept, "Gas Station")[["id", "dollars"]].values.tolist()),
        kept.groupby(["state", "year"]).size().reset_index().values.tolist(),
        sorted(kept.groupby(["year", CATEGORY])["unix_timestamp"].min()),
    ]


def run_side(side: str, folder: Path, rows: int) -> None:
    import forebay as fb

    engine: Any = fb
    fb.init(progress=False)
    if side.startswith("ray"):
        import ray

        ray.init("local", num_cpus=CORES, include_dashboard=False, log_to_driver=False)
        engine = ray.data
        context = engine.DataContext.get_current()
        context.enable_progress_bars = False
        # With few cores, this is quicker than starting the actors of its default.
        if side == "ray-sorting":
            context.shuffle_strategy = engine.context.ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    cells, start = [], time.perf_counter()
    for name, answer in notebook(engine, str(folder / "input"), rows, side == "expressions"):
        cells.append((name, time.perf_counter() - start, answer))
        start = time.perf_counter()
    (folder / "cells.json").write_text(json.dumps(cells, default=int))


def compare_notebook(folder: Path, rows: int, sides: list[str], repeats: int) -> None:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
    from sample_data import write_transactions

    write_transactions(folder / "input", rows)
    expected = by_pandas(folder / "input", rows)
    # Ray stays on loopback, reports nothing and, given this file, does not look for a cloud.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    quiet = {"HOME": str(folder), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    runs: dict[str, list[dict[str, float]]] = {side: [] for side in sides}
    for side in sides * repeats:
        command = [sys.executable, __file__, "--side", side, "--folder", str(folder), "--rows", str(rows)]
        done = subprocess.run(command, env=os.environ | quiet, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        cells = json.loads((folder / "cells.json").read_text())
        if wrong := [name for (name, _, answer), right in zip(cells, expected, strict=True) if answer != right]:
            sys.exit(f"{SIDES[side]} disagrees with pandas: {wrong}")
        runs[side].append({name: seconds for name, seconds, _ in cells} | {"All": sum(cell[1] for cell in cells)})

    best = [min(runs[side], key=lambda run: run["All"]) for side in sides]
    print(f"| Seconds, {rows:,} rows | {' | '.join(SIDES[side] for side in sides)} |\n| --- |{' ---: |' * len(sides)}")
    for name in best[0]:
        print(f"| {name} | {' | '.join(f'{run[name]:.2f}' for run in best)} |")
    for side, peer in zip(sides, best, strict=True):
        if side.startswith("ray"):
            ratios = [f"{peer['All'] / run['All']:.1f}×" for run in best]
            print(f"| Against {SIDES[side]} | {' | '.join(ratios)} |")
    print()


def collatz_steps(row: dict[str, int]) -> dict[str, int]:
    number, steps = row["item"], 0
    while number > 1:
        number, steps = 3 * number + 1 if number % 2 else number // 2, steps + 1
    return {"steps": steps}


def compare_workers(repeats: int) -> None:
    import forebay as fb

    fb.init(progress=False)
    numbers = range(1, 300_001)
    rows, start = fb.from_items(numbers), time.perf_counter()
    expected = sum(collatz_steps({"item": number})["steps"] for number in numbers)
    print(f"| A pure-Python function | Seconds |\n| --- | ---: |\n| A plain loop | {time.perf_counter() - start:.2f} |")
    seconds: dict[int, list[float]] = {1: [], 2: []}
    for concurrency in [1, 2] * max(repeats, 2):
        start = time.perf_counter()
        if rows.map(collatz_steps, concurrency=concurrency).sum("steps") != expected:
            sys.exit("the workers disagree with the plain loop")
        seconds[concurrency].append(time.perf_counter() - start)
    one, two = map(min, seconds.values())
    print(f"| `concurrency=1` | {one:.2f} |\n| `concurrency=2` | {two:.2f} |\n| Ratio | {one / two:.2f}× |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2, help="each side's fastest run counts")
    parser.add_argument("--only", nargs="+", choices=[*SIDES, "workers"], default=[*SIDES, "workers"])
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        return run_side(arguments.side, arguments.folder, arguments.rows)
    if sides := [side for side in SIDES if side in arguments.only]:
        with tempfile.TemporaryDirectory() as folder:
            compare_notebook(Path(folder), arguments.rows, sides, arguments.repeats)
    if "workers" in arguments.only:
        compare_workers(arguments.repeats)


if __name__ == "__main__":
    main()
