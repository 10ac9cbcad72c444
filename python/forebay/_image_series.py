"""The `image` column in pandas: a cell is decoded when it is read, and moves between frames encoded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take
from pandas.api.indexers import check_array_indexer

from forebay import _images

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray


class ImageDtype(ExtensionDtype):
    name = "image"
    type = np.ndarray
    na_value = None

    @classmethod
    def construct_array_type(cls) -> Any:
        return ImageArray


class ImageArray(ExtensionArray):
    """Each cell is an encoded photo, pixels that were assigned to it, or None."""

    dtype = ImageDtype()

    def __init__(self, cells: Any) -> None:
        self._cells = np.fromiter(cells, object, len(cells))

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> ImageArray:
        if isinstance(scalars, ImageArray):
            return cls(scalars._cells)
        if not all(cell is None or _images.is_photo(cell) for cell in scalars):
            raise TypeError("an image is an H×W×3 array of uint8")
        return cls(scalars)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[ImageArray]) -> ImageArray:
        return cls([cell for part in to_concat for cell in part._cells])

    def __getitem__(self, item: Any) -> Any:
        if not isinstance(item, int | np.integer):
            return ImageArray(self._cells[check_array_indexer(self, item)])
        # The pixels are kept, so that a change made in place is seen.
        if isinstance(self._cells[item], _images.Encoded):
            self._cells[item] = self._cells[item].decode()
        return self._cells[item]

    def __setitem__(self, item: Any, value: Any) -> None:
        self._cells[item] = value._cells if isinstance(value, ImageArray) else value

    def __len__(self) -> int:
        return len(self._cells)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[np.object_]:
        return np.fromiter(self, object, len(self))

    def __arrow_array__(self, type: Any = None) -> pa.Array:
        return _images.to_arrow(self._cells)

    @property
    def nbytes(self) -> int:
        return self._cells.nbytes

    def isna(self) -> NDArray[np.bool_]:
        return np.array([cell is None for cell in self._cells], bool)

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> ImageArray:
        cells = take(self._cells, indices, allow_fill=allow_fill)
        return ImageArray([cell if _images.is_photo(cell) else fill_value for cell in cells])

    def copy(self) -> ImageArray:
        return ImageArray([cell.copy() if isinstance(cell, np.ndarray) else cell for cell in self._cells])
