"""One column, from Arrow to Python's values or a NumPy array, and back.

Arrays in cells are stored as nested large lists, and an array with a row for each row as fixed-size lists. Both come
back as arrays. On the way back, `like` is the input's column of the same name, whose type is kept where it fits.
"""

from __future__ import annotations

import contextlib
import datetime
import operator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from forebay import _images

if TYPE_CHECKING:
    from numpy.typing import NDArray

_EXACT_IN_A_FLOAT = 2**53


def to_cells(column: pa.Array) -> list[Any]:
    if column.type == _images.IMAGE:
        return _images.from_arrow(column)
    if _holds_numbers(column.type) and not types.is_list(column.type):
        return list(to_array(column))
    return column.to_pylist()


def to_array(column: pa.Array) -> Any:
    """An array that may be written to. Missing numbers are NaN, and lists of one shape are stacked."""
    if column.type == _images.IMAGE:
        return _images.from_arrow(column)
    column = without_views(column)
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if _holds_numbers(column.type):
        stacked = _stack(column)
        if stacked is not None:
            return stacked
        cells = (_stack(column.slice(row, 1)) for row in range(len(column)))
        cells = (column[row].as_py() if cell is None else cell[0] for row, cell in enumerate(cells))
        return np.fromiter(cells, object, len(column))
    # NumPy's times have no zone.
    if would_round(column) or getattr(column.type, "tz", None):
        return to_objects(column)
    array = column.to_numpy(zero_copy_only=False)
    return array if array.flags.writeable else array.copy()


def to_objects(column: pa.Array) -> NDArray[Any]:
    return np.fromiter(column.to_pylist(), object, len(column))


def without_views(column: pa.Array) -> pa.Array:
    """Polars keeps text as views, which pyarrow cannot convert inside a list or a dictionary."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, plain(kind.value_type), kind.ordered)
        if types.is_struct(kind):
            return pa.struct([field.with_type(plain(field.type)) for field in kind])
        if _is_list(kind) and (item := plain(kind.value_type)) != kind.value_type:
            return pa.large_list(item)
        return {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}.get(kind.id, kind)

    kind = plain(column.type)
    return column if kind == column.type else column.cast(kind)


def would_round(column: pa.Array) -> bool:
    """Whether the column has whole numbers that floats, which can show its nulls, cannot hold."""
    if types.is_struct(column.type) or (_is_list(column.type) and _may_hold_integers(column.type.value_type)):
        return any(map(would_round, [pc.list_flatten(column)] if _is_list(column.type) else column.flatten()))
    if not (types.is_integer(column.type) and 0 < column.null_count < len(column)):
        return False
    return any(abs(bound) > _EXACT_IN_A_FLOAT for bound in pc.min_max(column).as_py().values())


def from_cells(cells: list[Any], like: pa.Array | None = None, *, nan_is_null: bool = False) -> pa.Array:
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, _images.Encoded) or _is_array(first):
        cells = [cell if cell is None or isinstance(cell, _images.Encoded) else np.asarray(cell) for cell in cells]
        if all(cell is None or _images.is_photo(cell) for cell in cells):
            return _images.to_arrow(cells)
        column = _from_arrays([cell.decode() if isinstance(cell, _images.Encoded) else cell for cell in cells])
        return _as(column, like)
    if isinstance(first, datetime.date):
        cells = _of_one_kind(cells)
    try:
        return _as(_with_nanoseconds(pa.array(cells, from_pandas=nan_is_null), cells, like), like)
    except (pa.ArrowException, OverflowError):
        # Python's values do not tell a map or an unsigned number.
        if like is None or not (types.is_map(like.type) or types.is_uint64(like.type)):
            raise
        return pa.array(cells, like.type)


def _of_one_kind(cells: list[Any]) -> list[Any]:
    """Arrow goes by the first date or time, and would drop the later ones' times of day or zones."""
    # pandas' missing time is a datetime that does not equal itself.
    times = [cell for cell in cells if isinstance(cell, datetime.datetime) and cell == cell]  # noqa: PLR0124
    if times and datetime.date in set(map(type, cells)):
        midnight = datetime.time()
        return _of_one_kind([datetime.datetime.combine(c, midnight) if type(c) is datetime.date else c for c in cells])
    if len({time.tzinfo is None for time in times}) > 1:
        raise TypeError("some of its times have a zone and others have none")
    return cells


