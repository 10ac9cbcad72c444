"""A user's function with its settings, as a plan holds it."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypedDict

from forebay import _session

if TYPE_CHECKING:
    import pyarrow as pa


class Options(TypedDict, total=False):
    """What every method that takes a function also takes."""

    fn_args: Iterable[Any] | None
    fn_kwargs: Mapping[str, Any] | None
    fn_constructor_args: Iterable[Any] | None
    fn_constructor_kwargs: Mapping[str, Any] | None
    concurrency: int | tuple[int, ...] | None
    compute: Any
    num_cpus: float | None
    num_gpus: float | None
    schema: pa.Schema | Mapping[str, Any] | None


class Workers(Protocol):
    """The engine calls these from `concurrency` threads at once, and closes them however the job ends."""

    concurrency: int

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch: ...

    def close(self) -> None: ...


class Recipe(NamedTuple):
    """What a worker needs. `calls.build` opens it."""

    function: bytes
    """The function and its arguments, pickled as they were when the stage was made."""
    wrapper: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Stage:
    name: str
    recipe: Recipe
    is_class: bool
    concurrency: int | None
    num_cpus: float | None
    num_gpus: float | None
    schema: pa.Schema | None

    @classmethod
    def of(cls, method: str, fn: Callable[..., Any], options: Options, wrapper: str, **settings: Any) -> Stage:
        import pyarrow as pa

        from forebay._functions import pickling

        for unknown in options.keys() - Options.__annotations__.keys():
            raise TypeError(f"{method}() got an unexpected keyword argument {unknown!r}")
        if not callable(fn):
            raise TypeError(f"{method} takes a function or a class, not {type(fn).__name__}")
        name = f"{method}({getattr(fn, '__name__', type(fn).__name__)})"
        arguments = tuple(options.get("fn_args") or ()), dict(options.get("fn_kwargs") or {})
        constructor = tuple(options.get("fn_constructor_args") or ()), dict(options.get("fn_constructor_kwargs") or {})
        is_class = inspect.isclass(fn)
        if any(constructor) and not is_class:
            raise TypeError(f"{name}: the constructor's arguments need a class. Give a function fn_args.")
        try:
            recipe = Recipe(pickling.dumps((fn, arguments, constructor)), wrapper, settings)
        except Exception as error:
            advice = "Make connections, locks and open files in the __init__ of a class, and pass the class."
            raise TypeError(f"{name} cannot be sent to a worker: {error}. {advice}") from error

        # Ray's forms: a range of sizes for a pool that grows, or a strategy object that holds them.
        compute = options.get("compute")
        concurrency = options.get("concurrency", getattr(compute, "max_size", getattr(compute, "size", None)))
        concurrency = max(concurrency) if isinstance(concurrency, tuple) else concurrency
        if concurrency is not None and not concurrency >= 1:
            raise ValueError(f"{name}: concurrency must be at least 1")
        cpus, gpus, schema = options.get("num_cpus"), options.get("num_gpus"), options.get("schema")
        if not ((cpus or 0) >= 0 and (gpus or 0) >= 0):
            raise ValueError(f"{name}: num_cpus and num_gpus cannot be negative")
        most = None if concurrency in (None, math.inf) else int(concurrency or 1)
        return cls(name, recipe, is_class, most, cpus, gpus, None if schema is None else pa.schema(schema))

    def workers(self, cpus: float, gpus: float) -> int:
        """How many workers to run, given these resources. There is always one."""
        if self.num_gpus and self.num_gpus > gpus:
            found = f"a worker can have only {gpus:g}" if gpus else "there is no GPU"
            raise ValueError(f"{self.name} asks for num_gpus={self.num_gpus:g}, but {found}")
        limits = [have / each + 1e-9 for have, each in ((cpus, self.num_cpus), (gpus, self.num_gpus)) if each]
        if self.concurrency:
            limits.append(self.concurrency)
        elif not self.num_gpus:
            # A class often holds a model, and a copy for each core may not fit in memory.
            limits.append(1 if self.is_class else cpus)
        return max(1, int(min(limits)))

    def fingerprint(self) -> str:
        """A shard asks for this. A worker takes it, since only there is the function as it will be when it runs."""
        import pyarrow as pa

        from forebay._functions import calls
        from forebay._functions.processes import Processes

        stage = Stage.of(self.name, calls.hash_recipe, {"fn_args": [self.recipe], "concurrency": 1}, "flat_map")
        with contextlib.closing(Processes(stage, cores=1)) as worker:
            return f"{worker(pa.record_batch({'row': [0]}))['hash'][0]} {self.schema}"

    def start(self, cores: int) -> Workers:
        """The engine calls this when a job reaches the stage."""
        from forebay._functions.processes import Processes

        return _session.cluster.start_function(self) if _session.cluster else Processes(self, cores)
