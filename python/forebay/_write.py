"""The calls that run a dataset into files. Output is whole or absent, and a job that was stopped resumes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from forebay import _arguments, _iceberg
from forebay._arguments import Names, Path
from forebay._base import Base
from forebay._stats import Stats

Compression = Literal["auto", "none", "snappy", "gzip", "brotli", "zstd"]


class Writers(Base):
    def write_parquet(
        self,
        path: Path,
        *,
        compression: Compression | None = "auto",
        row_group_size: int | None = None,
        partition_cols: Names | None = None,
        shard: str | None = None,
        overwrite: bool = False,
    ) -> Stats:
        """Writes one file if `path` ends in `.parquet`, and otherwise a folder of parts. It may be a URL.

        `partition_cols` makes folders such as `year=2024`. An existing output is replaced only with `overwrite`.
        With `shard="3/8"`, only that eighth of the rows is computed, into a folder that the other shards write too.
        `compression` is by default Snappy, and none for embeddings, which it does not shrink.
        """
        rows = None if row_group_size in (None, -1) else _arguments.whole("row_group_size", row_group_size or 0, 1)
        how = {"compression": None if compression == "auto" else compression or "none", "row_group_size": rows}
        return self._write(path, "parquet", overwrite, partition_cols, shard=shard, **how)

    def write_csv(
        self,
        path: Path,
        *,
        name_function: Callable[[int], str] | None = None,
        partition_cols: Names | None = None,
        shard: str | None = None,
        overwrite: bool = False,
    ) -> Stats:
        """Writes one file if `path` ends in `.csv`, and otherwise a folder of parts.

        With a `*`, as in `"out/*.csv"`, each partition gets a file. The `*` becomes the partition's number, or
        what `name_function` makes of that number.
        """
        if name_function is None:
            return self._write(path, "csv", overwrite, partition_cols, shard=shard)
        if "*" not in _arguments.path(path):
            raise ValueError('name_function needs a * in the path, as in "out/*.csv"')
        names = [str(name_function(number)) for number in range(self._copy().num_blocks())]
        return self._write(path, "csv", overwrite, partition_cols, shard=shard, file_names=names)

    def write_json(
        self, path: Path, *, partition_cols: Names | None = None, shard: str | None = None, overwrite: bool = False
    ) -> Stats:
        """Writes JSON Lines: one file if `path` ends in `.jsonl`, and otherwise a folder of parts."""
        return self._write(path, "json_lines", overwrite, partition_cols, shard=shard)

    def write_arrow(
        self, path: Path, *, partition_cols: Names | None = None, shard: str | None = None, overwrite: bool = False
    ) -> Stats:
        """Writes Arrow IPC: one file if `path` ends in `.arrow`, and otherwise a folder of parts."""
        return self._write(path, "arrow", overwrite, partition_cols, shard=shard)

    def write_excel(self, path: Path, *, overwrite: bool = False) -> Stats:
        """Writes an `.xlsx` workbook, in which no cell is a formula."""
        return self._write(path, "xlsx", overwrite)

    def write_iceberg(
        self,
        table_identifier: str,
        catalog_name: str | None = None,
        *,
        catalog_properties: Mapping[str, Any] | None = None,
        location: Path | None = None,
        append: bool = False,
        overwrite: bool = False,
        partition_spec: Any = None,
        sort_order: Any = None,
        properties: Mapping[str, Any] | None = None,
        snapshot_properties: Mapping[str, Any] | None = None,
    ) -> Stats:
        """Creates an Iceberg table, or adds to it with `append`, or replaces its rows with `overwrite`.

        The catalog is named as for `read_iceberg`. `partition_spec` and `sort_order` are PyIceberg's `PartitionSpec`
        and `SortOrder`, whose source ids count the columns from 1, or lists such as `["month(ts)", "state"]`.
        """
        table = _iceberg.table(table_identifier, catalog_name, catalog_properties, location)
        how = {
            "append": append,
            "partition_spec": _iceberg.fields(partition_spec),
            "sort_order": _iceberg.fields(sort_order),
            "properties": _iceberg.properties(properties),
            "snapshot_properties": _iceberg.properties(snapshot_properties),
        }
        return Stats._from_engine(self._call("write_iceberg", [table, how], overwrite=overwrite))

    def _write(
        self, path: Path, format: str, overwrite: bool, partition_cols: Names | None = None, **how: Any
    ) -> Stats:
        arguments = [_arguments.path(path), {"format": format, "partition_by": _arguments.names(partition_cols), **how}]
        return Stats._from_engine(self._call("write", arguments, overwrite=overwrite))
