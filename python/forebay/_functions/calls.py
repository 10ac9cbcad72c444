"""What runs in a worker: a user's function, wrapped to take and give Arrow."""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from forebay import _columns, _formats
from forebay._fingerprint import fingerprint
from forebay._functions.stage import Recipe
from forebay._images import LazyDict

Call = Callable[[pa.RecordBatch], pa.RecordBatch]

_DICTS = (dict, LazyDict)


def build(recipe: Recipe) -> Call:
    """Unpickles a stage's function. A class is built here, once."""
    function, (args, kwargs), constructor = pickle.loads(recipe.function)
    if inspect.isclass(function):
        function = function(*constructor[0], **constructor[1])
    wrap = _WRAPPERS[recipe.wrapper]
    bound = (lambda value: function(value, *args, **kwargs)) if args or kwargs else function

    def call(batch: pa.RecordBatch) -> pa.RecordBatch:
        table = wrap(bound, batch, **recipe.settings)
        return pa.record_batch([_columns.whole(column) for column in table.columns], schema=table.schema)

    return call


def hash_recipe(_: Any, recipe: Recipe) -> list[dict[str, str]]:
    return [{"hash": fingerprint(*pickle.loads(recipe.function), recipe.wrapper, recipe.settings)}]


def _map(function: Callable[[Any], Any], batch: pa.RecordBatch) -> pa.Table:
    given = _formats.Rows(batch)
    return given.to_table([row if (made := function(row)) is row else _kept(made) for row in given.rows])


def _flat_map(function: Callable[[Any], Any], batch: pa.RecordBatch) -> pa.Table:
    given = _formats.Rows(batch)
    return given.to_table([_kept(made) for row in given.rows for made in function(row)])


def _kept(row: Any) -> Any:
    """A function may change one dict and give it again."""
    return row.copy() if isinstance(row, _DICTS) else row


def _filter(function: Callable[[Any], Any], batch: pa.RecordBatch) -> pa.Table:
    return pa.table({"keep": pa.array([bool(function(row)) for row in _formats.to_rows(batch)], pa.bool_())})


def _batches(function: Callable[[Any], Any], batch: pa.RecordBatch, batch_format: str) -> pa.Table:
    result = function(_formats.to_batch(batch, batch_format))
    if not isinstance(result, Iterator):
        return _formats.to_table(result, batch)
    tables = [_copied(_formats.to_table(part, batch)) for part in result]
    return pa.concat_tables(tables, promote_options="permissive") if tables else pa.table({})


def _copied(table: pa.Table) -> pa.Table:
    """Arrow shares the memory of NumPy's arrays, which a generator may fill again."""
    return pa.table([pa.concat_arrays([_columns.whole(column)]) for column in table.columns], schema=table.schema)


def _column(function: Callable[[Any], Any], batch: pa.RecordBatch, name: str, batch_format: str) -> pa.Table:
    given = _formats.to_batch(batch, batch_format)
    values = function(given)
    if batch_format == "pandas":
        # As in `frame[name] = values`: a Series is matched by its index, and one value fills the column.
        column = given[[]].copy()
        column[name] = values
        values = column[name]
    return _formats.to_table({name: values}, batch)


def _apply(function: Callable[[Any], Any], batch: pa.RecordBatch) -> pa.Table:
    """A row is a Series of objects, so that its whole numbers do not turn into floats beside a column of floats."""
    import pandas as pd

    frame = _formats.to_pandas(batch)
    if frame.empty:
        return pa.table({"value": pa.nulls(0)})
    values = frame.astype(object).apply(function, axis=1, result_type="reduce")
    if any(isinstance(value, pd.Series) for value in values):
        raise TypeError("apply takes a function that gives one value for a row. For several columns, use map.")
    return _formats.to_table({"value": values})


def _values(function: Callable[[Any], Any], batch: pa.RecordBatch, name: str) -> pa.Table:
    return _formats.to_table({"value": [function(row[name]) for row in _formats.to_rows(batch.select([name]))]})


def _partition(function: Callable[[Any], Any], batch: pa.RecordBatch) -> pa.Table:
    import pandas as pd

    result = function(_formats.to_pandas(batch))
    if isinstance(result, pd.Series):
        result = result.to_frame("value" if result.name is None else result.name)
    elif not isinstance(result, pd.DataFrame | Mapping | _formats.Table):
        result = {"value": [result] if pd.api.types.is_scalar(result) else result}
    return _formats.to_table(result, batch)


_WRAPPERS: dict[str, Callable[..., pa.Table]] = {
    "map": _map,
    "flat_map": _flat_map,
    "filter": _filter,
    "batches": _batches,
    "column": _column,
    "apply": _apply,
    "values": _values,
    "partition": _partition,
}
