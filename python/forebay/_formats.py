"""A table, from Arrow to rows, NumPy arrays or a DataFrame, and back.

On the way back, `like` is the table that a function was given. Columns that only passed through keep their types.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from forebay import _columns, _images
from forebay._images import IMAGE, LazyDict

if TYPE_CHECKING:
    import pandas as pd

Table: TypeAlias = pa.Table | pa.RecordBatch


def to_batch(table: Table, batch_format: str | None) -> Any:
    if batch_format in ("default", "numpy"):
        arrays = {name: _columns.to_array(column) for name, column in _named(table).items()}
        return LazyDict.of(arrays) if IMAGE in table.schema.types else arrays
    if batch_format == "pandas":
        return to_pandas(table)
    if batch_format in ("pyarrow", None):
        return pa.table(table)
    raise ValueError(f"batch_format is 'numpy', 'pandas' or 'pyarrow', not {batch_format!r}")


def to_pandas(table: Table) -> pd.DataFrame:
    import pandas as pd

    from forebay._image_series import ImageArray

    special = {}
    for index, column in enumerate(table.columns):
        if column.type == IMAGE:
            special[index] = ImageArray(_images.from_arrow(column))
        elif pa.types.is_nested(column.type):
            if _columns.would_round(column):
                special[index] = _columns.to_objects(column)
        elif _columns.would_round(column):
            special[index] = pd.array(column.to_pylist(), "UInt64" if column.type == pa.uint64() else "Int64")
    plain = table.select([index for index in range(table.num_columns) if index not in special])
    for index, column in enumerate(plain.columns):
        if (converted := _columns.without_views(column)) is not column:
            plain = plain.set_column(index, plain.column_names[index], converted)
    frame = plain.to_pandas(ignore_metadata=True, use_threads=table.nbytes > 16 << 20)
    for index, values in special.items():
        frame.insert(index, table.column_names[index], values)
    return frame


def to_rows(table: Table) -> list[Any]:
    return Rows(table).rows


class Rows:
    """The rows of a table as dicts, and the way back for the rows that a function makes of them."""

    def __init__(self, table: Table) -> None:
        self._columns = _named(table)
        self._cells = {name: _columns.to_cells(column) for name, column in self._columns.items()}
        names = tuple(self._cells)
        self.rows: list[Any] = [dict(zip(names, row)) for row in zip(*self._cells.values())]  # noqa: B905
        if IMAGE in table.schema.types:
            self.rows = [LazyDict.of(row) for row in self.rows]

    def to_table(self, rows: list[Any]) -> pa.Table:
        def convert(cells: list[Any], name: str) -> pa.Array:
            like = self._columns.get(name)
            if like is not None and _columns.is_unchanged(cells, self._cells[name], like):
                return like
            return _columns.from_cells(cells, like)

        return _table(_cells_of(rows), convert)


def to_table(value: Any, like: Table | None = None) -> pa.Table:
    """Takes a DataFrame, a dict of columns, a list of rows, or anything that exports Arrow."""
    given = {} if like is None else _named(like)
    if isinstance(value, list):
        return _table(_cells_of(value), lambda cells, name: _columns.from_cells(cells, given.get(name)))
    columns: Iterable[tuple[Any, Any]]
    if isinstance(value, Mapping):
        columns = _entries(value).items()
    elif hasattr(value, "iloc") and value.ndim == 2:
        columns = _with_index(value)
    elif isinstance(value, Table) or hasattr(value, "__arrow_c_stream__") and not hasattr(value, "iloc"):
        return pa.table(value)
    else:
        kind = type(value).__name__
        raise TypeError(f"expected a dict of columns, a pandas DataFrame or a pyarrow Table, but got {kind}")
    return _table(columns, lambda values, name: _columns.from_array(values, given.get(name)))


def _named(table: Table) -> dict[str, pa.Array]:
    return dict(zip(table.column_names, map(_columns.whole, table.columns), strict=True))


def _entries(mapping: Mapping[str, Any]) -> Mapping[str, Any]:
    return mapping.data if isinstance(mapping, LazyDict) else mapping


def _with_index(frame: pd.DataFrame) -> list[tuple[Any, Any]]:
    """The levels of the index, then the columns. Unnamed whole numbers are the rows' positions, and are left out."""
    index, columns = frame.index, list(frame.items())
    levels: dict[Any, Any] = {}
    for number, name in enumerate(index.names):
        level = index.get_level_values(number)
        if name is None and (level.dtype.kind in "iu" or level.empty):
            continue
        values = level.to_series().reset_index(drop=True)
        if name is None:
            name = "index" if index.nlevels == 1 else f"level_{number}"
        elif any(name == other and values.equals(column.reset_index(drop=True)) for other, column in columns):
            continue
        while name in levels or name in frame.columns:
            name = f"{name}_index"
        levels[name] = values
    return [*levels.items(), *columns]


def _cells_of(rows: list[Any]) -> Iterable[tuple[str, list[Any]]]:
    """A row that lacks a column has a null there."""
    kinds = set(map(type, rows))
    for kind in kinds:
        if not issubclass(kind, Mapping):
            raise TypeError(f"a row is a dict, but got {kind.__name__}. Does the function return its row?")
    if LazyDict in kinds:
        rows = [_entries(row) for row in rows]
    names: dict[str, Any] = {}
    for row in rows:
        names.update(row)
    return ((name, [row.get(name) for row in rows]) for name in names)


def _table(columns: Iterable[tuple[Any, Any]], convert: Callable[[Any, str], pa.Array]) -> pa.Table:
    names, arrays = [], []
    for name, values in columns:
        names.append(str(name))
        try:
            arrays.append(convert(values, name))
        except (pa.ArrowException, OverflowError, TypeError) as error:
            raise TypeError(f"the column {name!r} cannot be stored in a table: {error}") from None
    if len(set(map(len, arrays))) > 1:
        lengths = ", ".join(f"{name} has {len(array)}" for name, array in zip(names, arrays, strict=True))
        raise ValueError(f"the columns differ in their number of rows: {lengths}")
    return pa.table(arrays, names)
