"""The calls that run a dataset and give its rows, or facts about them, to Python."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal

from forebay import _arguments
from forebay._base import Base
from forebay._errors import InvalidError
from forebay._plan import Plan
from forebay._stats import Stats

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from forebay._dataset import Dataset

BatchFormat = Literal["default", "numpy", "pandas", "pyarrow"]


class Results(Base):
    def schema(self) -> pa.Schema:
        """The columns and their types. It reads all of a text file to be sure of them, and loads no model."""
        return self._call("schema")

    def columns(self) -> list[str]:
        return self.schema().names

    def count(self) -> int:
        """The number of rows."""
        return self._call("count")

    def size_bytes(self) -> int:
        """The memory that the rows take as Arrow."""
        return self._call("size_bytes")

    def num_blocks(self) -> int:
        """The number of partitions."""
        return self._call("num_partitions")

    def explain(self) -> str:
        """The plan, as it would run."""
        return _Verbatim(self._call("explain"))

    def stats(self) -> Stats:
        """What the latest run of this dataset did, and where its time went."""
        if self._stats is None:
            raise InvalidError("this dataset has not been run yet; write it, take its rows or materialize it first")
        return self._stats

    def materialize(self) -> Dataset:
        """Runs the dataset into memory, so that later steps start from its rows."""
        from forebay._dataset import Dataset

        kept = Dataset(Plan("materialized", payload=self._call("materialize")))
        kept._stats = self._stats
        return kept

    def take(self, limit: int = 20) -> list[dict[str, Any]]:
        """The first rows, each as a dict."""
        from forebay import _formats

        return _formats.to_rows(self.to_arrow(limit))

    def take_all(self) -> list[dict[str, Any]]:
        """Every row, each as a dict."""
        from forebay import _formats

        return _formats.to_rows(self.to_arrow())

    def take_batch(self, batch_size: int = 20, *, batch_format: BatchFormat | None = "default") -> Any:
        """The first rows as one batch: by default a dict of NumPy arrays."""
        from forebay import _formats

        return _formats.to_batch(self.to_arrow(batch_size), batch_format or "default")

    def unique(self, column: str) -> list[Any]:
        """The distinct values of a column, in the order that they first appear."""
        return [row[column] for row in self._copy().select_columns(column).drop_duplicates().take_all()]

    def to_arrow(self, limit: int | None = None) -> pa.Table:
        """Every row, or the first `limit`, in the engine's own buffers."""
        import pyarrow as pa

        schema, *batches = self._stream(None if limit is None else _arguments.whole("limit", limit))
        return pa.Table.from_batches(batches, schema)

    def to_pandas(self) -> pd.DataFrame:
        from forebay import _formats

        return _formats.to_pandas(self.to_arrow())

    def iter_batches(
        self, *, batch_size: int | None = 256, batch_format: BatchFormat | None = "default", drop_last: bool = False
    ) -> Iterator[Any]:
        """Yields the rows as the job finishes them, in flat memory. Leaving the loop stops the job.

        With `batch_size=None`, the batches are the engine's own.
        """
        from forebay import _formats

        size = None if batch_size is None else _arguments.whole("batch_size", batch_size, 1)
        for table in self._tables(size):
            if not (drop_last and size and len(table) < size):
                yield _formats.to_batch(table, batch_format or "default")

    def iter_rows(self) -> Iterator[dict[str, Any]]:
        """Yields each row as a dict. Leaving the loop stops the job."""
        from forebay import _formats

        for table in self._tables(None):
            # Photos are decoded as they are looked at, so few rows are converted at a time.
            for start in range(0, len(table), 256):
                yield from _formats.to_rows(table.slice(start, 256))

    def _tables(self, size: int | None) -> Iterator[pa.Table]:
        import pyarrow as pa

        with contextlib.closing(self._stream()) as stream:
            schema, held, rows = next(stream), [], 0
            for batch in stream:
                while len(batch):
                    wanted = size - rows if size else len(batch)
                    held.append(batch.slice(0, wanted))
                    batch, rows = batch.slice(len(held[-1])), rows + len(held[-1])
                    if not size or rows == size:
                        yield pa.Table.from_batches(held, schema)
                        held, rows = [], 0
            if held:
                yield pa.Table.from_batches(held, schema)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The rows as an Arrow stream, which Polars, DuckDB and pyarrow read. The job starts with the first read."""
        import pyarrow as pa

        def batches() -> Iterator[pa.RecordBatch]:
            with contextlib.closing(self._stream()) as stream:
                next(stream)
                yield from stream

        return pa.RecordBatchReader.from_batches(self.schema(), batches()).__arrow_c_stream__(requested_schema)

    def plot(self, **options: Any) -> Any:
        """Draws the rows with `pandas.DataFrame.plot`. `x` is by default the column or keys that they are sorted by."""
        frame = self.to_pandas()
        if "x" not in options and (keys := self._plan.build().sorted_by()):
            drawn = _arguments.names(options.get("y"))
            if len(keys) < len(frame.columns) and not set(keys) & set(drawn):
                frame = frame.set_index(keys)
        return frame.plot(**options)


class _Verbatim(str):
    """Text that a notebook or a prompt shows with its line breaks."""

    def __repr__(self) -> str:
        return str(self)
