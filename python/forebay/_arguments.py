"""Turns arguments, as people write them, into the plain data that the engine takes."""

from __future__ import annotations

import numbers
import os
import random
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

Path: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = Path | Iterable[Path]
Names: TypeAlias = str | Iterable[str]


def whole(name: str, value: float, least: int = 0) -> int:
    """A count, which may be written as `1e6`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not (value >= least and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def seed(value: int | None) -> int:
    """The seed is drawn once, so that every run of one dataset gives the same rows."""
    return random.SystemRandom().getrandbits(63) if value is None else whole("seed", value)


def names(value: Names | None) -> list[str]:
    """One string, several, or none."""
    listed = [] if value is None else [value] if isinstance(value, str) or not isinstance(value, Iterable) else value
    found = list(listed)
    for name in found:
        if not isinstance(name, str):
            raise TypeError(f"expected a string or a list of strings, not {name!r}")
    return found


def path(value: Path) -> str:
    return os.path.expanduser(os.fspath(value))


def paths(value: Paths) -> list[str]:
    found = [path(one) for one in ([value] if isinstance(value, str | os.PathLike) else value)]
    if not found:
        raise ValueError("the list of files is empty")
    return found


def one_of(name: str, value: Any, choices: Mapping[Any, Any]) -> Any:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def given(**arguments: Any) -> dict[str, Any]:
    """Without the arguments that were left at `None`, so that the engine's defaults apply."""
    return {name: value for name, value in arguments.items() if value is not None}
