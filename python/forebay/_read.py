"""Where datasets come from: files, object stores, Iceberg, memory and SQL. No reader reads until its dataset is run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from forebay import _arguments, _hints, _iceberg
from forebay._arguments import Names, Path, Paths
from forebay._dataset import Dataset
from forebay._plan import Plan

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import Unpack

Shuffle = Literal["files"] | None
_COLUMN_TYPES = {
    "text": ("text", "str", "object", "category", "large_string", "utf8"),
    "int": ("int", "uint"),
    "float": ("float", "double"),
    "bool": ("bool",),
    "timestamp": ("datetime", "timestamp"),
    "date": ("date",),
}


class TableOptions(TypedDict, total=False):
    """What every reader of table files takes."""

    columns: Names
    """Reads only these columns."""
    dtype: Any
    """`{name: type}`, where a type is `str`, `int`, `float`, `bool`, `"date"` or `"timestamp"`."""
    parse_dates: Names | bool
    """Columns that must be timestamps. Dates in the usual spellings are found without it."""
    include_paths: bool
    """Adds the column `path`."""
    shuffle: Shuffle
    """`"files"` reads the files in a random order."""
    seed: int
    """The seed of that order."""


# In the shape of `_images.IMAGE`.
_IMAGE = "named_struct('path', arrow_cast(path, 'Utf8'), 'bytes', arrow_cast(NULL, 'LargeBinary'))"


def read_images(
    paths: Paths, *, include_paths: bool = True, shuffle: Shuffle = None, seed: int | None = None
) -> Dataset:
    """A row for each photo in files, folders, globs or URLs: its `path`, its `class` and its `image`.

    `class` is the name of the folder that holds the file. `shuffle="files"` gives a random order.
    """
    photos = _shuffled(Dataset(Plan("read", {"images": {"inputs": _arguments.paths(paths)}})), shuffle, seed)
    photos = photos.with_column("image", _IMAGE)
    return photos if include_paths else photos.drop_columns("path")


def read_csv(
    paths: Paths,
    *,
    delimiter: str | None = None,
    header: int | Literal["infer"] | None = "infer",
    names: Sequence[str] | None = None,
    skiprows: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
    na_values: Names | None = None,
    date_format: str | None = None,
    dayfirst: bool | None = None,
    **options: Unpack[TableOptions],
) -> Dataset:
    """Reads CSV files, folders, globs or URLs. The arguments are pandas'; what is left out is worked out from each file.

    Types are those that reading every row gives, and columns are matched between files by name.
    """
    text = _arguments.given(delimiter=delimiter, decimal=decimal, encoding=encoding)
    text |= _arguments.given(date_format=date_format, day_first=dayfirst, null_values=_arguments.names(na_values))
    return _read_table(paths, "csv", text | _layout(header, names, skiprows), **options)


def read_excel(
    paths: Paths,
    sheet_name: str | None = None,
    *,
    header: int | Literal["infer"] | None = "infer",
    names: Sequence[str] | None = None,
    skiprows: int = 0,
    **options: Unpack[TableOptions],
) -> Dataset:
    """Reads a sheet of `.xlsx` files."""
    return _read_table(paths, "xlsx", _arguments.given(sheet=sheet_name) | _layout(header, names, skiprows), **options)


def read_json(
    paths: Paths,
    *,
    encoding: str | None = None,
    date_format: str | None = None,
    dayfirst: bool | None = None,
    **options: Unpack[TableOptions],
) -> Dataset:
    """Reads JSON Lines."""
    text = _arguments.given(encoding=encoding, date_format=date_format, day_first=dayfirst)
    return _read_table(paths, "json_lines", text, **options)


def read_parquet(paths: Paths, **options: Unpack[TableOptions]) -> Dataset:
    """Reads Parquet. Folders such as `year=2024` become columns."""
    return _read_table(paths, "parquet", {}, **options)


def read_arrow(paths: Paths, **options: Unpack[TableOptions]) -> Dataset:
    """Reads Arrow IPC files."""
    return _read_table(paths, "arrow", {}, **options)


def read_iceberg(
    table_identifier: str,
    catalog_name: str | None = None,
    *,
    catalog_properties: Mapping[str, Any] | None = None,
    location: Path | None = None,
    snapshot_id: int | None = None,
) -> Dataset:
    """Reads an Iceberg table. A filter on its partition columns opens only the files that can match.

    `location` is a folder, the URL of a REST catalog or the ARN of an S3 table bucket. Without it, the catalog is
    configured as for PyIceberg.
    """
    table = _iceberg.table(table_identifier, catalog_name, catalog_properties, location)
    return Dataset(Plan("read_iceberg", table | {"snapshot_id": snapshot_id}))


def from_arrow(tables: Any) -> Dataset:
    """Takes, without a copy, anything that gives an Arrow stream, or a list of such things.

    That is a pyarrow table, batch or reader, a Polars frame or a DuckDB relation. A stream is read to its end now.
    Categories become their values. A dict of columns or a pandas frame is converted.
    """
    import pyarrow as pa

    from forebay import _formats

    parts = [_formats.to_table(part) for part in (tables if isinstance(tables, list | tuple) else [tables])]
    if not parts:
        raise ValueError("the list of tables is empty")
    table = parts[0] if len(parts) == 1 else pa.concat_tables(parts, promote_options="permissive")
    return Dataset(Plan("from_arrow", payload=table.replace_schema_metadata()))


def from_pandas(dfs: pd.DataFrame | Sequence[pd.DataFrame]) -> Dataset:
    """Takes a frame or a list of them. NaN becomes null, and an index becomes columns unless it only numbers rows."""
    return from_arrow(dfs)


def from_items(items: Iterable[Any]) -> Dataset:
    """A row for each dict. Any other item becomes the value of the column `item`."""
    from forebay import _formats

    if isinstance(items, Mapping | str):
        raise TypeError("from_items takes a list of rows; for a dict of columns, use from_arrow")
    return from_arrow(_formats.to_table([item if isinstance(item, Mapping) else {"item": item} for item in items]))


def sql(query: str, /, **tables: Any) -> Dataset:
    """The result of a query, which reads `FROM 'path'` or from the datasets, frames and Arrow tables named here.

    >>> fb.sql("SELECT state, count(*) FROM tx GROUP BY state", tx=fb.read_csv("transactions/"))
    """
    plans = tuple((table if isinstance(table, Dataset) else from_arrow(table))._plan for table in tables.values())
    return Dataset(Plan("sql", [query, list(tables)], plans))


def _read_table(
    paths: Paths,
    format: str,
    text: dict[str, Any],
    *,
    columns: Names | None = None,
    dtype: Mapping[str, Any] | None = None,
    parse_dates: Names | bool = True,
    include_paths: bool = False,
    shuffle: Shuffle = None,
    seed: int | None = None,
    **unknown: Any,
) -> Dataset:
    if unknown:
        name = next(iter(unknown))
        raise TypeError(f"the reader has no argument {name!r}{_hints.advice(name, _hints.READERS)}")
    if not isinstance(dtype, Mapping | None):
        raise TypeError('dtype names its columns, as in {"zip": str}')
    if parse_dates is False:
        raise ValueError('dates are always found; to keep a column as text, give dtype={"name": str}')
    types = [[name, "timestamp"] for name in ([] if parse_dates is True else _arguments.names(parse_dates))]
    types += [[name, _column_type(kind)] for name, kind in (dtype or {}).items()]
    options = text | {"column_types": types, "include_paths": include_paths}
    source = {"table": {"inputs": _arguments.paths(paths), "format": format, "csv": options}}
    rows = _shuffled(Dataset(Plan("read", source)), shuffle, seed)
    if columns is None:
        return rows
    return rows.select_columns(list(dict.fromkeys(_arguments.names(columns) + ["path"] * include_paths)))


def _layout(header: int | str | None, names: Sequence[str] | None, skiprows: int) -> dict[str, Any]:
    skipped, has_header = _arguments.whole("skiprows", skiprows), None
    if header is None or isinstance(header, bool):
        has_header = bool(header)
    elif header != "infer":
        skipped, has_header = skipped + _arguments.whole("header", header), True  # type: ignore[arg-type]
    elif names is not None and skipped:
        # As in pandas, the lines that were skipped held the header.
        has_header = False
    return {"header": has_header, "names": _arguments.names(names), "skip_rows": skipped}


def _column_type(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).lower()
    for kind, spellings in _COLUMN_TYPES.items():
        if name.startswith(spellings):
            return kind
    raise ValueError(f"dtype {dtype!r} is not one of str, int, float, bool, 'date' and 'timestamp'")


def _shuffled(rows: Dataset, shuffle: Shuffle, seed: int | None) -> Dataset:
    is_shuffled = _arguments.one_of("shuffle", shuffle, {None: False, "files": True})
    return rows._then("shuffle_files", _arguments.seed(seed)) if is_shuffled else rows
