"""Timing every side of one feature at one size, each in a process of its own, and checking their answers."""

import compileall
import json
import shutil
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from features import answers, bucket, inputs
from features.feature import ARROW, INTERFACES, PARQUET, Feature
from harness import launch
from harness.machine import ROOT

# A process repeats its call until it has made this many, or spent this long.
CALLS, CALL_SECONDS = 5, 1.0
# On a small input, a process that is shorter than this is started a second time.
SHORT_SECONDS = 1.5
MOST_SECONDS = 90


@dataclass
class Timing:
    """One side's fastest seconds, or why it has none."""

    call: float | None = None
    process: float | None = None
    peak_memory_bytes: int | None = None
    fault: str | None = None


def fastest(runs: list[Timing]) -> Timing:
    calls, processes = [run.call for run in runs if run.call], [run.process for run in runs if run.process]
    return Timing(min(calls, default=None), min(processes, default=None), runs[-1].peak_memory_bytes)


def install(built: Path, folder: Path) -> None:
    """Copies the program, the driver and the Python package, so that a build during the run changes nothing."""
    shutil.copytree(ROOT / "python/forebay", folder / "python/forebay", ignore=shutil.ignore_patterns("*.so"))
    compileall.compile_dir(folder / "python", quiet=1)
    shutil.copy(built / "lib_native.so", folder / "python/forebay/_native.abi3.so")
    for program in (built / "forebay", built / "features", built / "examples/features"):
        if program.exists():
            shutil.copy(program, folder)


@dataclass
class Bench:
    # The folder that `install` filled.
    installed: Path
    inputs: Path
    interfaces: Sequence[str]
    repeats: int

    def measure(self, feature: Feature, rows: int) -> dict[str, Timing]:
        has = {"CLI": feature.cli, "Python": True, "Rust": feature.rust}
        others = feature.others if rows == feature.rows[-1] else {}
        sides = [*feature.peers, *(side for side in self.interfaces if has[side]), *others]
        try:
            folder = inputs.prepare(feature, rows, self.inputs)
            with ExitStack() as stack:
                variables = stack.enter_context(bucket.serving(folder / "photos")) if feature.needs_bucket else {}
                return self.contest(feature, sides, folder, variables, rows == feature.rows[0])
        except Exception:  # noqa: BLE001 (whatever goes wrong, the other features still run)
            traceback.print_exc()
            return {side: Timing(fault="failed") for side in sides}

    def contest(
        self, feature: Feature, sides: list[str], folder: Path, variables: dict[str, str], is_small: bool
    ) -> dict[str, Timing]:
        timings, expected = {}, None
        for side in sides:
            attempt = partial(self.run, feature, side, folder, variables)
            once = attempt if side in INTERFACES else partial(launch.retrying_a_hang, side, attempt)
            try:
                runs = [once()]
                starts = max(self.repeats, 2 if is_small and runs[0][0] < SHORT_SECONDS else 1)
                runs += [once() for _ in range(1, starts)]
                timings[side] = fastest([timing for _, timing in runs])
                answer = answers.read(feature, folder, feature.output or (PARQUET if side == "CLI" else ARROW))
                if expected is None:
                    expected = answers.Expected(feature, answer)
                elif difference := expected.difference(answer):
                    print(f"Error: {feature.name}, {side}: {difference}", file=sys.stderr)
                    timings[side].fault = "wrong"
            except Exception as error:  # noqa: BLE001 (the other sides still run)
                print(f"Error: {feature.name}, {side}: {type(error).__name__}: {error}", file=sys.stderr)
                timings[side] = Timing(fault="failed")
        inputs.remove(folder / "out")
        return timings

    def run(self, feature: Feature, side: str, folder: Path, variables: dict[str, str]) -> tuple[float, Timing]:
        """How long the process took in all, and its figures."""
        repetition = [1 if feature.whole_process else CALLS, CALL_SECONDS]
        commands: dict[str, list[Any]] = {
            "CLI": [self.installed / "forebay", *(feature.cli or [])],
            "Rust": [self.installed / "features", feature.name, *repetition],
        }
        command = commands.get(side, [*launch.module("features.side"), feature.name, side, *repetition])
        variables = variables | {
            "PYTHONPATH": f"{ROOT / 'benches'}:{self.installed / 'python'}",
            "FOREBAY_PYTHON": sys.executable,
            "FOREBAY_STORE": str(folder / "out/store"),
        }
        inputs.remove(folder / "out")
        (folder / "out").mkdir()
        with (folder / "stdout").open("w") as stdout:
            start = time.monotonic()
            seconds = launch.run(command, variables, folder, stdout, MOST_SECONDS)
        file = folder / "out/timing.json"
        told = json.loads(file.read_text()) if file.exists() else {}
        if told.get("first_file_at"):
            process = told["first_file_at"] - start
        else:
            process = seconds if side == "CLI" or feature.whole_process else None
        return seconds, Timing(told.get("call"), process, told.get("peak_memory_bytes"))
