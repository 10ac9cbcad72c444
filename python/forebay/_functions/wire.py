"""What passes between a job and a worker process: frames of bytes that hold a batch or an exception."""

from __future__ import annotations

import contextlib
import pickle
import socket
import struct
import traceback

import cloudpickle
import pyarrow as pa

_HEADER = struct.Struct("<?Q")


class WorkerTraceback(Exception):
    """The cause of an exception from a user's function, which shows where the worker raised it."""


class WorkerLost(RuntimeError):
    """A worker process ended while it had a batch."""


def send(channel: socket.socket, payload: bytes | pa.Buffer, *, failed: bool = False) -> None:
    channel.sendall(_HEADER.pack(failed, len(payload)))
    channel.sendall(payload)


def receive(channel: socket.socket) -> tuple[bool, pa.Buffer]:
    """Whether the frame holds a failure, and its bytes. Raises EOFError if the other side has gone."""
    failed, size = _HEADER.unpack(_read(channel, _HEADER.size))
    return failed, _read(channel, size)


def _read(channel: socket.socket, size: int) -> pa.Buffer:
    buffer = pa.allocate_buffer(size)
    rest = memoryview(buffer)
    while rest:
        count = channel.recv_into(rest)
        if not count:
            raise EOFError
        rest = rest[count:]
    return buffer


def pack(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def unpack(payload: bytes | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.open_stream(payload).read_next_batch()


def pack_failure(error: BaseException) -> bytes:
    """An exception that cannot be rebuilt, or that would end the caller's program, travels as a RuntimeError."""
    stand_in = pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
    forms = [stand_in]
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        with contextlib.suppress(Exception):
            forms.insert(0, cloudpickle.dumps(error))
    return pickle.dumps((forms, "".join(traceback.format_exception(error))))


def unpack_failure(payload: bytes | pa.Buffer) -> Exception:
    forms, text = pickle.loads(payload)
    for form in forms:
        with contextlib.suppress(Exception):
            error = pickle.loads(form)
            break
    error.__cause__ = WorkerTraceback(f"\n{text}")
    return error
