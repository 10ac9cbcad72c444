"""Steps, projects and artifacts. The engine checks, orders, skips and publishes, exactly as for `forebay run`."""

from __future__ import annotations

import contextlib
import json
import os
import queue
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, overload

from forebay import _arguments, _stats
from forebay._arguments import Names
from forebay._dataset import Dataset
from forebay._pipelines import calls
from forebay._read import read_parquet
from forebay._run import Run

if TYPE_CHECKING:
    import pandas as pd

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def step(function: Function, /) -> Function: ...
@overload
def step(*, outputs: Names | None = None) -> Callable[[Function], Function]: ...
def step(function: Any = None, /, *, outputs: Names | None = None) -> Any:
    """Marks a function as a step, and names its outputs. With no names, it has one that is named after the step.

    It is called with a `Dataset` for each input and with its parameters, all by name. It returns a dataset, a pandas
    frame or an Arrow table; for several outputs, a tuple of them or a dict by name.
    """

    def mark(function: Function) -> Function:
        if not callable(function):
            raise TypeError('name the outputs, as in @fb.step(outputs=["sensors"])')
        setattr(function, calls.OUTPUTS, _arguments.names(outputs))
        return function

    return mark if function is None else mark(function)


@dataclass(frozen=True)
class Artifact:
    """One version of an output, and how it was made. `forebay store show` prints the same."""

    address: str
    """With its version. Whatever takes a path takes this."""
    path: str = field(repr=False)
    """Its Parquet file, model folder or page."""
    rows: int | None
    failed_rows: int = field(repr=False)
    columns: dict[str, str] = field(repr=False)
    inputs: list[str] = field(repr=False)
    step: str | None
    params: dict[str, Any] = field(repr=False)
    started: datetime = field(repr=False)
    seconds: float = field(repr=False)

    @classmethod
    def _from_engine(cls, record: dict[str, Any]) -> Artifact:
        started = datetime.fromisoformat(record["started"].replace("Z", "+00:00"))
        return _stats.record(cls, record | {"columns": dict(record["columns"]), "started": started})

    @property
    def name(self) -> str:
        return self.address.rpartition("/")[2].partition("@")[0]

    @property
    def version(self) -> int:
        return int(self.address.rpartition("@")[2])

    def to_dataset(self) -> Dataset:
        return read_parquet(self.address)

    def to_pandas(self) -> pd.DataFrame:
        return self.to_dataset().to_pandas()


def artifact(name: str) -> Artifact:
    """The artifact with this address, or `PROJECT/NAME`, or `NAME`. Without `@VERSION` it is the latest."""
    return Artifact._from_engine(Run(None, "artifact", name).result())


class Project:
    """Steps that are run together, and their artifacts: `store://datasets/NAME/…`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._steps: dict[str, dict[str, Any]] = {}
        self._functions: dict[str, Callable[..., Any]] = {}

    def __repr__(self) -> str:
        return f"Project({self.name!r}, steps={list(self._steps)})"

    def add(self, step: Callable[..., Any] | str, /, *, name: str | None = None, **keys: Any) -> None:
        """Registers a function, or names a step of another kind. It replaces any step of the same name.

        `keys` are those of a step in a pipeline's file, such as `inputs`, `params`, `sql` and `classify`.

        >>> project.add(sensors, inputs={"readings": "traffic.csv"})
        >>> project.add("busy", sql="FROM sensors WHERE cars > $least", params={"least": 100})
        """
        if isinstance(step, str):
            self._functions.pop(step, None)
            self._steps[step] = keys
        else:
            name = name or getattr(step, "__name__", type(step).__name__)
            self._functions[name], self._steps[name] = step, keys | {"python": name}

    def run(self, steps: Names | None = None, /, *, force: bool = False, **keys: Any) -> dict[str, Artifact]:
        """Runs whichever of these steps, or of all, and of those that they read are not up to date.

        `force` runs the named steps in any case. `keys`, such as `inputs` and `params`, are added to theirs for this
        run. The result has each output by its name. An exception in a function is raised here, and its step publishes
        nothing.
        """
        named = _arguments.names(steps)
        if keys and not named:
            raise TypeError(f'name the step that takes {", ".join(keys)}, as in run("sensors", inputs=...)')
        chosen = {name: _merged(own, keys) if name in named else own for name, own in self._steps.items()}
        files = calls.Files()

        def find(name: str) -> Callable[..., Any]:
            return self._functions[name] if name in self._functions else files(name)

        answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        run = Run(None, "pipeline", ((self.name, _plain(chosen), {"steps": named, "force": force}), answers))
        with contextlib.closing(run.results()) as messages:
            try:
                for message in messages:
                    if "outcomes" not in message:
                        answers.put(json.dumps(calls.answer(message, find)))
            finally:
                answers.put(None)
        made = [Artifact._from_engine(record) for outcome in message["outcomes"] for record in outcome["artifacts"]]
        return {artifact.name: artifact for artifact in made}

    def artifact(self, name: str) -> Artifact:
        """The latest version of an output, or `NAME@VERSION`."""
        return artifact(f"{self.name}/{name}")

    def artifacts(self) -> list[Artifact]:
        """The latest version of each output."""
        return [Artifact._from_engine(record) for record in Run(None, "artifacts", self.name).result()]


def _merged(own: dict[str, Any], added: dict[str, Any]) -> dict[str, Any]:
    both = {key: own[key] | value for key, value in added.items() if isinstance(own.get(key), dict)}
    return own | added | both


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, Dataset) or hasattr(value, "__arrow_c_stream__"):
        raise TypeError('a step reads paths and artifacts. Save these rows first: write_parquet("store://datasets/…")')
    if isinstance(value, Artifact):
        return value.address
    return _arguments.path(value) if isinstance(value, os.PathLike) else value
