"""Times `forebay sql` and its peers on one grouping of CSV files, checks their answers, and prints a Markdown table."""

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
from peers import PEERS, QUERY

HERE = Path(__file__).resolve().parent
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {"AWS_EC2_METADATA_DISABLED": "true", "RAY_USAGE_STATS_ENABLED": "0", "DO_NOT_TRACK": "1"}
FILES = 20
# A run that takes longer than this is not repeated.
SLOW_SECONDS = 10

Answer = dict[tuple[str, int], tuple[int, float]]


def write_payments(folder: Path, rows: int) -> None:
    """Card payments of 1970 to 2024 in 51 states, at about 67 bytes a row."""
    random = np.random.default_rng(0)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    states = pa.array("".join(random.choice(letters, 4 + index % 10)).title() for index in range(51))
    categories = pa.array(["Bar", "Electronics", "Gas Station", "Restaurant", "Supermarket", "Utilities"])
    for part, ids in enumerate(np.array_split(np.arange(rows) + 445_000_000, FILES)):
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


def main() -> int:
    parser = argparse.ArgumentParser(prog="benches/run sql", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--peer", action="append", choices=PEERS, help="repeatable; all by default")
    parser.add_argument("--repeats", type=int, default=3, help="each engine keeps its fastest run")
    parser.add_argument("--forebay", type=Path, help="the binary to time; by default cargo builds it")
    options = parser.parse_args()
    if not options.forebay:
        root = HERE.parents[1]
        subprocess.run(["cargo", "build", "--release", "--quiet"], cwd=root, check=True)
        options.forebay = root / os.environ.get("CARGO_TARGET_DIR", "target") / "release/forebay"

    results: dict[str, tuple[float, Answer]] = {}
    print("| Engine | Seconds | forebay is | Same answer |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        write_payments(Path(folder), options.rows)
        os.sync()
        for engine in ["forebay", *(options.peer or PEERS)]:
            runs = [run(engine, options.forebay, Path(folder))]
            while len(runs) < options.repeats and runs[0][0] < SLOW_SECONDS:
                runs.append(run(engine, options.forebay, Path(folder)))
            seconds, answer = results[engine] = min(runs, key=lambda result: result[0])
            our_seconds, our_answer = results["forebay"]
            same = "yes" if agree(our_answer, answer) else "NO"
            print(f"| {engine} | {seconds:.2f} | {seconds / our_seconds:.1f}× | {same} |", flush=True)
    return int(not all(agree(results["forebay"][1], answer) for _, answer in results.values()))


if __name__ == "__main__":
    sys.exit(main())
