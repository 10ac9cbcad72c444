"""`ds["A"]`: an expression that knows its dataset, and so can also be computed and printed.

With no index, a column cannot be lined up with other rows. It can be used on its own dataset and on those that
came from it by filtering, sorting or setting other columns, where it is simply evaluated again. Any other use is
refused, since it would quietly read that dataset's column of the same name.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from forebay._expr import Expr, col

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

    from forebay._base import Base
    from forebay._dataset import Dataset

    Add = Callable[[Dataset, str], Dataset]

_COMPUTED = "(computed)"
_ARGUMENT = "(argument)"


class Column(Expr):
    """One column of a dataset, or a value computed from its columns. It is lazy, like the dataset."""

    def __init__(self, tree: Any, reads: Sequence[tuple[Dataset, str]], name: str | None, add: Add | None) -> None:
        super().__init__(tree)
        self._reads = reads
        self._add = add
        self.name = name

    @classmethod
    def of(cls, dataset: Base, name: str) -> Column:
        return cls(col(name)._tree, [(dataset._copy(), name)], name, None)

    @classmethod
    def computed(cls, dataset: Base, add: Add) -> Column:
        """What a user's function gives for each row. `add(dataset, name)` appends it as a column."""
        return cls(col(_COMPUTED)._tree, [(dataset._copy(), _COMPUTED)], None, add)

    def _precedence(self) -> int:
        return 1

    def _derive(self, tree: Any, operands: Sequence[Expr]) -> Column:
        columns = [operand for operand in operands if isinstance(operand, Column)]
        adds = {column._add for column in columns if column._add}
        if len(adds) > 1:
            raise ValueError("an expression can hold one function's result; assign the others to columns first")
        name = self.name if all(column.name == self.name for column in columns) else None
        reads = {(id(read[0]), read[1]): read for column in columns for read in column._reads}
        return Column(tree, list(reads.values()), name, next(iter(adds), None))

    def _suits(self, dataset: Base) -> bool:
        def is_same(origin: Dataset, name: str) -> bool:
            if name == _COMPUTED:
                return origin._plan is dataset._plan
            then, now = origin._lineage, dataset._lineage
            return now.rows[: len(then.rows)] == then.rows and now.versions.get(name) is then.versions.get(name)

        return all(is_same(*read) for read in self._reads)

    def _apply(self, dataset: Base, step: Callable[[Base, Any], Dataset]) -> Dataset:
        """`step(dataset, tree)`, with the function's result at hand while it runs."""
        if not self._suits(dataset):
            raise ValueError(
                "this column was taken from other rows, or has changed since, and there is no index to line it up "
                "by. Take it from this dataset, use col(name), or join the two."
            )
        if self._add is None:
            return step(dataset, self._tree)
        return step(self._add(dataset._copy(), _COMPUTED), self._tree).drop_columns(_COMPUTED)

    def to_frame(self, name: str | None = None) -> Dataset:
        """A dataset of this one column."""
        origins = [origin for origin, _ in self._reads]
        origin = next((origin for origin in origins if self._suits(origin)), origins[0])
        name = name or self.name or "value"
        frame = origin.with_column(name, self).select_columns(name)
        frame._rows_to_show = origin._rows_to_show
        return frame

    def apply(self, func: Callable[..., Any], args: tuple[Any, ...] = (), **kwargs: Any) -> Column:
        """The column of what `func(value, *args, **kwargs)` returns for each value. A null is given as `None`."""
        from forebay._functions.stage import Stage

        # A class such as `str` is called on each value, and not built once for each worker.
        func = functools.partial(func) if isinstance(func, type) else func
        stage = Stage.of("apply", func, {"fn_args": args, "fn_kwargs": kwargs}, "values", name=_ARGUMENT)

        def add(rows: Dataset, name: str) -> Dataset:
            return rows.with_column(_ARGUMENT, self)._run(stage, "rows", {"column": name}).drop_columns(_ARGUMENT)

        return Column(col(_COMPUTED)._tree, self._reads, self.name, add)

    def to_pandas(self) -> pd.Series:
        return self.to_frame().to_pandas().iloc[:, 0].rename(self.name)

    def to_numpy(self) -> np.ndarray:
        return self.to_pandas().to_numpy()

    def to_list(self) -> list[Any]:
        return list(self)

    def head(self, n: int = 5) -> Column:
        return self.to_frame().head(n)[self.name or "value"]

    def tail(self, n: int = 5) -> Column:
        return self.to_frame().tail(n)[self.name or "value"]

    def unique(self) -> list[Any]:
        """The distinct values, in the order that they first appear."""
        return self.to_frame("value").unique("value")

    def count(self) -> int:
        """The number of values that are not null."""
        return self.to_frame("value").filter(col("value").is_not_null()).count()

    def sum(self) -> Any:
        return self.to_frame("value").sum("value")

    def min(self) -> Any:
        return self.to_frame("value").min("value")

    def max(self) -> Any:
        return self.to_frame("value").max("value")

    def mean(self) -> Any:
        return self.to_frame("value").mean("value")

    def std(self, ddof: int = 1) -> Any:
        return self.to_frame("value").std("value", ddof)

    def var(self, ddof: int = 1) -> Any:
        return self.to_frame("value").var("value", ddof)

    def plot(self, **options: Any) -> Any:
        """Draws the values with `pandas.Series.plot`."""
        return self.to_pandas().plot(**options)

    def __iter__(self) -> Iterator[Any]:
        return (value for row in self.to_frame().iter_rows() for value in row.values())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.to_pandas().to_numpy(dtype)

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def __str__(self) -> str:
        return str(self.to_frame())

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return self.to_frame()._repr_mimebundle_()


def apply_expression(dataset: Base, expr: Expr | str, step: Callable[[Base, Any], Dataset]) -> Dataset:
    """`step(dataset, tree)` for any kind of expression. A string is SQL."""
    if isinstance(expr, Column):
        return expr._apply(dataset, step)
    if not isinstance(expr, Expr | str):
        raise TypeError(
            f"expected an expression or a SQL string, not {expr!r}. A constant is lit(value), and methods such as "
            "dt.year() need their parentheses."
        )
    return step(dataset, expr if isinstance(expr, str) else expr._tree)
