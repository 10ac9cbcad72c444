"""The package's exceptions and warnings. The engine's messages name flags, and here they name arguments."""

from __future__ import annotations

import inspect
import re
import warnings


class Error(Exception):
    """A job stopped. A row that fails is not an error: it has its reason in the `error` column."""


class InvalidError(Error, ValueError):
    """The job cannot run as it is written: a missing column, a malformed file, an output that exists."""


class StorageError(Error, OSError):
    """A disk or an object store failed a read or a write."""


class NotFoundError(StorageError, FileNotFoundError):
    """An input does not exist."""


class ModelError(Error):
    """A model could not be found, loaded or run."""


class JobWarning(UserWarning):
    """Something about a job that its user should know, such as that rows failed."""


# Any other flag is the argument of its name.
_SPELLINGS = {
    **{flag: f"fb.init({flag.replace('-', '_')}=...)" for flag in ("journal", "memory-limit", "spill-dir")},
    "day-first": "dayfirst=True",
    "features": "--features",
    "month-first": "dayfirst=False",
    "header": "header=0",
    "no-header": "header=None",
    "null": "na_values=",
    "overwrite": "overwrite=True",
    "partition-by": "partition_cols=",
    "raw": "raw=True",
    "sheet": "sheet_name=",
    "skip-rows": "skiprows=",
    "type": "dtype=",
}
# A quoted run is the user's own text, and stays as it is.
_FLAG = re.compile(r'"[^"]*"|(?<![^\s(])--([a-z]+(?:-[a-z]+)*)(?: (?:DIR|SIZE|N)\b)?')


def in_python_terms(message: str) -> str:
    def respelled(found: re.Match[str]) -> str:
        return _SPELLINGS.get(found[1], f"{found[1].replace('-', '_')}=") if found[1] else found[0]

    return _FLAG.sub(respelled, message)


def warn(message: str) -> None:
    """Warns at the line of the user's program that called the package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("forebay."):
        level, frame = level + 1, frame.f_back
    warnings.warn(in_python_terms(message), JobWarning, stacklevel=level)


for _class in (Error, InvalidError, StorageError, NotFoundError, ModelError, JobWarning):
    _class.__module__ = "forebay"
