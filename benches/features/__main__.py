"""Time every feature through the CLI, Python and Rust beside its peers, check the answers, and print a Markdown table."""

import argparse
import json
import sys
import tempfile
import time
from dataclasses import asdict
from fnmatch import fnmatch
from importlib.metadata import version
from pathlib import Path
from typing import Any

from features import inputs, table
from features.catalog import FEATURES
from features.feature import INTERFACES, SIZES, Feature
from features.measure import Bench, install
from harness import build, hub, launch
from harness.machine import CORES, ROOT, cpu_info

PAGE = ROOT / "docs/performance.md"
PACKAGES = [
    "dask",
    "datafusion",
    "duckdb",
    "onnxruntime",
    "openvino",
    "pandas",
    "polars",
    "pyarrow",
    "pyiceberg",
    "ray",
    "scikit-learn",
]


def arguments() -> argparse.Namespace:
    names = ", ".join(FEATURES)
    epilog = f"Features: {names}. See also benches/run models --help."
    parser = argparse.ArgumentParser("benches/run", description=__doc__, epilog=epilog)
    add = parser.add_argument
    add("features", nargs="*", metavar="FEATURE", help="a name, or a pattern such as 'sort-*'; all by default")
    add("--size", action="append", choices=SIZES, help="both by default")
    add("--interface", action="append", choices=INTERFACES, help="repeatable; all by default")
    add("--repeats", type=int, default=1, help="start each side this often and keep its fastest time")
    build.add_option(parser)
    add("--inputs", type=Path, metavar="DIR", help="keep the inputs here for the next run")
    add("--results", type=Path, default=ROOT / "out/benches.json", metavar="FILE", help="out/benches.json by default")
    add("--saved", action="store_true", help="time nothing, and use the results of earlier runs")
    add("--write", action="store_true", help="put the table of all features in docs/performance.md")
    args = parser.parse_args()
    for pattern in args.features:
        if not any(fnmatch(name, pattern) for name in FEATURES):
            parser.error(f"no feature matches {pattern}; choose from {names}")
    return args


def load(file: Path) -> dict[str, Any]:
    """Earlier results, unless they are of another machine or other peers."""
    packages = ", ".join(f"{package} {version(package)}" for package in PACKAGES)
    machine = f"{cpu_info()[0]}, {CORES} cores; {packages}."
    saved = json.loads(file.read_text()) if file.exists() else {}
    return saved if saved.get("machine") == machine else {"machine": machine, "features": {}}


def time_all(features: list[Feature], results: dict[str, Any], args: argparse.Namespace) -> None:
    args.results.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="forebay-bench-") as name:
        install(args.built, folder := Path(name))
        bench = Bench(folder, (args.inputs or folder / "inputs").resolve(), args.interface or INTERFACES, args.repeats)
        for feature in features:
            for size, rows in zip(SIZES, feature.rows, strict=False):
                if size in (args.size or SIZES):
                    start, timings = time.monotonic(), bench.measure(feature, rows)
                    results["features"].setdefault(feature.name, {})[size] = {
                        side: asdict(timing) for side, timing in timings.items()
                    }
                    args.results.write_text(json.dumps(results, indent=1) + "\n")
                    print(f"{feature.name}, {size}: {time.monotonic() - start:.0f} s", file=sys.stderr)


def main() -> int:
    args = arguments()
    features = [FEATURES[name] for name in FEATURES if any(fnmatch(name, wanted) for wanted in args.features or ["*"])]
    if not args.saved and not launch.is_isolated():
        hub.download(model for feature in features for model in inputs.models(feature))
        launch.restart_isolated("--built", args.built or build.release())
    results = load(args.results)
    if not args.saved:
        time_all(features, results, args)
    print(table.markdown(features, results))

    saved = results["features"]
    if args.write:
        if missing := [name for name, feature in FEATURES.items() if len(saved.get(name, {})) < len(feature.rows)]:
            raise SystemExit(f"{PAGE} is unchanged, since {args.results} has no results for {', '.join(missing)}")
        table.write(PAGE, table.markdown(FEATURES.values(), results))
    contests = (contest for feature in features for contest in saved.get(feature.name, {}).values())
    return int(any(timing["fault"] for contest in contests for timing in contest.values()))


if __name__ == "__main__":
    sys.exit(main())
