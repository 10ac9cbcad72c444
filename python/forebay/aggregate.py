"""The statistics that `aggregate` takes, as in `ds.groupby("state").aggregate(Count(), Mean("amount"))`.

Each passes over nulls. `on` is a column, or by default every column that the statistic suits. In `alias_name`,
`{}` stands for the column's name.
"""

from __future__ import annotations

from typing import Any

from forebay import _arguments

__all__ = ["Aggregate", "Corr", "Count", "First", "Last", "Max", "Mean", "Min", "Std", "Sum", "Var"]


class Aggregate:
    """A statistic of a column."""

    def __init__(self, on: str | None = None, *, alias_name: str | None = None) -> None:
        self.on = on
        self.alias_name = alias_name

    def _function(self) -> Any:
        return type(self).__name__.lower()

    def _to_engine(self) -> dict[str, Any]:
        return {"function": self._function(), "column": self.on, "name": self.alias_name}


class Count(Aggregate):
    """The rows, as `count()`, or with `on` the values that are not null."""

    def _function(self) -> Any:
        return "rows" if self.on is None else "count"


class Sum(Aggregate):
    """The total. One that does not fit its integer type stops the job."""


class Min(Aggregate):
    """The smallest value."""


class Max(Aggregate):
    """The largest value."""


class Mean(Aggregate):
    """The arithmetic mean."""


class First(Aggregate):
    """The first value that is not null, in input order."""


class Last(Aggregate):
    """The last value that is not null, in input order."""


class _Spread(Aggregate):
    def __init__(self, on: str | None = None, ddof: int = 1, *, alias_name: str | None = None) -> None:
        super().__init__(on, alias_name=alias_name)
        self.ddof = _arguments.whole("ddof", ddof)

    def _function(self) -> Any:
        return {super()._function(): {"ddof": self.ddof}}


class Std(_Spread):
    """The standard deviation, by default of a sample."""


class Var(_Spread):
    """The variance, by default of a sample."""


class Corr(Aggregate):
    """Pearson's correlation of two columns."""

    def __init__(self, on: str, other: str, *, alias_name: str | None = None) -> None:
        super().__init__(on, alias_name=alias_name)
        self.other = other

    def _function(self) -> Any:
        return {"corr": {"with": self.other}}
