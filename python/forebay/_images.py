"""The `image` column, whose photos stay encoded until Python looks at them.

In Arrow a photo is its path or, once a function has changed its pixels, the bytes of a PNG file.
"""

from __future__ import annotations

import weakref
import zlib
from collections import UserDict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from forebay import _native

if TYPE_CHECKING:
    from numpy.typing import NDArray

IMAGE = pa.struct([("path", pa.string()), ("bytes", pa.large_binary())])

# For each live array that was decoded: its photo, and its shape and checksum at the time.
_origins: dict[int, tuple[Encoded, tuple[tuple[int, ...], int]]] = {}


class Encoded:
    """One photo that nothing has looked at."""

    __slots__ = ("file", "path")

    def __init__(self, path: str | None, file: bytes | None) -> None:
        self.path = path
        self.file = file

    def decode(self) -> NDArray[np.uint8]:
        height, width, rgb = _native.decode_photo(self.path, self.file)
        pixels = np.frombuffer(rgb, np.uint8).reshape(height, width, 3)
        _origins[id(pixels)] = self, _summary(pixels)
        weakref.finalize(pixels, _origins.pop, id(pixels))
        return pixels

    def __repr__(self) -> str:
        try:
            return repr(self.decode())
        except ValueError as error:
            return f"<{error}>"


class EncodedColumn(list[Encoded | None]):
    """The photos of a NumPy batch that nothing has looked at."""

    def decode(self) -> NDArray[Any]:
        """N×H×W×3 if the photos are of one size, and otherwise an array of arrays."""
        photos: list[Any] = [photo and photo.decode() for photo in self]
        if None not in self and len({photo.shape for photo in photos}) == 1:
            return np.stack(photos)
        return np.fromiter(photos, object, len(photos))


class LazyDict(UserDict[str, Any]):
    """A row or a batch, in which reading an entry decodes it."""

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        if isinstance(value, Encoded | EncodedColumn):
            value = self.data[name] = value.decode()
        return value

    def __or__(self, other: Any) -> Any:
        return self.of(self.data | dict(other))

    def copy(self) -> LazyDict:
        return self.of(self.data.copy())

    @classmethod
    def of(cls, entries: dict[str, Any]) -> LazyDict:
        lazy = cls()
        lazy.data = entries
        return lazy


def is_photo(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == np.uint8 and value.ndim == 3 and value.shape[2] == 3 and value.size > 0
    return isinstance(value, Encoded)


def from_arrow(column: pa.Array) -> EncodedColumn:
    return EncodedColumn(cell and Encoded(cell["path"], cell["bytes"]) for cell in column.to_pylist())


def to_arrow(photos: Iterable[Any]) -> pa.Array:
    encoded = (None if photo is None else _encode(photo) for photo in photos)
    return pa.array([photo and {"path": photo.path, "bytes": photo.file} for photo in encoded], IMAGE)


def _encode(photo: Any) -> Encoded:
    if isinstance(photo, Encoded):
        return photo
    origin, summary = _origins.get(id(photo), (None, None))
    if origin and summary == _summary(photo):
        return origin
    return Encoded(None, _native.encode_photo(photo.shape[0], photo.shape[1], photo.tobytes()))


def _summary(pixels: NDArray[np.uint8]) -> tuple[tuple[int, ...], int]:
    return pixels.shape, zlib.crc32(pixels.data)
