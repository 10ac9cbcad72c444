"""Pickles a function so that a worker's traceback names its file and shows its lines, even those of a notebook's cell."""

from __future__ import annotations

import io
import linecache
import marshal
from types import CodeType
from typing import Any

import cloudpickle


def dumps(value: Any) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # cloudpickle's own form of code leaves out the name of its file.
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        source = linecache.cache.get(value.co_filename, ())
        is_of_no_file = len(source) == 4 and source[1] is None
        return _code, (marshal.dumps(value), source if is_of_no_file else None)


def _code(marshalled: bytes, source: Any) -> CodeType:
    code = marshal.loads(marshalled)
    if source:
        linecache.cache[code.co_filename] = source
    return code
