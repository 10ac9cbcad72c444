"""Times the Python package beside the `forebay` program: the same jobs, and starting up.

Run it with a Python that has the wheel installed: python benches/package.py target/release/forebay
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
PROMPT, SHOWN = (str(EXAMPLES / "transactions" / name) for name in ("describe.prompt", "describe-examples.csv"))
PAYMENTS = "payments.csv"
LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SCRIPT = """
import json, forebay as fb
stats = fb.{}.write_parquet("python.parquet", overwrite=True)
open("python.json", "w").write(json.dumps({{"seconds": stats.seconds}}))
"""
# For each job: the command's arguments, the same in Python, and the column of answers.
JOBS = {
    "classify": (["classify", "photos"], "read_images('photos').classify()", "label"),
    "generate": (
        ["generate", PAYMENTS, "-m", LLM, "--prompt-file", PROMPT, "--examples", SHOWN, "--max-tokens", "48"],
        f"read_csv({PAYMENTS!r}).generate(model={LLM!r}, prompt_file={PROMPT!r}, examples={SHOWN!r}, max_tokens=48)",
        "response",
    ),
}


def timed(command: list[Any], folder: Path) -> float:
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def compare(job: str, program: Path, folder: Path, repeats: int) -> None:
    flags, call, column = JOBS[job]
    commands: dict[str, list] = {
        "cli": [program, *flags, "-o", "cli.parquet", "--overwrite", "--stats", "cli.json"],
        "python": [sys.executable, "-c", SCRIPT.format(call)],
    }
    whole: dict[str, list[float]] = {side: [] for side in commands}
    inner: dict[str, list[float]] = {side: [] for side in commands}
    for _ in range(repeats):
        for side, command in commands.items():
            whole[side].append(timed(command, folder))
            inner[side].append(json.loads((folder / f"{side}.json").read_text())["seconds"])

    ours, theirs = (pq.read_table(folder / f"{side}.parquet")[column].to_pylist() for side in commands)
    same = sum(a == b for a, b in zip(ours, theirs, strict=True)) / len(ours)
    for span, seconds in [("loaded model to written file", inner), ("whole process", whole)]:
        cli, python = min(seconds["cli"]), min(seconds["python"])
        print(f"| `{job}`, {len(ours)} rows, {span} | {cli:.2f} s | {python:.2f} s | {python / cli:.3f} | {same:.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=lambda path: Path(path).resolve(), help="the program that cargo built")
    parser.add_argument("--photos", type=int, default=200)
    parser.add_argument("--prompts", type=int, default=96, help="at most 256")
    parser.add_argument("--repeats", type=int, default=3, help="each side's fastest run counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "photos").mkdir()
        photos = sorted(EXAMPLES.glob("photos/*/*.jpg"))
        for number in range(arguments.photos):
            shutil.copy(photos[number % len(photos)], folder / "photos" / f"{number}.jpg")
        lines = (EXAMPLES / "transactions/transactions.csv").read_text().splitlines(keepends=True)
        (folder / PAYMENTS).write_text("".join(lines[: 1 + arguments.prompts]))

        print("| Job | Program | Python | Ratio | Same answers |\n| --- | ---: | ---: | ---: | ---: |")
        for job in JOBS:
            compare(job, arguments.program, folder, arguments.repeats)

        print("\n| Whole process | Median of 11 |\n| --- | ---: |")
        starts: dict[str, list[Any]] = {
            "python -c pass": [sys.executable, "-c", "pass"],
            "python -c 'import forebay'": [sys.executable, "-c", "import forebay"],
            "python -m forebay --version": [sys.executable, "-m", "forebay", "--version"],
            "the program's forebay --version": [arguments.program, "--version"],
        }
        for what, command in starts.items():
            print(f"| {what} | {sorted(timed(command, folder) for _ in range(11))[5]:.3f} s |")


if __name__ == "__main__":
    main()
