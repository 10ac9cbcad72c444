"""The settings that every job of this process runs with."""

from __future__ import annotations

import json
from typing import Any

from forebay import _arguments, _native
from forebay._arguments import Path

settings: dict[str, Any] = {}
"""In the shape of `Settings` in `python/src/job.rs`."""


def init(
    *,
    memory_limit: int | str | None = None,
    spill_dir: Path | None = None,
    journal: Path | None = None,
    progress: bool = True,
) -> None:
    """Sets how jobs run from now on. Calling it is optional, and each call replaces the last.

    Args:
        memory_limit: The most data in flight, in bytes or as `"2GB"`. By default a quarter of the memory.
        spill_dir: The folder for temporary files.
        journal: A folder that keeps models' answers for good, so that later jobs reuse them.
        progress: Whether jobs show their progress.
    """
    chosen = _arguments.given(
        memory_limit=None if memory_limit is None else json.loads(_native.parse("memory_limit", str(memory_limit))),
        spill_dir=spill_dir and _arguments.path(spill_dir),
        journal=journal and _arguments.path(journal),
        quiet=not progress,
    )
    shutdown()
    settings.update(chosen)


def shutdown() -> None:
    """Undoes `init`."""
    settings.clear()


def cluster_resources() -> dict[str, float]:
    """What jobs may use, under Ray's keys: `CPU`, `memory`, `object_store_memory` and, if there is one, `GPU`.

    `object_store_memory` is the memory limit: the bytes for data in flight.
    """
    cores, gpus, memory, memory_limit = _native.resources(settings)
    found = {"CPU": cores, "GPU": gpus, "memory": memory, "object_store_memory": memory_limit}
    return {name: float(amount) for name, amount in found.items() if amount}
