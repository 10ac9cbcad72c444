"""A batch inference engine: a label, an embedding or an LLM's text for every photo or row.

>>> import forebay as fb
>>> fb.read_images("photos/").classify(top_k=5).write_parquet("labels.parquet")
"""

# The `forebay` command imports this too, so pyarrow, pandas and NumPy are imported only where they are used.
from forebay import aggregate
from forebay._column import Column
from forebay._dataset import Dataset
from forebay._errors import Error, InvalidError, JobWarning, ModelError, NotFoundError, StorageError
from forebay._expr import Expr, col, lit
from forebay._groups import GroupedData, Groups
from forebay._models import FitResult, Report, batch, pull
from forebay._native import __version__
from forebay._pipelines import Artifact, Project, artifact, step
from forebay._read import (
    from_arrow,
    from_items,
    from_pandas,
    read_arrow,
    read_csv,
    read_excel,
    read_iceberg,
    read_images,
    read_json,
    read_parquet,
    sql,
)
from forebay._session import cluster_resources, init, shutdown
from forebay._stats import StageStats, Stats

__all__ = [
    "Artifact",
    "Column",
    "Dataset",
    "Error",
    "Expr",
    "FitResult",
    "GroupedData",
    "Groups",
    "InvalidError",
    "JobWarning",
    "ModelError",
    "NotFoundError",
    "Project",
    "Report",
    "StageStats",
    "Stats",
    "StorageError",
    "__version__",
    "aggregate",
    "artifact",
    "batch",
    "cluster_resources",
    "col",
    "from_arrow",
    "from_items",
    "from_pandas",
    "init",
    "lit",
    "pull",
    "read_arrow",
    "read_csv",
    "read_excel",
    "read_iceberg",
    "read_images",
    "read_json",
    "read_parquet",
    "shutdown",
    "sql",
    "step",
]
