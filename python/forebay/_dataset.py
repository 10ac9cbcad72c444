"""The `Dataset` class: its parts put together, and pandas' square brackets."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, overload

from forebay import _hints
from forebay._column import Column
from forebay._display import Display
from forebay._expr import Expr, lit
from forebay._functions import Functions
from forebay._groups import Statistics
from forebay._models import Models
from forebay._results import Results
from forebay._tables import Tables
from forebay._write import Writers


class Dataset(Tables, Functions, Statistics, Models, Results, Writers, Display):
    """Rows that are yet to be computed: a source, and the steps to apply to it.

    Readers such as `read_csv` make one. Each step returns a new dataset and reads nothing. Writing it, taking its rows
    or computing a statistic runs it, from its source each time. Rows keep their order unless a step moves them.
    """

    @overload
    def __getitem__(self, key: str) -> Column: ...

    @overload
    def __getitem__(self, key: Expr | list[str]) -> Dataset: ...

    def __getitem__(self, key: str | Expr | list[str]) -> Column | Dataset:
        """`ds["A"]` is a column, `ds[["A", "B"]]` selects columns, and `ds[ds["A"] > 1]` filters."""
        if isinstance(key, str):
            return Column.of(self, key)
        if isinstance(key, Expr):
            return self.filter(key)
        if isinstance(key, list):
            return self.select_columns(key)
        raise TypeError(
            f"a dataset's [] takes a name, a list of names or a condition, not {key!r}. "
            "Methods such as dt.year() need their parentheses."
        )

    def __setitem__(self, name: str, value: Any) -> None:
        """Sets a column of this dataset to an expression or a constant. Datasets made from it earlier are unchanged."""
        value = value._as_column() if isinstance(value, Dataset) else value
        self._become(self.with_column(name, value if isinstance(value, Expr) else lit(value)))

    def __delitem__(self, name: str) -> None:
        self._become(self.drop_columns(name))

    def _become(self, other: Dataset) -> None:
        vars(self).update(vars(other))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self.iter_rows()

    def __contains__(self, name: object) -> bool:
        """Whether there is a column of this name."""
        return name in self.columns()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Column:
            if not name.startswith("_"):
                if name not in self._known_columns:
                    self._known_columns = set(self.columns())
                if name in self._known_columns:
                    return self[name]
            raise _hints.no_attribute(self, name, _hints.DATASET)

        def __setattr__(self, name: str, value: Any) -> None:
            if not name.startswith("_"):
                raise AttributeError(f"to set a column, write ds[{name!r}] = ...; to rename some, use rename_columns")
            super().__setattr__(name, value)
