"""Each operation has one name here. These are the names that pandas, Dask and Bodo have for them instead."""

from __future__ import annotations

from collections.abc import Mapping

_SORT = "there is no index: use sort(column), and time operations then default to that column"

DATASET = {
    "agg": "use aggregate",
    "assign": "use with_column",
    "compute": "use to_pandas(), or materialize() to keep a dataset",
    "divisions": "use map_partitions to get the first value of each partition",
    "drop": "use drop_columns",
    "dtypes": "use schema()",
    "fillna": "use with_column(name, col(name).fillna(value))",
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
    "sample": "use random_shuffle().limit(n)",
    "select": "use select_columns",
    "set_index": _SORT,
    "shape": "use count() and columns()",
    "sort_values": "use sort(key, descending=, na_position=)",
    "to_csv": "use write_csv",
    "to_excel": "use write_excel",
    "to_iceberg": "use write_iceberg",
    "to_json": "use write_json",
    "to_parquet": "use write_parquet",
    "value_counts": "use groupby(key).count()",
}

GROUPS = {
    "agg": "use aggregate",
    "apply": "use map_groups",
    "size": "use count()",
}

READERS = {
    "blocksize": "leave it out: a large file is read on every core",
    "index_col": "use sort()",
    "nrows": "use limit()",
    "sample": "leave it out: types come from all the rows",
    "sep": "use delimiter",
    "usecols": "use columns",
}

EXPRESSION = {
    "astype": "use cast",
    "compute": "use to_pandas()",
    "endswith": "use ends_with",
    "isin": "use is_in",
    "isna": "use is_null",
    "isnull": "use is_null",
    "map": "use apply",
    "notna": "use is_not_null",
    "notnull": "use is_not_null",
    "rolling": "use the dataset's rolling(window).mean(name)",
    "startswith": "use starts_with",
    "tolist": "use to_list",
    "value_counts": "use the dataset's groupby(name).count()",
    "values": "use to_numpy()",
}


def no_attribute(owner: object, name: str, hints: Mapping[str, str]) -> AttributeError:
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}{advice(name, hints)}")


def advice(name: str, hints: Mapping[str, str]) -> str:
    return f"; {hints[name]}" if name in hints else ""
