"""Answers the two requests that the engine makes of Python steps (`src/pipeline/python.rs`).

`{"describe": [name]}` asks for each function's hash, outputs and arguments. `{"call": {...}}` has one function write
its outputs to the given paths, and asks how many rows failed in its jobs.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from forebay import _session
from forebay._dataset import Dataset
from forebay._errors import InvalidError
from forebay._plan import Plan
from forebay._read import from_arrow
from forebay._run import Run

OUTPUTS = "_forebay_outputs"
_FOR_STEPS = "_forebay_steps"

Find = Callable[[str], Callable[..., Any]]
Attempt = Callable[[Callable[[], Any]], dict[str, Any]]


def answer(request: dict[str, Any], find: Find, attempt: Attempt = lambda work: {"value": work()}) -> Any:
    """`attempt` may turn an exception into `{"error": message}`."""
    if "describe" in request:
        return [attempt(functools.partial(_describe, find, name)) for name in request["describe"]]
    return attempt(lambda: _call(find, **request["call"]))


class Files:
    """Finds the function of `FILE.py:NAME`. Each file is run once, as it is now, so one of these serves one run."""

    def __init__(self) -> None:
        self._module = functools.cache(_run_file)

    def __call__(self, reference: str) -> Callable[..., Any]:
        file, colon, name = reference.rpartition(":")
        if not (colon and file.endswith(".py")):
            raise InvalidError('name a file and a function in it, as in python = "steps.py:clean"')
        if not Path(file).is_file():
            raise InvalidError(f"there is no file {file}")
        function = getattr(self._module(Path(file).resolve()), name, None)
        if not callable(function):
            raise InvalidError(f"{file} has no function {name}")
        return function


def _run_file(file: Path) -> ModuleType:
    """Runs the file as Python would, with its neighbours importable, but not as `__main__`."""
    sys.path[:] = dict.fromkeys([str(file.parent), *sys.path])
    name = file.stem
    while name in sys.modules and not hasattr(sys.modules[name], _FOR_STEPS):
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    vars(module).update({"__file__": str(file), _FOR_STEPS: True})
    if name != file.stem or not name.isidentifier():
        import cloudpickle

        # A function's workers could not import it by this name.
        cloudpickle.register_pickle_by_value(module)
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))  # noqa: S102
    return module


def _describe(find: Find, name: str) -> dict[str, Any]:
    from forebay._fingerprint import fingerprint

    function = find(name)
    arguments = inspect.signature(function).parameters.values()
    named = [it for it in arguments if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY)]
    return {
        "name": name,
        "code": fingerprint(function),
        "outputs": getattr(function, OUTPUTS, []),
        "required": [it.name for it in named if it.default is it.empty],
        "accepted": None if any(it.kind is it.VAR_KEYWORD for it in arguments) else [it.name for it in named],
    }


def _call(
    find: Find,
    name: str,
    inputs: dict[str, Any],
    params: dict[str, Any],
    outputs: list[tuple[str, str]],
    settings: dict[str, Any],
) -> int:
    function, before, failed_before = find(name), dict(_session.settings), Run.failed_rows
    # An input that has no rows, such as a fitted model, comes as its address.
    rows = {key: Dataset(Plan("read", source)) for key, source in inputs.items() if not isinstance(source, str)}
    _session.settings.update({key: value for key, value in settings.items() if value is not None})
    try:
        names = getattr(function, OUTPUTS, None) or [output for output, _ in outputs]
        results = _in_order(function(**(inputs | rows), **params), names)
        datasets = [_as_dataset(result, output) for result, output in zip(results, names, strict=True)]
        for dataset, (_, path) in zip(datasets, outputs, strict=True):
            dataset.write_parquet(path)
        return Run.failed_rows - failed_before
    finally:
        _session.settings.clear()
        _session.settings.update(before)


def _in_order(returned: Any, names: list[str]) -> list[Any]:
    if isinstance(returned, Mapping):
        if set(returned) != set(names):
            raise InvalidError(f"the function returned {list(returned)}, but its outputs are {names}")
        return [returned[name] for name in names]
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(results) != len(names):
        raise InvalidError(f"the function's outputs are {names}, but it returned {len(results)}")
    return results


def _as_dataset(result: Any, output: str) -> Dataset:
    if isinstance(result, Dataset):
        return result
    # pandas' frames and series both have an `iloc`.
    if result.ndim == 2 if hasattr(result, "iloc") else hasattr(result, "__arrow_c_stream__"):
        return from_arrow(result)
    raise InvalidError(
        f"the output {output} must be a Dataset, a DataFrame or an Arrow table, not {type(result).__name__}"
    )
