"""Times `forebay sql` beside its peers on one grouping of CSV files, then sorts 2 GB of CSV in 500 MB of memory."""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from peers import PEERS, QUERY

HERE = Path(__file__).resolve().parent
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {"AWS_EC2_METADATA_DISABLED": "true", "RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1"}
FILES = 20
FIRST_ID = 445_000_000
# How many times as fast as each peer forebay should be.
GOALS = {"datafusion": 1, "duckdb": 2, "polars": 2, "dask": 2, "ray": 20}
SORT_LIMIT, SORT_PEAK_GOAL = "500MB", 750e6
# A run that takes longer than this is not repeated.
SLOW_SECONDS = 10

Answer = dict[tuple[str, int], tuple[int, float]]


def write_payments(folder: Path, rows: int) -> None:
    """Card payments of 1970 to 2024 in 51 states, at about 67 bytes a row."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    states = pa.array("".join(random.choice(letters, 4 + index % 10)).title() for index in range(51))
    categories = pa.array(["Bar", "Electronics", "Gas Station", "Restaurant", "Supermarket", "Utilities"])
    for part, ids in enumerate(np.array_split(np.arange(rows) + FIRST_ID, FILES)):
        seconds = random.integers(0, 55 * 365 * 86_400, len(ids))
        columns = {
            "ts": pa.array(seconds, pa.timestamp("s")),
            "id": ids,
            "state": states.take(random.integers(0, len(states), len(ids))),
            "amount": random.gamma(6.0, 11.0, len(ids)).round(6),
            "category": categories.take(random.integers(0, len(categories), len(ids))),
            "seconds": seconds,
        }
        unquoted = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        pyarrow.csv.write_csv(pa.table(columns), folder / f"part-{part:02}.csv", unquoted)


def run(engine: str, forebay: Path, folder: Path) -> tuple[float, Answer]:
    """forebay is timed as a whole process, and a peer from after its imports."""
    if engine == "forebay":
        start = time.perf_counter()
        text = subprocess.run([forebay, "sql", QUERY.format(folder=folder)], check=True, capture_output=True).stdout
        seconds = time.perf_counter() - start
        groups = [row.values() for row in pyarrow.csv.read_csv(pa.BufferReader(text)).to_pylist()]
    else:
        with tempfile.NamedTemporaryFile("r") as result:
            command = [*LOOPBACK_ONLY, sys.executable, str(HERE / "peers.py"), engine, str(folder), result.name]
            subprocess.run(command, check=True, capture_output=True, env=os.environ | QUIET)
            seconds, groups = json.load(result).values()
    return seconds, {(state, year): (count, mean) for state, year, count, mean in groups}


def agree(ours: Answer, theirs: Answer) -> bool:
    return ours.keys() == theirs.keys() and all(
        count == theirs[key][0] and math.isclose(mean, theirs[key][1], rel_tol=1e-9)
        for key, (count, mean) in ours.items()
    )


def compare(forebay: Path, folder: Path, peers: list[str], repeats: int) -> bool:
    """Prints a Markdown table, and says whether every answer is forebay's."""
    results: dict[str, tuple[float, Answer]] = {}
    print("| Engine | Seconds | forebay is | Goal | Same answer |\n| --- | ---: | ---: | --- | --- |")
    for engine in ["forebay", *peers]:
        runs = [run(engine, forebay, folder)]
        while len(runs) < repeats and runs[0][0] < SLOW_SECONDS:
            runs.append(run(engine, forebay, folder))
        seconds, answer = results[engine] = min(runs, key=lambda result: result[0])
        our_seconds, our_answer = results["forebay"]
        cells = ["", "", ""]
        if engine in GOALS:
            ratio, goal = seconds / our_seconds, GOALS[engine]
            same = "yes" if agree(our_answer, answer) else "NO"
            cells = [f"{ratio:.1f}×", f"{goal}×, {'met' if ratio >= goal else 'MISSED'}", same]
        print(f"| {engine} | {seconds:.2f} | {' | '.join(cells)} |", flush=True)
    return all(agree(results["forebay"][1], answer) for _, answer in results.values())


def sort(forebay: Path, folder: Path, rows: int) -> bool:
    """Prints the sort's time and memory, and says whether it gave each row once, in a stable order."""
    with tempfile.TemporaryDirectory() as scratch:
        output, stats = Path(scratch, "sorted.parquet"), Path(scratch, "stats.json")
        query = f"FROM '{folder}/*.csv' ORDER BY amount"
        command: list[str | Path] = [
            forebay,
            "sql",
            query,
            "--memory-limit",
            SORT_LIMIT,
            "-o",
            output,
            "--stats",
            stats,
        ]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds, peak = time.perf_counter() - start, json.loads(stats.read_text())["peak_memory_bytes"]
        ids, amounts = (column.to_numpy() for column in pq.read_table(output, columns=["id", "amount"]).columns)
    rises = np.diff(amounts)
    is_right = bool(
        np.array_equal(np.sort(ids), np.arange(rows) + FIRST_ID)
        and ((rises > 0) | ((rises == 0) & (np.diff(ids) > 0))).all()
    )
    size = sum(file.stat().st_size for file in folder.iterdir())
    print(
        f"\nSorted {size / 1e9:.1f} GB under --memory-limit {SORT_LIMIT} in {seconds:.1f} s, with a peak of "
        f"{peak / 1e6:.0f} MB (goal {SORT_PEAK_GOAL / 1e6:.0f}, {'met' if peak < SORT_PEAK_GOAL else 'MISSED'}). "
        f"The order is {'right' if is_right else 'WRONG'}."
    )
    return is_right


def payments(data: Path, rows: int) -> Path:
    folder, draft = data / f"payments-{rows}", data / "draft"
    if not folder.exists():
        draft.mkdir(parents=True, exist_ok=True)
        write_payments(draft, rows)
        draft.rename(folder)
        os.sync()
    return folder


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run sql", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="rows to group; 0 skips the grouping")
    parser.add_argument("--sort-rows", type=int, default=31_000_000, help="rows to sort; 0 skips the sort")
    parser.add_argument("--peer", action="append", choices=PEERS, help="repeatable; all by default")
    parser.add_argument("--repeats", type=int, default=3, help="each engine keeps its fastest run")
    parser.add_argument("--data", type=Path, help="a folder that keeps the inputs for the next run")
    parser.add_argument("--forebay", type=Path, help="the binary to time; by default cargo builds it")
    options = parser.parse_args()
    if not options.forebay:
        root = HERE.parents[1]
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=root, check=True)
        options.forebay = root / os.environ.get("CARGO_TARGET_DIR", "target") / "release/forebay"

    is_right = True
    with tempfile.TemporaryDirectory() as scratch:
        data = (options.data or Path(scratch)).resolve()
        if options.rows:
            folder = payments(data, options.rows)
            is_right &= compare(options.forebay, folder, options.peer or list(PEERS), options.repeats)
        if options.sort_rows:
            is_right &= sort(options.forebay, payments(data, options.sort_rows), options.sort_rows)
    return int(not is_right)


if __name__ == "__main__":
    sys.exit(main())
