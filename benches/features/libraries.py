"""For each side that runs in Python: what it imports, and how its tables reach a file or memory.

Parquet is compressed with Snappy, and Arrow files are not compressed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from features import clock


def save_forebay(rows: Any, path: str, kind: str) -> None:
    writer = {"jsonl": "json", "xlsx": "excel"}.get(kind, kind)
    clock.leave_out(getattr(rows, f"write_{writer}")(path).load_seconds)


def save_duckdb(rows: Any, path: str, _: str) -> None:
    rows.query("rows", f"COPY rows TO '{path}'")


def save_polars(rows: Any, path: str, kind: str) -> None:
    if kind == "parquet":
        rows.sink_parquet(path, compression="snappy")
    elif kind == "xlsx":
        rows.collect().write_excel(path)
    else:
        {"csv": rows.sink_csv, "jsonl": rows.sink_ndjson, "arrow": rows.sink_ipc}[kind](path)


def save_arrow(rows: Any, path: str, kind: str) -> None:
    """Writes any Arrow stream as Arrow or Parquet."""
    import pyarrow as pa

    # pa.table would import pandas.
    table = pa.RecordBatchReader.from_stream(rows).read_all()
    if kind == "arrow":
        with pa.ipc.new_file(path, table.schema) as file:
            file.write_table(table)
    else:
        import pyarrow.parquet as pq

        pq.write_table(table, path)


@dataclass(frozen=True)
class Library:
    module: str
    save: Callable[[Any, str, str], None] = save_arrow
    collect: Callable[[Any], Any] = lambda rows: rows


LIBRARIES = {
    "Python": Library("forebay", save_forebay, lambda rows: rows.to_arrow()),
    "Dask": Library("dask.dataframe"),
    "DataFusion": Library("datafusion"),
    "DuckDB": Library("duckdb", save_duckdb, lambda rows: rows.to_arrow_table()),
    "ONNX Runtime": Library("onnxruntime"),
    "OpenVINO": Library("openvino"),
    "pandas": Library("pandas"),
    "Polars": Library("polars", save_polars, lambda rows: rows.collect()),
    "PyArrow": Library("pyarrow.dataset"),
    "PyIceberg": Library("pyiceberg.catalog.sql"),
    "Ray Data": Library("ray.data"),
    "scikit-learn": Library("sklearn"),
}
