"""The process that worker processes are forked from.

It imports pandas and Arrow once, so a worker starts in milliseconds, and it never runs a user's code, so each worker
starts clean. It does not import the user's script. When the program that started it ends, however that happens, its
socket closes and it kills its process group: the workers and whatever they started.

A request is one number: zero, with a socket, to fork a worker that serves that socket; or a worker's id, to end it.
The reply is the new worker's id, or the old one's exit code.
"""

from __future__ import annotations

import contextlib
import copy
import gc
import os
import pickle
import signal
import socket
import struct
import sys

import numpy as np
import pyarrow as pa

from forebay._functions import calls, wire
from forebay._functions.stage import Recipe

NUMBER = struct.Struct("<q")


def main(descriptor: int) -> None:
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    try:
        _warm_up()
        _take_requests(control)
    except ConnectionError:
        pass
    os.killpg(0, signal.SIGKILL)


def _warm_up() -> None:
    """A first conversion imports much that no import statement names."""
    recipe = Recipe(pickle.dumps((copy.copy, ((), {}), None)), "batches", {"batch_format": "pandas"})
    batch = pa.record_batch({"text": ["a"], "time": pa.array([0], pa.timestamp("s"))})
    calls.build(recipe)(wire.unpack(wire.pack(batch)))
    # The collector would otherwise write to, and so copy, every page that the workers share.
    gc.freeze()


def _take_requests(control: socket.socket) -> None:
    while True:
        request, descriptors, _, _ = socket.recv_fds(control, NUMBER.size, 1)
        if not request:
            return
        (worker,) = NUMBER.unpack(request)
        control.sendall(NUMBER.pack(_end(worker) if worker else _fork(control, descriptors[0])))


def _fork(control: socket.socket, descriptor: int) -> int:
    worker = os.fork()
    if worker:
        os.close(descriptor)
        return worker
    try:
        control.close()
        os.set_inheritable(descriptor, False)
        _serve(socket.socket(fileno=descriptor))
        gc.collect()
    finally:
        os._exit(0)


def _end(worker: int) -> int:
    os.kill(worker, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])


def _serve(channel: socket.socket) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        folder, sys.path[:], sys.argv[:], environment, recipe = pickle.loads(wire.receive(channel)[1])
        os.chdir(folder)
        os.environ.clear()
        os.environ.update(environment)
        # Every worker would otherwise draw the same numbers.
        np.random.seed()
        call = None
        while True:
            _, request = wire.receive(channel)
            try:
                call = call or calls.build(recipe)
                reply, failed = wire.pack(call(wire.unpack(request))), False
            except BaseException as error:  # noqa: BLE001
                reply, failed = wire.pack_failure(error), True
            wire.send(channel, reply, failed=failed)
