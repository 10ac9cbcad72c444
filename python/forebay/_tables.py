"""The steps that choose, add, order and combine rows and columns."""

from __future__ import annotations

import datetime
import functools
import json
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from forebay import _arguments, _native
from forebay._arguments import Names
from forebay._base import Base
from forebay._column import apply_expression
from forebay._expr import Expr, col, constant
from forebay._groups import period

if TYPE_CHECKING:
    from forebay._dataset import Dataset

NullPosition = Literal["first", "last"]
JoinType = Literal["inner", "left_outer", "right_outer", "full_outer"]
_JOINS = {"inner": "inner", "left_outer": "left", "right_outer": "right", "full_outer": "outer"}


class Tables(Base):
    def select_columns(self, cols: Names) -> Dataset:
        """Keeps these columns, in this order."""
        return self._then("select", _arguments.names(cols), lineage=self._lineage)

    def drop_columns(self, cols: Names) -> Dataset:
        return self._then("drop_columns", _arguments.names(cols), lineage=self._lineage)

    def rename_columns(self, names: Mapping[str, str] | Sequence[str]) -> Dataset:
        """Takes `{old: new}`, or a new name for every column."""
        if not isinstance(names, Mapping):
            old, new = self._copy().columns(), _arguments.names(names)
            if len(old) != len(new):
                raise ValueError(f"{len(new)} names were given for the {len(old)} columns {', '.join(old)}")
            names = dict(zip(old, new, strict=True))
        return self._then("rename_columns", list(names.items()), lineage=self._lineage.setting(names.values()))

    def with_column(self, column_name: str, expr: Expr | str) -> Dataset:
        """Adds a column at the end, or replaces one in its place. A string is SQL."""
        (name,) = _arguments.names([column_name])
        lineage = self._lineage.setting([name])
        return apply_expression(self, expr, lambda rows, tree: rows._then("with_column", [name, tree], lineage=lineage))

    def filter(
        self, fn: Expr | str | Callable[..., Any] | None = None, expr: Expr | str | None = None, **options: Any
    ) -> Dataset:
        """Keeps the rows for which an expression, a SQL condition or a function of the row is true.

        An expression on a model's input columns is applied before the model, even if it is written after it. A
        function takes the `options` of `map`.
        """
        if (fn is None) == (expr is None):
            raise TypeError("filter takes one condition")
        if callable(fn):
            return self._copy()._filter_by_function(fn, **options)
        if options:
            raise TypeError(f"{', '.join(options)}: only a filter by a function takes options")
        lineage = self._lineage.narrowed()
        condition: Any = expr if fn is None else fn
        return apply_expression(self, condition, lambda rows, tree: rows._then("filter", tree, lineage=lineage))

    def dropna(self, subset: Names | None = None) -> Dataset:
        """Leaves out the rows that have a null in one of these columns, or by default in any."""
        columns = self._copy().columns() if subset is None else _arguments.names(subset)
        return self.filter(functools.reduce(operator.and_, (col(name).is_not_null() for name in columns)))

    def drop_duplicates(self, subset: Names | None = None) -> Dataset:
        """Keeps the first of the rows that agree on these columns, or by default on all."""
        return self._then("distinct", _arguments.names(subset), lineage=self._lineage.narrowed())

    def limit(self, limit: float) -> Dataset:
        """Keeps the first rows. After a model, only those reach it."""
        return self._then("limit", _arguments.whole("limit", limit), lineage=self._lineage.narrowed())

    def head(self, n: int = 5) -> Dataset:
        """The first rows, to look at. Showing them runs any model on them."""
        rows = self.limit(_arguments.whole("n", n))
        rows._rows_to_show = int(n)
        return rows

    def tail(self, n: int = 5) -> Dataset:
        """The last rows, to look at."""
        rows = self._then("tail", _arguments.whole("n", n), lineage=self._lineage.narrowed())
        rows._rows_to_show = int(n)
        return rows

    def sort(
        self,
        key: Names,
        descending: bool | Sequence[bool] = False,
        *,
        na_position: NullPosition | Sequence[NullPosition] = "last",
    ) -> Dataset:
        """Sorts by one column or several, keeping ties in their order. The options may be given for each key."""
        columns = _arguments.names(key)

        def for_each_key(name: str, value: Any, meanings: dict[Any, bool]) -> list[bool]:
            values = (
                list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value] * len(columns)
            )
            if len(values) != len(columns):
                raise ValueError(f"{name} has {len(values)} values for {len(columns)} keys")
            return [_arguments.one_of(name, value, meanings) for value in values]

        directions = for_each_key("descending", descending, {True: True, False: False})
        nulls = for_each_key("na_position", na_position, {"first": True, "last": False})
        keys = [
            {"column": column, "descending": down, "nulls_first": first}
            for column, down, first in zip(columns, directions, nulls, strict=True)
        ]
        return self._then("sort", keys, lineage=self._lineage.narrowed())

    def random_shuffle(self, *, seed: int | None = None) -> Dataset:
        """Puts the rows in a random order, which is the same for every run of this dataset."""
        return self._then("shuffle", _arguments.seed(seed), lineage=self._lineage.narrowed())

    def union(self, *other: Dataset) -> Dataset:
        """These rows, then those of the others. Columns are matched by name, and a missing one is null."""
        return functools.reduce(lambda rows, more: rows._then("union", None, _dataset(more)), other, self._copy())

    def join(
        self,
        ds: Dataset,
        join_type: JoinType = "inner",
        *,
        on: Names,
        right_on: Names | None = None,
        left_suffix: str | None = None,
        right_suffix: str | None = None,
    ) -> Dataset:
        """Pairs the rows whose keys are equal. A null key matches nothing.

        Other columns that both sides have get the suffixes: by default none on the left, and `_right`.
        """
        how = _arguments.given(
            how=_arguments.one_of("join_type", join_type, _JOINS),
            on=_arguments.names(on),
            right_on=_arguments.names(right_on),
            left_suffix=left_suffix,
            right_suffix=right_suffix,
        )
        return self._then("join", how, _dataset(ds))

    def melt(
        self,
        id_vars: Names | None = None,
        value_vars: Names | None = None,
        var_name: str | None = None,
        value_name: str | None = None,
    ) -> Dataset:
        """Turns columns into rows of `variable` and `value`, as pandas does."""
        columns = {"id_vars": _arguments.names(id_vars), "value_vars": _arguments.names(value_vars)}
        return self._then("melt", columns | _arguments.given(var_name=var_name, value_name=value_name))

    def repartition(
        self,
        num_blocks: int | None = None,
        target_num_rows_per_block: int | None = None,
        *,
        partition_size: int | str | None = None,
        divisions: Sequence[Any] | None = None,
        freq: str | datetime.timedelta | None = None,
        on: str | None = None,
    ) -> Dataset:
        """Cuts the rows into partitions: the units of `map_partitions`, `partitions` and `write_csv("*.csv")`.

        Speed does not depend on them. Give one of the five ways to cut.

        Args:
            num_blocks: So many partitions of equal length.
            target_num_rows_per_block: Partitions of so many rows.
            partition_size: Partitions of so many bytes, or a size such as `"100MB"`.
            divisions: The first value of each partition, and then the last value of all.
            freq: A partition for each period, such as `"1D"`.
            on: The column of `divisions` and `freq`. By default the one that the dataset is sorted by.
        """
        ways: list[dict[str, Any]] = []
        if num_blocks is not None:
            ways.append({"count": _arguments.whole("num_blocks", num_blocks, 1)})
        if target_num_rows_per_block is not None:
            ways.append({"rows": _arguments.whole("target_num_rows_per_block", target_num_rows_per_block, 1)})
        if partition_size is not None:
            ways.append({"bytes": json.loads(_native.parse("partition_size", str(partition_size)))})
        if divisions is not None:
            ways.append({"boundaries": {"on": on, "starts": [constant(start) for start in list(divisions)[1:-1]]}})
        if freq is not None:
            ways.append({"period": {"on": on, "every": period(freq)}})
        if len(ways) != 1:
            raise TypeError("give one of num_blocks, target_num_rows_per_block, partition_size, divisions and freq")
        return self._then("repartition", ways[0], lineage=self._lineage.narrowed())

    @property
    def partitions(self) -> Partitions:
        """Each partition as a dataset, by its number: `ds.partitions[0]`. Each file of a table starts as one."""
        return Partitions(self._copy())


class Partitions:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return self._dataset.num_blocks()

    def __iter__(self) -> Iterator[Dataset]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Dataset:
        if (number := operator.index(number)) < 0:
            number = range(len(self))[number]
        return self._dataset._then("partition", number, lineage=self._dataset._lineage.narrowed())


def _dataset(other: Base) -> Base:
    if not isinstance(other, Base):
        raise TypeError(f"expected a Dataset, not a {type(other).__name__}; from_pandas and from_arrow make one")
    return other
