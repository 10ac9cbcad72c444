"""A hash of what a function does: its code, and the user's other functions, classes and values that it names.

Pipelines skip a step by it, and shards tell their job from another. Comments, layout and the rest of its file do not
count, and other installed packages count by their names. It is the same in every process of one version of Python.
"""

from __future__ import annotations

import collections
import copy
import dis
import functools
import hashlib
import importlib.util
import inspect
import itertools
import os
import pickle
import sys
import sysconfig
from collections.abc import Iterator, MappingView
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

# What Python adds to a class or a module, and fills or moves by itself.
_BOOKKEEPING = {
    "__builtins__",
    "__cached__",
    "__dict__",
    "__doc__",
    "__file__",
    "__firstlineno__",
    "__loader__",
    "__module__",
    "__name__",
    "__package__",
    "__path__",
    "__slotnames__",
    "__spec__",
    "__static_attributes__",
    "__warningregistry__",
    "__weakref__",
    "_abc_impl",
}
_PLAIN = (str, bytes, int, float, complex, bool, type(None))
# The instructions that read a global, or a variable of an outer function.
_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_")


def fingerprint(function: Any, *arguments: Any) -> str:
    inner = function
    while isinstance(inner, functools.partial):
        inner = inner.func
    home = str(getattr(inner, "__module__", ""))
    return _Walk(home).digest((function, *arguments, _installed_source(home.partition(".")[0])))


def _installed_source(package: str) -> str:
    """A function's own package may be the user's although it is installed, or a library too large to walk."""
    hasher = hashlib.sha256()
    for folder in getattr(sys.modules.get(package), "__path__", ()):
        for file in () if _is_loose(folder) else sorted(Path(folder).rglob("*.py")):
            hasher.update(file.read_bytes())
    return hasher.hexdigest()


