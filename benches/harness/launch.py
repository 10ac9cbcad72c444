"""Running processes, with loopback as their only network.

Several peers report usage or look for a cloud's metadata service when they start. So a benchmark builds and downloads
what it needs, and then starts again in a network namespace of its own.
"""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

import psutil

LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
ISOLATED = "FOREBAY_BENCH_ISOLATED"
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
}
STALL_SECONDS = 8
T = TypeVar("T")


class Failed(Exception):
    """A process ended badly. The text is the end of what it wrote."""


class Stalled(Failed):
    """A process hung or ran past its limit, and was ended."""


def is_isolated() -> bool:
    return ISOLATED in os.environ


def restart_isolated(*arguments: object) -> NoReturn:
    """Runs this program again, with these arguments after its own."""
    try:
        run([*LOOPBACK_ONLY, "true"])
    except (Failed, FileNotFoundError) as error:
        raise SystemExit(f"Peers run with no network, which takes unshare, ip and user namespaces: {error}") from None
    command = [*LOOPBACK_ONLY, sys.executable, *sys.orig_argv[1:], *map(str, arguments)]
    os.execvpe(command[0], command, os.environ | QUIET | {ISOLATED: "1"})


def module(name: str) -> list[str]:
    """The command that runs one of the benchmarks' modules."""
    return [sys.executable, "-P", "-m", name]


def end_if_stalled(pid: int, deadline: float, finished: threading.Event, stalled: threading.Event) -> None:
    """Ends a process and its children once they stop using the CPU. OpenVINO has been seen to deadlock."""
    before = 0.0
    while not finished.wait(STALL_SECONDS):
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [root := psutil.Process(pid), *root.children(recursive=True)]
            used = sum(times.user + times.system for times in map(psutil.Process.cpu_times, family))
            if abs(used - before) < 0.01 * STALL_SECONDS or time.monotonic() > deadline:
                stalled.set()
                for process in family:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
            before = used


def retrying_a_hang(name: str, attempt: Callable[[], T]) -> T:
    """For a peer, whose hanging says nothing about forebay."""
    try:
        return attempt()
    except Stalled:
        print(f"{name} hung, and gets a second try", file=sys.stderr)
        return attempt()


def run(
    command: list[Any],
    variables: Mapping[str, str] | None = None,
    folder: Path | None = None,
    stdout: IO[Any] | None = None,
    most_seconds: float = math.inf,
) -> float:
    """Runs the command to its end, and returns how long it took."""
    arguments, environment = list(map(str, command)), {**os.environ, **(variables or {})}
    finished, stalled = threading.Event(), threading.Event()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.monotonic()
        process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=stdout or log, stderr=log)
        watched = (process.pid, start + most_seconds, finished, stalled)
        threading.Thread(target=end_if_stalled, args=watched, daemon=True).start()
        code, seconds = process.wait(), time.monotonic() - start
        finished.set()
        if stalled.is_set():
            raise Stalled(f"it was ended after {seconds:.0f} s")
        if code != 0:
            log.seek(0)
            raise Failed(f"exit code {code}\n{log.read()[-2000:]}")
    return seconds
