"""The Ray actor. It runs the stages of its driver's jobs with the engine and the worker processes of its own machine.

Each call says how to start its stage, so an actor that Ray has restarted needs nothing else.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from forebay import _native
from forebay._errors import InvalidError
from forebay._functions import wire

if TYPE_CHECKING:
    from forebay._functions.stage import Workers


def serve(assignment: str, cores: int) -> Workers:
    return _native.serve(assignment, cores)


class Host:
    def __init__(self, cores: int, version: str) -> None:
        self._cores, self._version, self._life = cores, version, uuid.uuid4().hex
        # Threads are made as they are needed, and the driver bounds its calls.
        self._threads = ThreadPoolExecutor(4096)
        self._stages: dict[str, asyncio.Future[Workers]] = {}
        self._closed: set[str] = set()
        # Ray sets this for one process, but the cores are shared among a function's.
        if os.environ.get("OMP_NUM_THREADS") == str(cores):
            del os.environ["OMP_NUM_THREADS"]

    async def ready(self) -> str:
        """A name that the actor keeps until it is restarted."""
        if self._version != _native.__version__:
            raise InvalidError(f"a node has forebay {_native.__version__}, but the driver has {self._version}")
        return self._life

    async def call(self, stage: str, order: list[Any], request: bytes) -> tuple[bool, bytes]:
        """Whether the call failed, and its answer or exception. In a list, `order` is not fetched until it is needed."""
        try:
            if stage in self._closed:
                raise RuntimeError("the job was stopped")
            if stage not in self._stages:
                self._stages[stage] = asyncio.ensure_future(self._start(order[0]))
            workers = await self._stages[stage]
            return False, await self._in_thread(lambda: wire.pack(workers(wire.unpack(request))).to_pybytes())
        except Exception as error:  # noqa: BLE001
            return True, wire.pack_failure(error)

    async def close(self, stage: str) -> None:
        self._closed.add(stage)
        # A stage that failed to start has told its callers why.
        with contextlib.suppress(Exception):
            await self._in_thread((await self._stages.pop(stage)).close)

    async def _start(self, order: Any) -> Workers:
        folder, start = await order
        # Relative paths then mean the same here, if the storage is shared.
        with contextlib.suppress(OSError):
            os.chdir(folder)
        return await self._in_thread(lambda: start(self._cores))

    def _in_thread(self, work: Callable[[], Any]) -> asyncio.Future[Any]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)