def is_unchanged(cells: list[Any], given: list[Any], column: pa.Array) -> bool:
    """Whether `cells` are the very values that `to_cells(column)` gave as `given`."""
    if len(cells) != len(given) or not all(map(operator.is_, cells, given)):
        return False
    if not types.is_nested(column.type) or column.type == _images.IMAGE:
        return True
    # Lists, dicts and arrays can be changed in place.
    is_equal = operator.eq if types.is_list(column.type) or not _holds_numbers(column.type) else np.array_equal
    return all(map(is_equal, cells, to_cells(column)))


def from_array(values: Any, like: pa.Array | None = None) -> pa.Array:
    """Takes a list, a Series, a tensor, or a NumPy or Arrow array. NaN is a missing value, except in Arrow."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return whole(values)
    if isinstance(values, list | tuple | range):
        return from_cells(list(values), like, nan_is_null=True)
    if not _is_array(values):
        raise TypeError(f"a column is a list or an array with a value for each row, not {values!r:.80}")
    if not hasattr(values, "iloc"):
        values = np.asarray(values)
    if values.dtype == object or (values.ndim == 4 and len(values) and _images.is_photo(values[0])):
        return from_cells(list(values), like, nan_is_null=True)
    if values.ndim > 1:
        column = pa.array(np.ravel(values))
        for size in reversed(values.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, size)
        return _as(column, like)
    return _as(whole(pa.array(values, from_pandas=True)), like)


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _is_array(value: Any) -> bool:
    """True of tensors and Pillow's pictures too."""
    has_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    return has_array and getattr(value, "ndim", 1) > 0


def _is_list(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def _may_hold_integers(kind: pa.DataType) -> bool:
    return types.is_integer(kind) or types.is_nested(kind)


def _is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def _holds_numbers(kind: pa.DataType) -> bool:
    if not _is_list(kind):
        return False
    item = kind.value_type
    return types.is_integer(item) or types.is_floating(item) or types.is_boolean(item) or _holds_numbers(item)


def _stack(column: pa.Array) -> NDArray[Any] | None:
    """The cells as one array, if they all have one shape and nothing in them is missing."""
    shape = [len(column)]
    while _is_list(column.type):
        lengths = pc.unique(pc.list_value_length(column)).to_pylist() or [0]
        if len(lengths) > 1 or column.null_count:
            return None
        shape += lengths
        column = column.flatten()
    return None if column.null_count else np.array(column).reshape(shape)


def _from_arrays(cells: list[Any]) -> pa.Array:
    arrays = [cell for cell in cells if cell is not None]
    if any(array.ndim != arrays[0].ndim or array.dtype == object for array in arrays):
        return pa.array([None if cell is None else cell.tolist() for cell in cells])
    column = pa.array(np.concatenate([array.ravel() for array in arrays]))
    shapes = np.array([array.shape for array in arrays])
    for axis in reversed(range(shapes.shape[1])):
        lengths = np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1))
        column = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), column)
    if len(arrays) == len(cells):
        return column
    missing = np.array([cell is None for cell in cells])
    return column.take(pa.array((~missing).cumsum() - 1, mask=missing))


def _with_nanoseconds(column: pa.Array, cells: list[Any], like: pa.Array | None) -> pa.Array:
    """pyarrow takes pandas' times for Python's, which end at microseconds."""
    if types.is_timestamp(column.type):
        fine, part = pa.timestamp("ns", column.type.tz), "nanosecond"
    elif types.is_duration(column.type):
        fine, part = pa.duration("ns"), "nanoseconds"
    else:
        return column
    if (like is not None and like.type == fine) or any(getattr(cell, part, 0) > 0 for cell in cells):
        # It fails outside the years 1677 to 2262.
        with contextlib.suppress(pa.ArrowException, OverflowError):
            return pa.array(cells, fine, from_pandas=True)
    return column


def _as(column: pa.Array, like: pa.Array | None) -> pa.Array:
    """Undoes the changes of type that come only from passing through Python."""
    if types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if _is_text(kind):
        return column if column.nbytes >= 2**31 else column.cast(pa.string())
    if like is None:
        return column
    was_given_as_floats = types.is_integer(like.type) and like.null_count and types.is_float64(kind)
    is_same_list = _is_list(kind) and _is_list(like.type) and kind.value_type == like.type.value_type
    if was_given_as_floats or is_same_list:
        # It fails if the function made fractions, or lists of another length.
        with contextlib.suppress(pa.ArrowException):
            return column.cast(like.type)
    return column
