"""Where the benchmarks run."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CORES = len(os.sched_getaffinity(0))


def cpu_info() -> tuple[str, list[str]]:
    """The CPU's name and flags."""
    lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    cpu = {key.strip(): value.strip() for key, _, value in lines}
    return cpu.get("model name", "an unnamed CPU"), cpu.get("flags", "").split()


def peak_memory_bytes() -> int:
    """Of this process. getrusage would count the memory of the one that started it."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
