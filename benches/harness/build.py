"""What cargo provides: the program, the Python module, the Rust driver, and the CPU's peak."""

import argparse
import json
import subprocess
from pathlib import Path

from harness.machine import ROOT


def add_option(parser: argparse.ArgumentParser) -> None:
    about = "a folder like target/release, to time in place of a new build"
    parser.add_argument("--built", type=lambda path: Path(path).resolve(), metavar="DIR", help=about)


def cargo(*command: str) -> str:
    return subprocess.run(["cargo", *command], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def release() -> Path:
    cargo("build", "--release", "--workspace", "--bins", "--lib", "--examples")
    return Path(json.loads(cargo("metadata", "--format-version=1", "--no-deps"))["target_directory"], "release")


def peak() -> dict[str, float]:
    """GFLOP/s by precision."""
    return json.loads(cargo("bench", "--package", "forebay-kernels", "--bench", "peak").splitlines()[-1])
