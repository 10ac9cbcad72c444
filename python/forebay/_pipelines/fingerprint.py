"""A hash of what a function does: its code, and the user's other functions, classes and values that it names.

Comments, layout and the rest of its file do not count, so editing one step reruns no other. Installed packages count
by their names alone. It is the same in every process of one version of Python.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

# What Python adds to a class, and fills or moves by itself.
_BOOKKEEPING = {
    "__dict__",
    "__weakref__",
    "__module__",
    "__doc__",
    "__firstlineno__",
    "__slotnames__",
    "__static_attributes__",
    "_abc_impl",
}


def fingerprint(function: Any) -> str:
    return _Walk(str(getattr(function, "__module__", "")).partition(".")[0]).digest(function)


class _Walk:
    def __init__(self, home: str) -> None:
        self._home = home
        """The step's own package, which is the user's even if it is installed."""
        self._digests: dict[int, tuple[Any, str]] = {}

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (str, bytes, int, float, complex, bool):
            return repr(value)
        if id(value) not in self._digests:
            # Holding the value keeps its id from being used again.
            self._digests[id(value)] = value, "itself"
            parts = [type(value).__name__, *map(self.digest, self._parts(value))]
            self._digests[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self._digests[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, set | frozenset):
            return sorted(_Walk(self._home).digest(item) for item in value)
        if isinstance(value, dict):
            return [*value.items()]
        if isinstance(value, CodeType):
            return [
                value.co_code,
                value.co_consts,
                value.co_names,
                value.co_varnames,
                getattr(value, "co_exceptiontable", b""),
            ]
        if isinstance(value, FunctionType) and self._is_users(value.__globals__):
            cells = [_content(cell) for cell in value.__closure__ or ()]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, *self._named_by(value)]
        if isinstance(value, ModuleType):
            return [value.__name__]
        if value is os.environ:
            return []
        if isinstance(value, type):
            if not self._is_users(vars(sys.modules.get(value.__module__, sys))):
                return [value.__module__, value.__qualname__]
            return [value.__bases__, {name: it for name, it in vars(value).items() if name not in _BOOKKEEPING}]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.partial | functools.cached_property):
            return [value.func, getattr(value, "args", ()), getattr(value, "keywords", {})]
        if inspect.getattr_static(value, "__wrapped__", None) is not None:
            return [value.__wrapped__]
        if isinstance(value, FunctionType):
            return [value.__module__, value.__qualname__]
        return [type(value), self._pickled(value)]

    def _pickled(self, value: Any) -> bytes | None:
        """A hash of any other object, such as a frame. One that cannot be pickled, such as a connection, has none."""
        walk, hasher = self, hashlib.sha256()

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: Any) -> str | None:
                return walk.digest(part) if isinstance(part, FunctionType | type | set | frozenset) else None

        try:
            Pickler(SimpleNamespace(write=hasher.update), protocol=5).dump(value)
        except Exception:  # noqa: BLE001
            return None
        return hasher.digest()

    def _named_by(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        """The globals that the function reads, and what it may take from the user's other modules."""
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        names = sorted({name for code in _nested(function.__code__) for name in code.co_names})
        read = sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})
        found = [(name, function.__globals__[name]) for name in read if name in function.__globals__]
        found += [(step.argval, _imported(step.argval)) for step in steps if step.opname == "IMPORT_NAME"]
        found += [("", cell) for cell in map(_content, function.__closure__ or ()) if isinstance(cell, ModuleType)]
        opened = set()
        for name, value in found:  # It grows with each module.
            if isinstance(value, ModuleType) and self._is_users(vars(value)) and value not in opened:
                opened.add(value)
                found += [(part, vars(value)[part]) for part in names if part in vars(value)]
            if name not in ("__file__", "__name__"):
                yield name, value

    def _is_users(self, module: dict[str, Any]) -> bool:
        """Judges a module by its variables. A notebook's has no file, and neither has one that is built into Python."""
        package = str(module.get("__name__")).partition(".")[0]
        return package in (self._home, "__main__") or _is_loose(module.get("__file__"), *module.get("__path__", ()))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imported(name: str) -> ModuleType | None:
    """The user's own module of this name. Others are not loaded, since that can take seconds."""
    try:
        spec = importlib.util.find_spec(name.partition(".")[0])
        is_users = spec and _is_loose(spec.origin, *(spec.submodule_search_locations or ()))
        return importlib.import_module(name) if is_users else None
    except (ImportError, ValueError):
        return None


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


@functools.cache
def _is_loose(*places: str | None) -> bool:
    """Whether a module that lies here is neither Python's, nor forebay's, nor installed."""
    libraries = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parents[1]]
    return any(
        {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, libraries))
        for path in (Path(place).resolve() for place in places if place and os.path.exists(place))
    )
