"""Reading what a side left as a table, and comparing it with the first peer's."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from features.feature import Feature
from features.jobs import embeddings, iceberg, prompts, workflows

LEAST_COSINE = 0.999
RELATIVE_TOLERANCE = 1e-9


def read_jsonl(path: Path) -> pl.DataFrame:
    rows = pl.read_ndjson(path)
    return rows.with_columns(pl.col("scanned").str.replace("T", " ").str.to_datetime("%F %T%.f"))


def read_xlsx(path: Path) -> pl.DataFrame:
    return pl.read_excel(path).with_columns(pl.col("scanned").dt.round("1ms"))


def read_batch(path: Path) -> pl.DataFrame:
    bodies = (json.loads(line)["response"]["body"] for line in path.read_text().splitlines())
    return pl.DataFrame({"response": [body["choices"][0]["message"]["content"] for body in bodies]})


def read_fitted(folder: Path) -> pl.DataFrame:
    """The model's labels for its own rows, made noisier so that it is often unsure."""
    head = json.loads((folder / "config.json").read_text())
    _, vectors = embeddings.read_vectors(folder.parents[1] / embeddings.VECTORS)
    noisy = vectors + np.random.default_rng(0).normal(0, vectors.std() / 2, vectors.shape)
    return pl.DataFrame({"label_id": (noisy @ np.array(head["weight"]).T + head["bias"]).argmax(axis=1)})


def read_store(store: Path) -> pl.DataFrame:
    """The measures, each with the cars of its street if that is among the busiest."""
    measures, sensors, busiest = (
        pl.read_parquet(store / "datasets/traffic" / name / "1/data.parquet")
        for name in ("measures", "sensors", "busiest")
    )
    streets = sensors.join(busiest, on="Nome via", how="left")
    return measures.join(streets, on=workflows.SENSOR, how="left", maintain_order="left")


def read_report(page: Path) -> pl.DataFrame:
    """The accuracy that was printed. A side that made several calls printed it for each."""
    printed, _ = json.JSONDecoder().raw_decode((page.parents[1] / "stdout").read_text())
    return pl.DataFrame({"accuracy": [printed["accuracy"]]})


# By the output's name, or else by its extension.
READERS: dict[str, Callable[[Path], pl.DataFrame]] = {
    prompts.RESULTS: read_batch,
    embeddings.MODEL: read_fitted,
    embeddings.PAGE: read_report,
    iceberg.OUTPUT: lambda path: pl.DataFrame(iceberg.catalog(path).load_table(iceberg.TABLE).scan().to_arrow()),
    workflows.STORE: read_store,
    ".parquet": pl.read_parquet,
    ".arrow": lambda path: pl.DataFrame(pa.ipc.open_file(path).read_all()),
    ".csv": lambda path: pl.read_csv(path, schema_overrides={"scanned": pl.Datetime}),
    ".jsonl": read_jsonl,
    ".xlsx": read_xlsx,
}


def read(feature: Feature, folder: Path, output: str) -> pl.DataFrame:
    answer = (READERS.get(output) or READERS[Path(output).suffix])(folder / output)
    return answer.select(feature.compared) if feature.compared else answer


def same_cells(found: pl.Series, expected: pl.Series) -> pl.Series:
    if expected.dtype.is_nested():
        ours, theirs = (np.array(column.to_list()) for column in (found, expected))
        return pl.Series((ours * theirs).sum(axis=1) >= LEAST_COSINE)
    if expected.dtype.is_float() or found.dtype.is_float():
        found, expected = found.cast(pl.Float64), expected.cast(pl.Float64)
        return found.eq_missing(expected) | ((found - expected).abs() <= RELATIVE_TOLERANCE * expected.abs()).fill_null(
            False
        )
    return found.cast(expected.dtype).eq_missing(expected)


class Expected:
    """An answer that others must equal. Columns are matched by their place, since each tool names them its own way."""

    def __init__(self, feature: Feature, answer: pl.DataFrame) -> None:
        if answer.is_empty():
            raise ValueError("the answer has no rows")
        self.feature, self.answer = feature, answer.sort(feature.keys) if feature.keys else answer

    def difference(self, answer: pl.DataFrame) -> str | None:
        if answer.shape != self.answer.shape:
            return f"its shape is {answer.shape}, not {self.answer.shape}"
        answer.columns = self.answer.columns
        answer = answer.sort(self.feature.keys) if self.feature.keys else answer
        cells = pl.DataFrame({name: same_cells(answer[name], self.answer[name]) for name in answer.columns})
        differs = ~cells.select(pl.all_horizontal(pl.all())).to_series()
        if differs.sum() <= (1 - self.feature.agreement) * len(differs):
            return None
        found, expected = (rows.filter(differs).row(0) for rows in (answer, self.answer))
        return f"{differs.sum()} of {len(differs)} rows differ, such as {found!s:.300} for {expected!s:.300}"
