"""A Ray cluster as the engine's workers: an actor for each GPU or, with no GPUs, for each node.

Every stage of a job runs in the same actors, as on one machine they share its devices. The actors outlast a job by a
few seconds, for the next one, and then give their resources back to the cluster.
"""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from forebay import _native
from forebay._cluster.dealer import Dealer, Seat
from forebay._cluster.host import Host, serve
from forebay._errors import InvalidError

if TYPE_CHECKING:
    from forebay._functions.stage import Stage, Workers

_IDLE_SECONDS = 10


class Cluster:
    def __init__(self, address: str, workers: int | None, options: Mapping[str, Any]) -> None:
        self._workers, self._options = workers, dict(options)
        self._is_ours = not ray.is_initialized()
        if self._is_ours or address not in ("auto", ray.get_runtime_context().gcs_address):
            ray.init(address)
        self._lock = threading.Lock()
        self._seats: list[Seat] = []
        self._stages = 0
        self._release: threading.Timer | None = None

    def start(self, assignment: str) -> Workers:
        """The engine calls this for a model or an aggregate. With several calls at once, a device never waits."""
        return self._deal(functools.partial(serve, assignment), lambda seat: min(max(3, seat.cores // 4), 16))

    def start_function(self, stage: Stage) -> Workers:
        return self._deal(stage.start, lambda seat: stage.workers(seat.cores, seat.gpus), stage.concurrency)

    def resources(self) -> dict[str, float]:
        return dict(ray.cluster_resources())

    def close(self) -> None:
        with self._lock:
            self._dismiss()
        if self._is_ours:
            ray.shutdown()

    def _deal(self, start: Callable[[int], Workers], calls: Callable[[Seat], int], most: int | None = None) -> Workers:
        with self._lock:
            self._seats = seats = self._seats or [_seat(shape) for shape in self._shapes()]
            self._stages += 1
        try:
            return Dealer(start, [seat for seat in seats for _ in range(calls(seat))], most, self._finished)
        except BaseException:
            self._finished()
            raise

    def _finished(self) -> None:
        with self._lock:
            self._stages -= 1
            if self._release:
                self._release.cancel()
            self._release = threading.Timer(_IDLE_SECONDS, self._release_if_idle)
            self._release.daemon = True
            self._release.start()

    def _release_if_idle(self) -> None:
        with self._lock:
            if not self._stages and self._release is threading.current_thread():
                self._dismiss()

    def _dismiss(self) -> None:
        # A call to Ray after its shutdown would start a new cluster.
        for seat in self._seats if ray.is_initialized() else ():
            ray.kill(seat.host)
        self._seats = []

    def _shapes(self) -> list[dict[str, Any]]:
        """The options of each actor."""
        nodes = [node for node in ray.nodes() if node["Alive"]]
        if self._options.get("num_gpus") != 0:
            nodes = [node for node in nodes if node["Resources"].get("GPU")] or nodes
        by_node = []
        for node in nodes:
            have = {"num_cpus": node["Resources"].get("CPU", 0), "num_gpus": node["Resources"].get("GPU", 0)}
            gpus = self._options.get("num_gpus", min(have["num_gpus"], 1))
            shares = max(have["num_gpus"] // gpus, 1) if gpus else 1
            place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
            shape = {"num_cpus": have["num_cpus"] // shares, "num_gpus": gpus, "scheduling_strategy": place}
            shape |= self._options
            fitting = min((int(have[name] / shape[name] + 1e-9) for name in have if shape[name]), default=0)
            by_node.append([shape] * fitting)
        shapes = [shape for turn in itertools.zip_longest(*by_node) for shape in turn if shape]
        # Ray places any more wherever it can, and may add nodes for them.
        extra = {"num_cpus": 1, "num_gpus": 0} | (shapes[0] if shapes else {}) | {"scheduling_strategy": None}
        shapes = (shapes + [extra | self._options] * (self._workers or 0))[: self._workers or len(shapes)]
        if not shapes:
            raise InvalidError("no node of the Ray cluster has room for a worker. To wait for some, give ray_workers.")
        return shapes


def _seat(shape: dict[str, Any]) -> Seat:
    cores = max(1, int(shape["num_cpus"]))
    host = ray.remote(Host).options(**{"max_restarts": -1, **shape}).remote(cores, _native.__version__)
    return Seat(host, cores, shape["num_gpus"])
