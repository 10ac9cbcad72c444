"""Deals one stage's batches to the actors that have room for them.

Ray restarts an actor that dies, wherever it can. Its calls do not wait for that: they go to the other actors, and it
gets new ones once it answers again.
"""

from __future__ import annotations

import collections
import os
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import ray

from forebay import _errors
from forebay._functions import wire

if TYPE_CHECKING:
    from forebay._functions.stage import Workers

# A batch that has been lost with this many workers is taken for the cause.
_MOST_LOSSES = 5
_PATIENCE_SECONDS = 30
_CLOSING_SECONDS = 2
_LOST = (ray.exceptions.RayActorError, ray.exceptions.ObjectLostError, ray.exceptions.OutOfMemoryError)


class Seat(NamedTuple):
    host: Any
    cores: int
    gpus: float


class Dealer:
    def __init__(
        self, start: Callable[[int], Workers], seats: list[Seat], most: int | None, on_close: Callable[[], None]
    ) -> None:
        """An actor is in `seats` once for each call that it may have. All together have at most `most`."""
        self.concurrency = min(len(seats), most or len(seats))
        self._stage, self._order, self._on_close = uuid.uuid4().hex, ray.put((os.getcwd(), start)), on_close
        self._changed = threading.Condition()
        # The newest is taken first, so with a limit on calls, no more workers are started than it allows.
        self._free: collections.deque[tuple[Any, Future[str]]] = collections.deque()
        self._used: set[Any] = set()
        self._closed = self._has_warned = False
        for seat in seats:
            self._free_once_ready(seat.host)

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        request, losses = wire.pack(batch).to_pybytes(), set()
        while True:
            host, life = self._take()
            try:
                failed, reply = ray.get(host.call.remote(self._stage, [self._order], request))
            except _LOST as lost:
                self._free_once_ready(host)
                losses.add(life.result())
                error: Exception = lost
            else:
                with self._changed:
                    self._free.append((host, life))
                    self._changed.notify()
                if not failed:
                    return wire.unpack(reply)
                error = wire.unpack_failure(reply)
                if not isinstance(error, wire.WorkerLost):
                    raise error
                losses.add(uuid.uuid4().hex)
            if len(losses) == _MOST_LOSSES:
                raise _errors.Error(f"{_MOST_LOSSES} workers died on the same rows. The last time: {error}") from error

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        try:
            if self._used and ray.is_initialized():
                closing = [host.close.remote(self._stage) for host in self._used]
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            self._on_close()

    def _take(self) -> tuple[Any, Future[str]]:
        with self._changed:
            while not self._changed.wait_for(lambda: self._free or self._closed, _PATIENCE_SECONDS):
                if not self._used and not self._has_warned:
                    self._has_warned = True
                    _errors.warn("waiting for Ray to place a worker. On a busy cluster, ask for less with ray_options.")
            if self._closed:
                raise RuntimeError("the job was stopped")
            host, life = self._free.pop()
            self._used.add(host)
        if cause := life.exception():
            raise _errors.Error(f"a worker could not start. Does every node have this forebay? {cause}") from cause
        return host, life

    def _free_once_ready(self, host: Any) -> None:
        def free(life: Future[str]) -> None:
            with self._changed:
                self._free.appendleft((host, life))
                self._changed.notify()

        if not self._closed:
            host.ready.options(max_task_retries=-1).remote().future().add_done_callback(free)
