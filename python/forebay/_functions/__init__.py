"""The steps that call a user's function. They run in worker processes, beside the other stages of the job."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forebay import _arguments
from forebay._base import Base, Lineage
from forebay._column import Column
from forebay._functions.stage import Options, Stage

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from forebay._dataset import Dataset

Function = Callable[..., Any]

_FORMATS = ("default", "numpy", "pandas", "pyarrow", None)


class Functions(Base):
    def map(self, fn: Function, **options: Unpack[Options]) -> Dataset:
        """Replaces each row, a dict, with the dict that `fn` returns for it.

        Args:
            fn: A function, or a class that each worker builds once and then calls.
            fn_args, fn_kwargs: Passed to `fn` after the row.
            fn_constructor_args, fn_constructor_kwargs: Passed to a class when it is built.
            concurrency: The number of workers. By default one for each core, or for a class one in all.
            num_cpus, num_gpus: What each worker needs. Fewer workers run if there is not enough for all.
            schema: The columns of the result. By default they are those of the first rows.
        """
        return self._run(Stage.of("map", fn, options, "map"), "rows")

    def flat_map(self, fn: Function, **options: Unpack[Options]) -> Dataset:
        """Replaces each row with the rows that `fn` returns or yields for it. It takes the options of `map`."""
        return self._run(Stage.of("flat_map", fn, options, "flat_map"), {"batches": None})

    def map_batches(
        self,
        fn: Function,
        *,
        batch_size: int | str | None = None,
        batch_format: str | None = "default",
        **options: Unpack[Options],
    ) -> Dataset:
        """Replaces each batch of rows with the batch that `fn` returns, or those that it yields.

        It takes the options of `map`.

        Args:
            batch_size: The rows in each batch but the last. By default batches start small, and grow.
            batch_format: `"numpy"` (the default) for a dict of arrays, `"pandas"` or `"pyarrow"`. `fn` may return
                any of these, and may change the batch that it is given.
        """
        size: Any = None if batch_size in ("default", "auto") else batch_size
        rows = None if size is None else _arguments.whole("batch_size", size, 1)
        stage = Stage.of("map_batches", fn, options, "batches", batch_format=_checked(batch_format))
        return self._run(stage, {"batches": rows})

    def add_column(
        self, col: str, fn: Function, *, batch_format: str | None = "pandas", **options: Unpack[Options]
    ) -> Dataset:
        """Sets a column to what `fn` returns for each batch. It takes the options of `map`."""
        stage = Stage.of("add_column", fn, options, "column", name=col, batch_format=_checked(batch_format))
        return self._run(stage, {"batches": None}, {"column": col}, self._lineage.setting([col]))

    def apply(self, func: Function, axis: int | str = 0, args: tuple[Any, ...] = (), **kwargs: Any) -> Column:
        """The column of what `func(row, *args, **kwargs)` returns for each row, a Series. `axis` must be 1."""
        if axis not in (1, "columns"):
            raise ValueError("apply works on rows, with axis=1. For a column, use an expression or add_column.")
        options = _split_options(args, kwargs)
        stage = Stage.of("apply", func, options, "apply")
        return Column.computed(self, lambda rows, name: rows._run(stage, "rows", {"column": name}))

    def map_partitions(self, func: Function, *args: Any, **kwargs: Any) -> Dataset:
        """Replaces each partition, a DataFrame, with what `func(partition, *args, **kwargs)` returns.

        A Series gives one column, which `ds[name] = ...` can set, and a single value gives one row. Among `kwargs`,
        `concurrency`, `num_cpus`, `num_gpus` and `schema` are options, as for `map`.
        """
        return self._run(Stage.of("map_partitions", func, _split_options(args, kwargs), "partition"), "partitions")

    def _as_column(self) -> Column:
        """The result of `map_partitions`, as a column of the dataset that it was called on."""
        from forebay._dataset import Dataset

        if self._plan.call != "map" or self._plan.arguments != {"over": "partitions", "gives": "rows"}:
            raise TypeError("a dataset cannot be a column of another. Take one of its columns, or join the two.")
        stage, origin = self._plan.payload, Dataset(self._plan.inputs[0])
        column = stage.recipe._replace(wrapper="column", settings={"name": "value", "batch_format": "pandas"})
        stage = dataclasses.replace(stage, recipe=column)
        return Column.computed(origin, lambda rows, name: rows._run(stage, "partitions", {"column": name}))

    def _filter_by_function(self, fn: Function, **options: Unpack[Options]) -> Dataset:
        return self._run(Stage.of("filter", fn, options, "filter"), "rows", "mask", self._lineage.narrowed())

    def _map_groups(
        self, keys: list[str], fn: Function, *, batch_format: str | None = "default", **options: Unpack[Options]
    ) -> Dataset:
        stage = Stage.of("map_groups", fn, options, "batches", batch_format=_checked(batch_format))
        return self._run(stage, {"groups": keys})

    def _run(self, stage: Stage, over: Any, gives: Any = "rows", lineage: Lineage | None = None) -> Dataset:
        return self._then("map", {"over": over, "gives": gives}, payload=stage, lineage=lineage)


def _checked(batch_format: str | None) -> str | None:
    if batch_format not in _FORMATS:
        raise ValueError(f"batch_format is 'numpy', 'pandas' or 'pyarrow', not {batch_format!r}")
    return batch_format


def _split_options(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Options:
    """pandas and Dask hand every other keyword to the function. Dask's `meta` is not needed."""
    kwargs.pop("meta", None)
    options: Any = {
        name: kwargs.pop(name) for name in ("concurrency", "num_cpus", "num_gpus", "schema") if name in kwargs
    }
    return options | {"fn_args": args, "fn_kwargs": kwargs}
