"""Expressions: `col`, `lit`, and what can be computed from them. The engine evaluates them, with no Python per row."""

from __future__ import annotations

import datetime
import decimal
import math
import numbers
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from forebay import _arguments, _hints

if TYPE_CHECKING:
    from typing_extensions import Self

E = TypeVar("E", bound="Expr")

_TYPES = {
    "bool": "Boolean",
    "date32[day]": "Date32",
    "double": "Float64",
    "float": "Float32",
    "large_string": "LargeUtf8",
    "string": "Utf8",
    **{f"{sign}int{bits}": f"{sign.upper()}Int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"timestamp[{unit}]": f"Timestamp({unit})" for unit in ("s", "ms", "us", "ns")},
}
_TYPE_ALIASES = {"float": "double", "int": "int64", "date": "date32", "datetime": "timestamp[us]", "text": "string"}


class Expr:
    """A value for each row. Combine conditions with `&`, `|` and `~`, and put each in parentheses."""

    __array_ufunc__ = None  # NumPy's scalars then leave `np.float64(2) * col("a")` to this class.

    def __init__(self, tree: Any) -> None:
        self._tree = tree

    def _precedence(self) -> int:
        """Of the operands of one operation, the one with the most decides what kind of thing the result is."""
        return 0

    def _derive(self, tree: Any, operands: Sequence[Expr]) -> Any:
        return Expr(tree)

    def _call(self, name: str, *others: Any, reflected: bool = False) -> Self:
        operands: list[Expr] = [self, *(other if isinstance(other, Expr) else lit(other) for other in others)]
        if reflected:
            operands.reverse()
        tree = {"call": [name, [operand._tree for operand in operands]]}
        return max(operands, key=lambda operand: operand._precedence())._derive(tree, operands)

    def _logic(self, name: str, other: Any) -> Self:
        # `col("t").dt.year == 1970`, which lacks its parentheses, is False, and would quietly match no row.
        if not isinstance(other, Expr):
            raise TypeError(
                f"& and | join two conditions, and {other!r} is not one. Put each comparison in parentheses, "
                "and call methods such as dt.year()."
            )
        return self._call(name, other)

    def __add__(self, other: Any) -> Self:
        return self._call("+", other)

    def __radd__(self, other: Any) -> Self:
        return self._call("+", other, reflected=True)

    def __sub__(self, other: Any) -> Self:
        return self._call("-", other)

    def __rsub__(self, other: Any) -> Self:
        return self._call("-", other, reflected=True)

    def __mul__(self, other: Any) -> Self:
        return self._call("*", other)

    def __rmul__(self, other: Any) -> Self:
        return self._call("*", other, reflected=True)

    def __truediv__(self, other: Any) -> Self:
        return self._call("/", other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._call("/", other, reflected=True)

    def __floordiv__(self, other: Any) -> Self:
        return self._call("//", other)

    def __rfloordiv__(self, other: Any) -> Self:
        return self._call("//", other, reflected=True)

    def __mod__(self, other: Any) -> Self:
        return self._call("%", other)

    def __rmod__(self, other: Any) -> Self:
        return self._call("%", other, reflected=True)

    def __pow__(self, other: Any) -> Self:
        return self._call("**", other)

    def __rpow__(self, other: Any) -> Self:
        return self._call("**", other, reflected=True)

    def __neg__(self) -> Self:
        return self._call("neg")

    def __abs__(self) -> Self:
        return self.abs()

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        return self._call("==", _comparable(other))

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        return self._call("!=", _comparable(other))

    def __lt__(self, other: Any) -> Self:
        return self._call("<", other)

    def __le__(self, other: Any) -> Self:
        return self._call("<=", other)

    def __gt__(self, other: Any) -> Self:
        return self._call(">", other)

    def __ge__(self, other: Any) -> Self:
        return self._call(">=", other)

    def __and__(self, other: Expr) -> Self:
        return self._logic("and", other)

    def __rand__(self, other: Expr) -> Self:
        return self._logic("and", other)

    def __or__(self, other: Expr) -> Self:
        return self._logic("or", other)

    def __ror__(self, other: Expr) -> Self:
        return self._logic("or", other)

    def __invert__(self) -> Self:
        return self._call("not")

    def __bool__(self) -> NoReturn:
        raise TypeError("an expression has a value for each row: use &, | and ~ for and, or and not, and is_in for in")

    def __repr__(self) -> str:
        return _spelled(self._tree)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise _hints.no_attribute(self, name, _hints.EXPRESSION)

    def is_null(self) -> Self:
        return self._call("is_null")

    def is_not_null(self) -> Self:
        return self._call("is_not_null")

    def is_nan(self) -> Self:
        return self._call("is_nan")

    def is_in(self, values: Iterable[Any]) -> Self:
        if isinstance(values, str):
            raise TypeError(f"is_in takes a list of values, such as [{values!r}]")
        return self._call("is_in", *values)

    def not_in(self, values: Iterable[Any]) -> Self:
        return ~self.is_in(values)

    def between(self, left: Any, right: Any) -> Self:
        """Whether the value is from `left` to `right`, both included."""
        return self._call("between", left, right)

    def during(self, start: str | None, end: str | None = "") -> Self:
        """Whether a time is in a period such as `"2021-01"`, or from the start of one to the end of another.

        This is pandas' `.loc[start]` and `.loc[start:end]`. `None` leaves that side open.
        """
        return self._call("during", start, start if end == "" else end)

    def fillna(self, value: Any) -> Self:
        return self._call("coalesce", value)

    def where(self, condition: Expr, other: Any = None) -> Self:
        """This value where the condition holds, and `other` elsewhere."""
        return condition._call("if_else", self, other)  # type: ignore[return-value]

    def cast(self, dtype: Any) -> Self:
        """Converts to a type such as `int`, `"float32"` or `pyarrow.string()`. A float is truncated to an integer."""
        import pyarrow as pa

        if not isinstance(dtype, pa.DataType):
            name = getattr(dtype, "__name__", str(dtype)).lower()
            dtype = pa.type_for_alias(_TYPE_ALIASES.get(name, name))
        return self._derive({"cast": [self._tree, _arguments.one_of("the type", str(dtype), _TYPES)]}, [self])

    def abs(self) -> Self:
        return self._call("abs")

    def round(self, decimals: int = 0) -> Self:
        """Rounds halves to the even neighbour, as Python does."""
        return self._call("round", decimals)

    def floor(self) -> Self:
        return self._call("floor")

    def ceil(self) -> Self:
        return self._call("ceil")

    def ln(self) -> Self:
        return self._call("ln")

    def exp(self) -> Self:
        return self._call("exp")

    @property
    def dt(self) -> Times[Self]:
        """The parts of a date or a timestamp."""
        return Times(self)

    @property
    def str(self) -> Text[Self]:
        """Operations on text."""
        return Text(self)


class Text(Generic[E]):
    def __init__(self, text: E) -> None:
        self._call = text._call

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            raise _hints.no_attribute(self, name, _hints.EXPRESSION)

    def lower(self) -> E:
        return self._call("lower")

    def upper(self) -> E:
        return self._call("upper")

    def len(self) -> E:
        """The number of characters."""
        return self._call("len")

    def strip(self) -> E:
        return self._call("strip")

    def lstrip(self) -> E:
        return self._call("lstrip")

    def rstrip(self) -> E:
        return self._call("rstrip")

    def slice(self, start: int = 0, stop: int | None = None) -> E:
        """The characters `[start:stop]`."""
        return self._call("slice", start, stop)

    def starts_with(self, prefix: str | Expr) -> E:
        return self._call("starts_with", prefix)

    def ends_with(self, suffix: str | Expr) -> E:
        return self._call("ends_with", suffix)

    def contains(self, text: str | Expr) -> E:
        """Whether it holds this very text. `match_regex` takes a pattern."""
        return self._call("contains", text)

    def match_regex(self, pattern: str) -> E:
        """Whether the pattern is found anywhere."""
        return self._call("regexp_like", pattern)

    def replace(self, text: str | Expr, replacement: str | Expr) -> E:
        return self._call("replace", text, replacement)

    def replace_regex(self, pattern: str, replacement: str) -> E:
        r"""Replaces every match. `\1` in the replacement is the first group."""
        return self._call("regexp_replace", pattern, replacement, "g")


class Times(Generic[E]):
    def __init__(self, time: E) -> None:
        self._call = time._call

    def year(self) -> E:
        return self._call("year")

    def quarter(self) -> E:
        return self._call("quarter")

    def month(self) -> E:
        return self._call("month")

    def week(self) -> E:
        """The ISO week."""
        return self._call("week")

    def day(self) -> E:
        return self._call("day")

    def day_of_week(self) -> E:
        """Monday is 0."""
        return self._call("day_of_week")

    def day_of_year(self) -> E:
        return self._call("day_of_year")

    def hour(self) -> E:
        return self._call("hour")

    def minute(self) -> E:
        return self._call("minute")

    def second(self) -> E:
        return self._call("second")

    def date(self) -> E:
        return self._call("date")

    def strftime(self, pattern: str) -> E:
        return self._call("strftime", pattern)


def col(name: str) -> Expr:
    """The column of this name, exactly as it is written."""
    if not isinstance(name, str):
        raise TypeError(f"a column's name is a string, not {name!r}")
    return Expr({"col": name})


def lit(value: Any) -> Expr:
    """A constant: `None`, a bool, a number, a string, a date, a datetime or a timedelta."""
    if isinstance(value, decimal.Decimal) and value.is_finite():
        digits = f"{value:f}"
        return Expr({"cast": [{"lit": digits}, f"Decimal128(38, {len(digits.partition('.')[2])})"]})
    return Expr({"lit": constant(value)})


def constant(value: Any) -> Any:
    """A Python, NumPy or pandas scalar as the engine's `Value`."""
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
        import pandas as pd

        convert = {"M": pd.Timestamp, "m": pd.Timedelta}.get(value.dtype.kind)
        value = convert(value) if convert else value.item()
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": "NaN" if math.isnan(value) else str(value)}
    if isinstance(value, datetime.datetime):
        return {"timestamp": value.isoformat()}
    if isinstance(value, datetime.date):
        return {"date": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"duration": value // datetime.timedelta(microseconds=1) * 1000 + getattr(value, "nanoseconds", 0)}
    advice = "Did you leave out its ()?" if callable(value) else "To add values row by row, join another dataset."
    raise TypeError(f"a {type(value).__name__} is neither an expression nor a constant. {advice}")


def _comparable(other: object) -> object:
    if other is None:
        raise TypeError("nothing equals a missing value: use is_null() or is_not_null()")
    return other


def _spelled(tree: Any) -> str:
    ((kind, content),) = tree.items()
    if kind == "call":
        name, operands = content[0], [_spelled(operand) for operand in content[1]]
        return f"{name}({', '.join(operands)})" if name.isidentifier() else f"({f' {name} '.join(operands)})"
    return f"cast({_spelled(content[0])}, {content[1]})" if kind == "cast" else f"{kind}({content!r})"
