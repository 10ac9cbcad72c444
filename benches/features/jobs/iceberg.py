"""Iceberg tables in a local warehouse, with zstd. Every side reads the tables that PyIceberg wrote."""

from pathlib import Path
from typing import Any

from features.clock import setting_up
from features.feature import Feature
from features.jobs.tables import PARCELS, ROWS, sql

TABLE = "post.parcels"
OUTPUT = "out/warehouse"


def catalog(warehouse: str | Path) -> Any:
    with setting_up():
        from pyiceberg.catalog.sql import SqlCatalog

    folder = Path(warehouse).resolve()
    folder.mkdir(exist_ok=True)
    return SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=folder.as_uri())


def write_with_pyiceberg(source: str | Path, warehouse: str | Path, partition_by: list[str]) -> None:
    with setting_up():
        import pyarrow.parquet as pq
        import pyiceberg.io.pyarrow  # noqa: F401

    rows, tables = pq.read_table(source), catalog(warehouse)
    tables.create_namespace("post")
    with tables.create_table_transaction(TABLE, rows.schema) as creation:
        with creation.update_spec() as spec:
            for column in partition_by:
                spec.add_identity(column)
        creation.append(rows)


def write_and_read(suffix: str, layout: str, partition_by: list[str]) -> list[Feature]:
    warehouse = f"warehouse{suffix}"

    def write(fb: Any) -> None:
        fb.read_parquet(PARCELS).write_iceberg(TABLE, location=OUTPUT, partition_spec=partition_by)

    partitions = [f"--partition-by={column}" for column in partition_by]
    writing = Feature(
        f"write-iceberg{suffix}",
        f"Write Iceberg{layout}",
        ROWS,
        [PARCELS],
        [*sql(f"FROM '{PARCELS}'", f"iceberg:{OUTPUT}/{TABLE}"), *partitions],
        write,
        {"PyIceberg": lambda _: write_with_pyiceberg(PARCELS, OUTPUT, partition_by)},
        output=OUTPUT,
        keys=["scanned"],
    )
    reading = Feature(
        f"read-iceberg{suffix}",
        f"Read Iceberg{layout}",
        ROWS,
        [PARCELS, warehouse],
        sql(f"FROM 'iceberg:{warehouse}/{TABLE}'"),
        lambda fb: fb.read_iceberg(TABLE, location=warehouse),
        {"PyIceberg": lambda _: catalog(warehouse).load_table(TABLE).scan().to_arrow()},
        keys=["scanned"],
    )
    return [reading, writing]


FEATURES = write_and_read("", "", []) + write_and_read("-partitioned", ", 48 partitions", ["depot"])
