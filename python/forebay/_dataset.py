"""The `Dataset` class."""

from __future__ import annotations

from forebay._base import Base


class Dataset(Base):
    """Rows that are yet to be computed: a source, and the steps to apply to it."""
