"""What cargo provides: the program, and the CPU's peak."""

import json
import subprocess
from pathlib import Path

from inputs import ROOT


def cargo(*command: str) -> list[str]:
    return subprocess.run(
        ["cargo", *command], cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.splitlines()


def forebay() -> Path:
    messages = map(json.loads, cargo("build", "--release", "--message-format", "json-render-diagnostics"))
    return next(Path(message["executable"]) for message in messages if message.get("executable"))


def peak() -> dict[str, float]:
    """GFLOP/s by precision."""
    return json.loads(cargo("bench", "--package", "forebay-kernels", "--bench", "peak")[-1])
