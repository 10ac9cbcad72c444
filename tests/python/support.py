"""What the tests of the Python package share."""

from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]
CHECKPOINTS = ROOT / "models/tests/checkpoints"
PHOTOS = ROOT / "examples/photos"


def assert_same(found, expected, name="rows"):
    """Compares a dataset or a frame with pandas' frame by its names and values, whatever their index and types."""

    def plain(frame):
        frame = frame.reset_index(drop=True)
        for column in frame:
            if frame[column].dtype.kind == "M":
                frame[column] = frame[column].dt.as_unit("us")
            elif frame[column].dtype.kind in "iuf":
                frame[column] = frame[column].astype(float)
        return frame

    found = found if isinstance(found, pd.DataFrame) else found.to_pandas()
    pd.testing.assert_frame_equal(plain(found), plain(expected), check_dtype=False, rtol=1e-7, atol=1e-12, obj=name)
