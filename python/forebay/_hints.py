"""Each operation has one name here. These are the names that pandas, Dask and Bodo have for them instead."""

from __future__ import annotations

from collections.abc import Mapping

_SORT = "there is no index: use sort(column), and time operations then default to that column"

DATASET = {
    "agg": "use aggregate",
    "assign": "use with_column",
    "compute": "use to_pandas(), or materialize() to keep a dataset",
    "drop": "use drop_columns",
    "dtypes": "use schema()",
    "get_partition": "use partitions[number]",
    "iloc": "use head, tail or take",
    "index": _SORT,
    "loc": "there is no index: use filter, with col(column).during(start, end) for a range of times",
    "merge": "use join",
    "npartitions": "use num_blocks()",
    "persist": "use materialize()",
    "query": "use filter, which takes SQL",
    "rename": "use rename_columns",
    "reset_index": "there is no index: keys are columns already",
    "select": "use select_columns",
    "set_index": _SORT,
    "shape": "use count() and columns()",
    "sort_values": "use sort(key, descending=, na_position=)",
    "to_csv": "use write_csv",
    "to_excel": "use write_excel",
    "to_iceberg": "use write_iceberg",
    "to_json": "use write_json",
    "to_parquet": "use write_parquet",
}

EXPRESSION = {
    "astype": "use cast",
    "compute": "use to_pandas()",
    "endswith": "use ends_with",
    "isin": "use is_in",
    "isna": "use is_null",
    "isnull": "use is_null",
    "map": "use the dataset's add_column to run a function",
    "notna": "use is_not_null",
    "notnull": "use is_not_null",
    "startswith": "use starts_with",
}


def no_attribute(owner: object, name: str, hints: Mapping[str, str]) -> AttributeError:
    hint = f"; {hints[name]}" if name in hints else ""
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}{hint}")
