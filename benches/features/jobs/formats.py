"""Reading and writing each format. A write starts from Parquet."""

from features.feature import Feature, Job
from features.jobs.tables import PARCELS, ROWS, sql, with_times

# JSON is longer, and a workbook is slow and holds only a million rows.
FORMATS = {
    "csv": ("CSV", ROWS),
    "jsonl": ("JSON Lines", (ROWS[0], 1_000_000)),
    "parquet": ("Parquet", ROWS),
    "arrow": ("Arrow", ROWS),
    "xlsx": ("Excel", (1000, 30_000)),
}


def read(kind: str, python: Job, peers: dict[str, Job]) -> Feature:
    (title, rows), file = FORMATS[kind], f"parcels.{kind}"
    return Feature(f"read-{kind}", f"Read {title}", rows, [file], sql(f"FROM '{file}'"), python, peers)


def write(kind: str, *peers: str) -> Feature:
    (title, rows), output = FORMATS[kind], f"out/answer.{kind}"
    readers: dict[str, Job] = {
        "Polars": lambda pl: pl.scan_parquet(PARCELS),
        "DuckDB": lambda db: db.read_parquet(PARCELS),
        "PyArrow": arrow_reader("parquet"),
    }
    cli, chosen = sql(f"FROM '{PARCELS}'", output), {peer: readers[peer] for peer in peers}
    return Feature(
        f"write-{kind}",
        f"Write {title}",
        rows,
        [PARCELS],
        cli,
        lambda fb: fb.read_parquet(PARCELS),
        chosen,
        output=output,
    )


def arrow_reader(kind: str) -> Job:
    return lambda dataset: dataset.dataset(f"parcels.{kind}", format=kind).to_table()


FEATURES = [
    read(
        "csv",
        lambda fb: fb.read_csv("parcels.csv"),
        {
            "Polars": lambda pl: with_times(pl, pl.scan_csv("parcels.csv")),
            "DuckDB": lambda db: db.read_csv("parcels.csv"),
            "PyArrow": arrow_reader("csv"),
        },
    ),
    write("csv", "Polars", "DuckDB"),
    read(
        "jsonl",
        lambda fb: fb.read_json("parcels.jsonl"),
        {
            "Polars": lambda pl: with_times(pl, pl.scan_ndjson("parcels.jsonl")),
            "DuckDB": lambda db: db.sql("SELECT * REPLACE (scanned::TIMESTAMP AS scanned) FROM 'parcels.jsonl'"),
        },
    ),
    write("jsonl", "Polars", "DuckDB"),
    read(
        "parquet",
        lambda fb: fb.read_parquet(PARCELS),
        {
            "Polars": lambda pl: pl.scan_parquet(PARCELS),
            "DuckDB": lambda db: db.read_parquet(PARCELS),
            "PyArrow": arrow_reader("parquet"),
        },
    ),
    write("parquet", "Polars", "DuckDB"),
    read(
        "arrow",
        lambda fb: fb.read_arrow("parcels.arrow"),
        {"Polars": lambda pl: pl.scan_ipc("parcels.arrow"), "PyArrow": arrow_reader("arrow")},
    ),
    write("arrow", "Polars", "PyArrow"),
    read(
        "xlsx",
        lambda fb: fb.read_excel("parcels.xlsx"),
        {"Polars": lambda pl: pl.read_excel("parcels.xlsx").lazy()},
    ),
    write("xlsx", "Polars"),
]