class _Walk:
    def __init__(self, home: str) -> None:
        self._home = home
        """The function's own module, which is the user's even if it is installed."""
        self._digests: dict[int, tuple[Any, str]] = {}
        """By id. Holding the value keeps its id from being used again."""
        self._open: set[int] = set()

    def digest(self, value: Any) -> str:
        if type(value) in _PLAIN:
            return repr(value)
        if id(value) in self._open:
            return "itself"
        if id(value) not in self._digests:
            self._open.add(id(value))
            parts = [type(value).__name__, *map(self.digest, self._parts(value))]
            self._open.remove(id(value))
            self._digests[id(value)] = value, hashlib.sha256(repr(parts).encode()).hexdigest()
        return self._digests[id(value)][1]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (list, tuple):
            return list(value)
        if isinstance(value, list | tuple | dict | MappingProxyType):
            items = [*value] if isinstance(value, list | tuple) else [*value.items()]
            factory = value.default_factory if isinstance(value, collections.defaultdict) else None
            return [type(value), getattr(value, "__dict__", None), factory, *items]
        if isinstance(value, MappingView):
            return [*value]  # type: ignore[misc]
        if isinstance(value, set | frozenset):
            return sorted(self._apart().digest(item) for item in value)
        if isinstance(value, CodeType):
            signature = value.co_argcount, value.co_kwonlyargcount, value.co_flags & ~inspect.CO_NESTED
            names = value.co_names, value.co_varnames, value.co_freevars
            return [value.co_code, value.co_consts, signature, names, getattr(value, "co_exceptiontable", b"")]
        if isinstance(value, FunctionType):
            return self._of_function(value)
        if isinstance(value, ModuleType):
            return [_own(vars(value))] if self._is_users(vars(value)) else [value.__name__]
        if value is os.environ:
            return []
        if isinstance(value, type):
            if self._is_users_class(value):
                return [value.__bases__, _own(vars(value))]
            return [value.__module__, value.__qualname__]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.partial | functools.cached_property):
            return [value.func, getattr(value, "args", ()), getattr(value, "keywords", {})]
        is_users = self._is_users_class(type(value)) or type(value).__name__.endswith("Namespace")
        if inspect.getattr_static(value, "__wrapped__", None) is None:
            # A lock or a connection in the user's object does not hide the settings beside it.
            if (pickled := self._pickled(value)) or not is_users:
                return [type(value), pickled]
        elif not is_users:
            return [value.__wrapped__]
        return [type(value), _own(getattr(value, "__dict__", {}))]

    def _apart(self) -> _Walk:
        """For a set's item, whose digest must not depend on which of the others came first."""
        walk = copy.copy(self)
        walk._digests = {}
        return walk

    def _of_function(self, function: FunctionType) -> list[Any]:
        cells = dict(zip(function.__code__.co_freevars, map(_content, function.__closure__ or ()), strict=True))
        if self._is_users(function.__globals__):
            named = [*self._read_by(function, cells), *_imported_by(function)]
            return [function.__code__, function.__defaults__, function.__kwdefaults__, _own(vars(function)), named]
        # A library's decorator holds the user's function and settings, and singledispatch has a registry of more.
        held = [cell for cell in cells.values() if isinstance(cell, (FunctionType, tuple, *_PLAIN))]
        attached = [vars(function).get(name) for name in ("__wrapped__", "registry")]
        return [function.__module__, function.__qualname__, held, attached]

    def _pickled(self, value: Any) -> bytes | None:
        """A hash of any other object, such as a frame. One that cannot be pickled, such as a connection, has none."""
        walk, hasher, torch = self, hashlib.sha256(), sys.modules.get("torch")

        class Pickler(pickle.Pickler):
            def persistent_id(self, part: Any) -> str | None:
                # A tensor's pickle holds the address of its memory.
                if torch and isinstance(part, torch.Tensor):
                    content = part.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
                    return f"{part.dtype} {part.shape} {hashlib.sha256(content).hexdigest()}"
                is_walked = isinstance(part, FunctionType | type | set | frozenset | ModuleType | MappingProxyType)
                return walk.digest(part) if is_walked else None

        try:
            Pickler(SimpleNamespace(write=hasher.update), protocol=5).dump(value)
        except Exception:  # noqa: BLE001
            return None
        return hasher.digest()

    def _read_by(self, function: FunctionType, cells: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """The outer values that it reads. Of `helpers.clean` or `arguments.limit`, only that part counts."""
        outer = _own(function.__globals__)
        for path in sorted({path for steps in _instructions(function.__code__) for path in _paths(steps)}):
            if path[0] in ("globals", "eval", "exec"):
                yield path, outer
            for scope in (cells, outer):
                if path[0] in scope:
                    yield path, self._followed(scope[path[0]], path[1:])

    def _followed(self, value: Any, attributes: tuple[str, ...]) -> Any:
        for name in attributes:
            is_module = isinstance(value, ModuleType)
            if isinstance(value, type) or (is_module and not self._is_users(vars(value))):
                break
            own = getattr(value, "__dict__", {})
            if name not in own or inspect.getattr_static(value, name, None) is not own[name]:
                break
            value = own[name]
        return value

    def _is_users(self, module: dict[str, Any]) -> bool:
        """Judges a module by its variables. A notebook's has no file, and neither has one that is built into Python."""
        is_home = module.get("__name__") in (self._home, "__main__")
        return is_home or _is_loose(module.get("__file__"), *module.get("__path__", ()))

    def _is_users_class(self, kind: type) -> bool:
        """A class that was sent to a worker whole has no module there."""
        module = sys.modules.get(kind.__module__)
        return self._is_users(vars(module)) if module else any(map(inspect.isfunction, vars(kind).values()))


def _own(variables: Any) -> dict[str, Any]:
    return {name: value for name, value in variables.items() if name not in _BOOKKEEPING}


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    """Those of the code, and of each function, class and comprehension in it."""
    yield [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _paths(steps: list[dis.Instruction]) -> Iterator[tuple[str, ...]]:
    """Each outer name that is read, with the attributes that follow it."""
    for index, step in enumerate(steps):
        if step.opname.startswith(_READS):
            after = map(steps.__getitem__, range(index + 1, len(steps)))
            attributes = itertools.takewhile(lambda step: step.opname in ("LOAD_ATTR", "LOAD_METHOD"), after)
            yield step.argval, *(attribute.argval for attribute in attributes)


def _imported_by(function: FunctionType) -> Iterator[Any]:
    """What it imports of the user's own. Other modules are not loaded, since that can take seconds."""
    for steps in _instructions(function.__code__):
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname != "IMPORT_NAME":
                continue
            try:
                if level.argval or _is_loose_package(step.argval.partition(".")[0]):
                    module = __import__(step.argval, function.__globals__, None, names.argval, level.argval)
                    yield [getattr(module, name, None) for name in names.argval] if names.argval else module
            except (ImportError, ValueError):
                continue


def _is_loose_package(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and _is_loose(spec.origin, *(spec.submodule_search_locations or ()))


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


@functools.cache
def _is_loose(*places: str | None) -> bool:
    """Whether a module that lies here is neither Python's, nor forebay's, nor installed."""
    libraries = [Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent]
    return any(
        {"site-packages", "dist-packages"}.isdisjoint(path.parts) and not any(map(path.is_relative_to, libraries))
        for path in (Path(place).resolve() for place in places if place and os.path.exists(place))
    )
