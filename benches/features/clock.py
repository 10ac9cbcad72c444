"""The time of a call, without its set-up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

set_up_seconds = 0.0


def now() -> float:
    return time.monotonic() - set_up_seconds


def leave_out(seconds: float) -> None:
    global set_up_seconds
    set_up_seconds += seconds


@contextmanager
def setting_up() -> Iterator[None]:
    """For imports, loading a model and starting a cluster, which count only in the time of the whole process."""
    start = time.monotonic()
    yield
    leave_out(time.monotonic() - start)
