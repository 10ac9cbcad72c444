"""The settings that every job of this process runs with."""

from __future__ import annotations

import importlib.util
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from forebay import _arguments, _native
from forebay._arguments import Path

if TYPE_CHECKING:
    from forebay._cluster import Cluster

cluster: Cluster | None = None
settings: dict[str, Any] = {}
"""In the shape of `Settings` in `python/src/job.rs`."""


def init(
    *,
    memory_limit: int | str | None = None,
    spill_dir: Path | None = None,
    journal: Path | None = None,
    progress: bool = True,
    ray: str | None = None,
    ray_workers: int | None = None,
    ray_options: Mapping[str, Any] | None = None,
) -> None:
    """Sets how jobs run from now on. Calling it is optional, and each call replaces the last.

    Args:
        memory_limit: The most data in flight, in bytes or as `"2GB"`. By default a quarter of the memory.
        spill_dir: The folder for temporary files.
        journal: A folder that keeps models' answers for good, so that later jobs reuse them.
        progress: Whether jobs show their progress.
        ray: `"auto"`, or the address of a Ray cluster, whose nodes then run the models, functions and aggregates.
        ray_workers: The number of Ray actors. By default one for each GPU or, with no GPUs, for each node.
        ray_options: Ray's options for each of them, such as `{"num_cpus": 8}`. By default they share out the nodes.
    """
    global cluster
    if not isinstance(ray, str) and (ray, ray_workers, ray_options) != (None, None, None):
        raise TypeError('name the cluster: ray="auto", or its address')
    workers = None if ray_workers is None else _arguments.whole("ray_workers", ray_workers, 1)
    chosen = _arguments.given(
        memory_limit=None if memory_limit is None else json.loads(_native.parse("memory_limit", str(memory_limit))),
        spill_dir=spill_dir and _arguments.path(spill_dir),
        journal=journal and _arguments.path(journal),
        quiet=not progress,
    )
    shutdown()
    if ray is not None:
        if not importlib.util.find_spec("ray"):
            raise ModuleNotFoundError("a cluster needs Ray: pip install 'forebay[ray]'", name="ray")
        from forebay._cluster import Cluster

        cluster = Cluster(ray, workers, ray_options or {})
    settings.update(chosen)


def shutdown() -> None:
    """Undoes `init`."""
    global cluster
    settings.clear()
    connected, cluster = cluster, None
    if connected:
        connected.close()


def cluster_resources() -> dict[str, float]:
    """What jobs may use, under Ray's keys: `CPU`, `memory`, `object_store_memory` and, if there is one, `GPU`.

    `object_store_memory` is the memory limit: the bytes for data in flight. On a cluster, the figures are Ray's.
    """
    if cluster:
        return cluster.resources()
    cores, gpus, memory, memory_limit = _native.resources(settings)
    found = {"CPU": cores, "GPU": gpus, "memory": memory, "object_store_memory": memory_limit}
    return {name: float(amount) for name, amount in found.items() if amount}
