"""A stage's workers on this machine: a process each, so that functions which hold the GIL run in parallel.

A worker is started when a batch finds none idle, and all of them end with the stage.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import math
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import TYPE_CHECKING

import pyarrow as pa

from forebay._functions import wire
from forebay._functions.nursery import NUMBER

if TYPE_CHECKING:
    from forebay._functions.stage import Recipe, Stage

# How long an idle worker has to drop its function, which closes the files that it holds.
_GRACE_SECONDS = 0.3

_START = "import sys; sys.path[:] = sys.argv[2:]; from forebay._functions.nursery import main; main(int(sys.argv[1]))"

_lock = threading.Lock()
# By the number of threads that their workers' libraries use, which is fixed when NumPy is imported.
_nurseries: dict[str, _Nursery] = {}
# The shares of each GPU that running workers have.
_gpu_shares: dict[str, float] = collections.defaultdict(float)


class _Nursery:
    def __init__(self, environment: dict[str, str]) -> None:
        self.control, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, so that Ctrl-C reaches only the job, which then ends its workers.
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )
        self._lock = threading.Lock()

    def ask(self, number: int, *descriptors: int) -> int:
        with self._lock:
            socket.send_fds(self.control, [NUMBER.pack(number)], descriptors)
            reply = self.control.recv(NUMBER.size, socket.MSG_WAITALL)
        if not reply:
            raise ConnectionError("the process that starts forebay's workers has ended")
        return NUMBER.unpack(reply)[0]


def _forget_nurseries() -> None:
    """A forked copy of the program must neither talk to its parent's nurseries nor keep them alive."""
    global _lock
    _lock = threading.Lock()
    while _nurseries:
        _nurseries.popitem()[1].control.close()


@atexit.register
def _end_nurseries() -> None:
    for nursery in list(_nurseries.values()):
        nursery.control.close()
        nursery.process.wait()


os.register_at_fork(after_in_child=_forget_nurseries)


class _Worker:
    def __init__(self, recipe: Recipe, environment: dict[str, str]) -> None:
        threads = environment["OMP_NUM_THREADS"]
        with _lock:
            if threads not in _nurseries or _nurseries[threads].process.poll() is not None:
                _nurseries[threads] = _Nursery(environment)
            self._nursery = _nurseries[threads]
        self.channel, theirs = socket.socketpair()
        with theirs:
            self._id = self._nursery.ask(0, theirs.fileno())
        self.channel.settimeout(None)
        wire.send(self.channel, pickle.dumps((os.getcwd(), sys.path, sys.argv, environment, recipe)))

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            self.channel.shutdown(socket.SHUT_WR)

    def end(self, deadline: float = 0) -> int:
        """Kills the worker unless it has gone by the deadline, and gives its exit code."""
        with contextlib.suppress(OSError):
            if deadline > time.monotonic():
                self.channel.settimeout(deadline - time.monotonic())
                self.channel.recv(1)
        with contextlib.suppress(ConnectionError):
            return self._nursery.ask(self._id)
        return -signal.SIGKILL


def _visible_gpus() -> list[str]:
    """The function brings its own CUDA, so these count even where forebay was built for the CPU."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [gpu for gpu in visible.split(",") if gpu not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()


class Processes:
    def __init__(self, stage: Stage, cores: int) -> None:
        self._stage = stage
        self._gpus = _visible_gpus() if stage.num_gpus else []
        self.concurrency = stage.workers(cores, len(self._gpus))
        threads = max(1, int(stage.num_cpus or cores // self.concurrency))
        self._environment = {"OMP_NUM_THREADS": str(threads), **os.environ}
        self._taken_gpus: list[str] = []
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._closed = False

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        with self._lock:
            if self._closed:
                raise RuntimeError(f"{self._stage.name} was stopped")
            worker = self._idle.pop() if self._idle else None
        worker = worker or _Worker(self._stage.recipe, self._environment | self._take_gpus())
        with self._lock:
            self._busy.add(worker)
        if self._closed:
            self.close()
        try:
            wire.send(worker.channel, wire.pack(batch))
            failed, reply = wire.receive(worker.channel)
        except (EOFError, OSError):
            raise wire.WorkerLost(f"a worker of {self._stage.name} {self._fate(worker)}") from None
        with self._lock:
            if worker in self._busy:
                self._busy.remove(worker)
                self._idle.append(worker)
        if failed:
            raise wire.unpack_failure(reply)
        return wire.unpack(reply)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            idle, busy, self._idle, self._busy = self._idle, self._busy, [], set()
        for worker in busy:
            worker.end()
        for worker in idle:
            worker.dismiss()
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in idle:
            worker.end(deadline)
            worker.channel.close()
        with _lock:
            while self._taken_gpus:
                _gpu_shares[self._taken_gpus.pop()] -= min(self._stage.num_gpus or 0, 1)

    def _take_gpus(self) -> dict[str, str]:
        """Gives a worker the least used GPUs, and hides the others."""
        wanted = self._stage.num_gpus
        if wanted is None:
            return {}
        with _lock:
            taken = sorted(self._gpus, key=_gpu_shares.__getitem__)[: math.ceil(wanted)]
            for gpu in taken:
                _gpu_shares[gpu] += min(wanted, 1)
            self._taken_gpus += taken
        return {"CUDA_VISIBLE_DEVICES": ",".join(taken)}

    def _fate(self, worker: _Worker) -> str:
        with self._lock:
            is_ours = worker in self._busy
            self._busy.discard(worker)
        code = worker.end() if is_ours else None
        worker.channel.close()
        if code is None:
            return "was stopped"
        if code == -signal.SIGKILL:
            return "was killed. If it ran out of memory, lower batch_size or concurrency."
        return f"died: {signal.strsignal(-code)}" if code < 0 else f"exited with code {code}"
