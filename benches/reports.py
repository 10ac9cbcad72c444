"""Times `forebay report` beside pandas and scikit-learn, which work out the same figures and make no page.

Run it with a Python that has pandas, pyarrow and scikit-learn: python benches/reports.py target/release/forebay
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

PHOTOS = sorted(map(str, Path(__file__).resolve().parents[1].glob("examples/photos/*/*.jpg")))


def labels(count: int) -> pd.DataFrame:
    """A thousand classes, and four labels in five right."""
    rng = np.random.default_rng(1)
    names, classes = np.array([f"breed {number}" for number in range(1000)], object), rng.integers(0, 1000, count)
    given = np.where(rng.random(count) < 0.8, classes, rng.integers(0, 1000, count))
    paths = np.array(PHOTOS, object)[classes % len(PHOTOS)]
    return pd.DataFrame({"path": paths, "class": names[classes], "label": names[given], "score": rng.random(count)})


def score_labels(file: Path) -> dict[str, Any]:
    rows = pd.read_parquet(file, columns=["class", "label", "score"])
    # scikit-learn is many times quicker on numbers than on names.
    truth, given = np.split(pd.factorize(pd.concat([rows["class"], rows["label"]]))[0], 2)
    metrics.precision_recall_fscore_support(truth, given, zero_division=0)
    metrics.confusion_matrix(truth, given)
    rows["score"].nsmallest(18), rows["score"][truth != given].nlargest(18)
    return {"rows": len(rows), "accuracy": metrics.accuracy_score(truth, given)}


def answers(count: int) -> pd.DataFrame:
    tokens = np.random.default_rng(2).integers(5, 49, count)
    texts = [f"Payment {row} was" + " made" * length for row, length in enumerate(tokens)]
    reasons = np.where(tokens == 48, "length", "stop")
    return pd.DataFrame({"id": range(count), "response": texts, "finish_reason": reasons, "output_tokens": tokens})


def describe_answers(file: Path) -> dict[str, Any]:
    rows = pd.read_parquet(file)
    rows["response"].str.len().describe(), rows["output_tokens"].describe()
    rows["finish_reason"].value_counts(), rows.sample(12)
    return {"rows": len(rows), "accuracy": None}


def fastest(work: Callable[[], Any]) -> tuple[float, Any]:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the program that cargo built")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print("| Results | forebay | Peers | Speed-up | Page |\n| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        file, page = Path(folder, "results.parquet"), Path(folder, "report.html")
        for make, peer in [(labels, score_labels), (answers, describe_answers)]:
            make(arguments.rows).to_parquet(file, row_group_size=1 << 17)
            command = [arguments.program, "report", file, "-o", page, "--overwrite", "--json"]
            ours, done = fastest(partial(subprocess.run, command, check=True, capture_output=True))
            theirs, expected = fastest(partial(peer, file))
            assert expected.items() <= json.loads(done.stdout).items()
            size = page.stat().st_size / 1000
            print(f"| {make.__name__} | {ours:.2f} s | {theirs:.2f} s | {theirs / ours:.1f}× | {size:.0f} KB |")


if __name__ == "__main__":
    main()
