"""forebay's models as classes for `map_batches`, in a Ray Data pipeline of your own.

>>> photos = ray.data.read_images("photos/", mode="RGB")
>>> photos.map_batches(Classify, fn_constructor_kwargs={"top_k": 5}, batch_size=1024, num_gpus=1, concurrency=4)

Each takes the arguments of the `Dataset` method of its name, loads its model once, and adds that method's columns to
a batch of any format.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, ClassVar

import pyarrow as pa

from forebay import _columns, _formats, _native
from forebay._read import from_arrow

__all__ = ["Classify", "Embed", "Generate"]

# What `read_images` and `read_binary_files` give, and a column of paths or URLs.
_PHOTO_COLUMNS = ("image", "bytes", "path")


class _Model:
    _method: ClassVar[str]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._args, self._kwargs = args, kwargs
        self._resident: _native.Workers | None = None
        self._schema = pa.schema([])
        # Bad arguments fail now. The model needs the columns' types, and so waits for the first batch.
        self._dataset(self._schema)

    def __call__(self, batch: Any) -> Any:
        names = list(batch.column_names if isinstance(batch, pa.Table) else batch.keys())
        if self._method != "generate" and not (self._kwargs.get("image_column") or self._kwargs.get("text_column")):
            self._kwargs["image_column"] = next((name for name in _PHOTO_COLUMNS if name in names), "image")
        added = pa.table(self._answer(batch, names))
        dropped = (
            {"image"} if self._kwargs.get("image_column") == "image" and not self._kwargs.get("keep_image") else ()
        )
        kept = [name for name in names if name not in dropped]
        if isinstance(batch, pa.Table):
            columns = [*batch.select(kept).columns, *added.columns]
            return pa.table(columns, schema=pa.schema([*map(batch.schema.field, kept), *added.schema]))
        if hasattr(batch, "iloc"):
            return batch[kept].assign(**_formats.to_pandas(added).set_axis(batch.index))
        return {name: batch[name] for name in kept} | _formats.to_batch(added, "numpy")

    def _answer(self, batch: Any, names: list[str]) -> pa.RecordBatch:
        if self._resident is not None:
            rows = _to_arrow(batch, self._schema.names)
            # A batch's types are guessed from its values, so they may not be those of the first.
            with contextlib.suppress(pa.ArrowException):
                return self._resident(rows.cast(self._schema) if rows.schema != self._schema else rows)
            self._resident.close()
        rows = _to_arrow(batch, names)
        self._resident, reads = _native.resident(self._dataset(rows.schema), _cores())
        self._schema = rows.select(reads or rows.schema.names[:1]).schema
        return self._resident(rows)

    def _dataset(self, schema: pa.Schema) -> _native.Dataset:
        step = getattr(from_arrow(schema.empty_table()), self._method)
        return step(*self._args, **self._kwargs)._plan.build()


class Classify(_Model):
    """`Dataset.classify`. Photos are in `image_column`, or else `image`, `bytes` or `path`: pixels, files or paths."""

    _method = "classify"


class Embed(_Model):
    """`Dataset.embed`. Without `text_column`, it finds photos as `Classify` does."""

    _method = "embed"


class Generate(_Model):
    """`Dataset.generate`."""

    _method = "generate"


def _to_arrow(batch: Any, names: list[str]) -> pa.RecordBatch:
    """A column that Arrow cannot hold is left out. If the model reads it, the model says that it is missing."""
    columns = {}
    for name in names:
        values = batch[name]
        if isinstance(getattr(values, "type", None), pa.BaseExtensionType):
            values = [array for chunk in values.chunks for array in chunk.to_numpy(zero_copy_only=False)]
        elif hasattr(values, "iloc") and "Tensor" in type(values.dtype).__name__:
            values = list(values.to_numpy())
        with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
            columns[name] = _columns.from_array(values)
    return pa.record_batch(columns)


def _cores() -> int:
    """Those that Ray gave the actor. One that asked only for a GPU may decode photos on any."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE:
        given = ray.get_runtime_context().get_assigned_resources()
        if given.get("CPU", 0) > 1 or not given.get("GPU"):
            return max(1, int(given.get("CPU", 1)))
    return _native.resources({})[0]
