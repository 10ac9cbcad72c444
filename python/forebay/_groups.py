"""Statistics of a whole dataset, of its groups, of periods of time and of rolling windows."""

from __future__ import annotations

import copy
import datetime
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from forebay import _arguments, _hints
from forebay._arguments import Names
from forebay._base import Base
from forebay.aggregate import Aggregate, Count, First, Last, Max, Mean, Min, Std, Sum, Var

if TYPE_CHECKING:
    from typing_extensions import Self

    from forebay._dataset import Dataset


class Groups:
    """Sets of rows that each get one row of statistics. `on`, or `[...]` before it, chooses the columns."""

    def __init__(self, dataset: Dataset, call: str, arguments: Any) -> None:
        self._dataset, self._call, self._arguments = dataset, call, arguments
        self._selected: list[str] = []

    def __getitem__(self, columns: Names) -> Self:
        narrowed = copy.copy(self)
        narrowed._selected = _arguments.names(columns)
        return narrowed

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Self:
            if not name.startswith("_") and name in self._dataset:
                return self[name]
            raise _hints.no_attribute(self, name, _hints.GROUPS)

    def __iter__(self) -> Any:
        raise TypeError("groups cannot be looped over; give a function to map_groups")

    def aggregate(self, *aggregates: Aggregate) -> Dataset:
        """Several statistics in one pass. They come from `forebay.aggregate`."""
        return self._dataset._then(self._call, [self._arguments, _to_engine(aggregates)])

    def _each(self, statistic: Callable[..., Aggregate], on: Names | None, *more: Any) -> Dataset:
        return self.aggregate(*_for_each(statistic, self._selected if on is None else on, *more))

    def count(self, on: Names | None = None) -> Dataset:
        """The rows, as the column `count()`; or for chosen columns, their values that are not null."""
        return self._each(Count, on)

    def sum(self, on: Names | None = None) -> Dataset:
        return self._each(Sum, on)

    def min(self, on: Names | None = None) -> Dataset:
        return self._each(Min, on)

    def max(self, on: Names | None = None) -> Dataset:
        return self._each(Max, on)

    def mean(self, on: Names | None = None) -> Dataset:
        return self._each(Mean, on)

    def std(self, on: Names | None = None, ddof: int = 1) -> Dataset:
        return self._each(Std, on, ddof)

    def var(self, on: Names | None = None, ddof: int = 1) -> Dataset:
        return self._each(Var, on, ddof)

    def first(self, on: Names | None = None) -> Dataset:
        return self._each(First, on)

    def last(self, on: Names | None = None) -> Dataset:
        return self._each(Last, on)


class Windows(Groups):
    """A window for each row. Columns that get no statistic stay as they are."""

    def count(self, on: Names | None = None) -> Dataset:
        """The values in the window that are not null."""
        return self._each(_Values, on)


class _Values(Aggregate):
    def _function(self) -> Any:
        return "count"


class GroupedData(Groups):
    """The rows of a dataset, by key. Results are sorted by key."""

    def map_groups(self, fn: Callable[..., Any], **options: Any) -> Dataset:
        """Calls `fn` with all the rows of each group. It takes `batch_format`, and the options of `Dataset.map`."""
        keys, dropna = self._arguments
        dataset = self._dataset.dropna(keys) if dropna and keys else self._dataset
        if self._selected:
            dataset = dataset.select_columns(list(dict.fromkeys(keys + self._selected)))
        return dataset._map_groups(keys, fn, **options)


class Statistics(Base):
    def groupby(self, key: Names | None, *, dropna: bool = False) -> GroupedData:
        """Groups the rows by one column or several. A null key is a group too, unless `dropna`."""
        return GroupedData(self._copy(), "group_by", [_arguments.names(key), dropna])

    def resample(self, rule: str | datetime.timedelta, *, on: str | None = None) -> Groups:
        """Groups the rows into pandas' bins of time, such as `"90min"`, `"1D"`, `"1W"` or `"MS"`, empty ones too.

        `on` is by default the column that the dataset is sorted by.
        """
        return Groups(self._copy(), "resample", {"every": period(rule), "on": on})

    def rolling(
        self, window: int | str | datetime.timedelta, *, min_periods: int | None = None, on: str | None = None
    ) -> Groups:
        """For each row, the window that ends with it: a number of rows, or a span of time such as `"5min"`."""
        is_time = isinstance(window, str | datetime.timedelta)
        size = {"time": period(window)} if is_time else {"rows": _arguments.whole("window", window, 1)}  # type: ignore[arg-type]
        return Windows(self._copy(), "rolling", {"window": size, "on": on, "min_periods": min_periods})

    def cumsum(self, on: Names | None = None) -> Dataset:
        """Replaces columns, by default the numeric ones, with their running totals."""
        return self._then("cumsum", _arguments.names(on))

    def describe(self) -> Dataset:
        """The count, mean, standard deviation, extremes and quartiles of each numeric column."""
        return self._then("describe")

    def corr(self) -> Dataset:
        """Pearson's correlation of each pair of numeric columns."""
        return self._then("corr")

    def aggregate(self, *aggregates: Aggregate) -> dict[str, Any]:
        """Computes statistics from `forebay.aggregate` over all the rows, in one pass."""
        totals = self._then("aggregate", _to_engine(aggregates))
        (row,) = totals.take_all()
        self._stats = totals._stats
        return row

    def _total(self, statistic: Callable[..., Aggregate], on: Names | None, *more: Any) -> Any:
        row = self.aggregate(*_for_each(statistic, on, *more))
        return next(iter(row.values())) if isinstance(on, str) else row

    def sum(self, on: Names | None = None) -> Any:
        """The total of one column; or for a list, or by default every column that has one, `{"sum(a)": ...}`."""
        return self._total(Sum, on)

    def min(self, on: Names | None = None) -> Any:
        """The smallest value. `on` and the result are as for `sum`."""
        return self._total(Min, on)

    def max(self, on: Names | None = None) -> Any:
        """The largest value. `on` and the result are as for `sum`."""
        return self._total(Max, on)

    def mean(self, on: Names | None = None) -> Any:
        """The mean. `on` and the result are as for `sum`."""
        return self._total(Mean, on)

    def std(self, on: Names | None = None, ddof: int = 1) -> Any:
        """The standard deviation. `on` and the result are as for `sum`."""
        return self._total(Std, on, ddof)

    def var(self, on: Names | None = None, ddof: int = 1) -> Any:
        """The variance. `on` and the result are as for `sum`."""
        return self._total(Var, on, ddof)


def period(span: str | datetime.timedelta) -> str:
    if not isinstance(span, datetime.timedelta):
        return span
    return f"{span // datetime.timedelta(microseconds=1)}us" if span.microseconds else f"{span.total_seconds():.0f}s"


def _for_each(statistic: Callable[..., Aggregate], on: Names | None, *more: Any) -> list[Aggregate]:
    return [statistic(column, *more) for column in _arguments.names(on)] or [statistic(None, *more)]


def _to_engine(aggregates: tuple[Aggregate, ...]) -> list[dict[str, Any]]:
    if not aggregates or not all(isinstance(aggregate, Aggregate) for aggregate in aggregates):
        raise TypeError('aggregate takes statistics from forebay.aggregate, as in aggregate(Count(), Mean("amount"))')
    return [aggregate._to_engine() for aggregate in aggregates]
