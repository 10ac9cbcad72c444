"""How a dataset looks in a terminal or a notebook: its first rows, unless showing them would run a model."""

from __future__ import annotations

import re
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from forebay import _arguments, _progress
from forebay._base import Base
from forebay._plan import Plan
from forebay._run import Run
from forebay._stats import count_of_rows

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS = 20
_MOST_ROWS = 200
_CELL_WIDTH = 60
_MODELS = ("classify", "embed", "generate")
_MODEL_IN_SQL = re.compile(rf"\b({'|'.join(_MODELS)})\s*\(", re.IGNORECASE)


class Preview(NamedTuple):
    names: list[str]
    types: list[str]
    rows: list[list[str]]
    footer: str

    @classmethod
    def of(cls, table: pa.Table | pa.RecordBatch, footer: str) -> Preview:
        from forebay._images import IMAGE

        types = ["image" if field.type == IMAGE else _shorten(str(field.type), 24) for field in table.schema]
        columns = [
            ["<photo>" if cell.is_valid and column.type == IMAGE else _cell(cell.as_py()) for cell in column]
            for column in table.columns
        ]
        return cls(table.column_names, types, [list(row) for row in zip(*columns, strict=True)], footer)

    def text(self) -> str:
        lines = [[_printable(cell) for cell in line] for line in (self.names, self.types, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(2, ["-" * width for width in widths])
        return "\n".join([*("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines), self.footer])

    def html(self) -> str:
        def line(tag: str, cells: list[str], style: str = "") -> str:
            return "<tr>" + "".join(f"<{tag}{style}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        head = line("th", self.names) + line("th", self.types, ' style="font-weight: normal; opacity: 0.6"')
        body = "".join(line("td", row) for row in self.rows)
        # The classes keep MathJax away from cells that hold dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore"><thead>{head}</thead><tbody>{body}</tbody></table>'
        return f"{table}<p>{escape(self.footer)}</p>"


class Display(Base):
    def show(self, limit: int = _ROWS) -> None:
        """Prints the first rows, running any model on them."""
        print(self._preview(_arguments.whole("limit", limit)).text())

    def __str__(self) -> str:
        return self._preview().text()

    def __repr__(self) -> str:
        # Debuggers and test runners call this unasked, so only `head` and `tail` make it call a user's function.
        if self._rows_to_show is None and any(_is_function(plan) for plan in self._plan.walk()):
            return f"Dataset({' -> '.join(plan.call for plan in self._plan.chain())})"
        return str(self)

    def _repr_html_(self) -> str:
        return self._preview().html()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        try:
            preview = self._preview()
        except Exception:
            # Left to itself, IPython would run the job and report its error once more for each other form.
            if not (shell := _progress.ipython()):
                raise
            shell.showtraceback()
            return {"text/plain": "", "text/html": ""}
        return {"text/plain": preview.text(), "text/html": preview.html()}

    def _preview(self, limit: int | None = None) -> Preview:
        """A model runs only if rows were asked for: by `limit` here, or by `head` or `tail`."""
        dataset = self._copy()
        if limit is None and self._rows_to_show is not None:
            limit = min(self._rows_to_show, _MOST_ROWS)
        if limit is None and any(_is_model(plan) for plan in self._plan.walk()):
            return Preview.of(dataset.schema().empty_table(), "Not run yet: head() or materialize() runs the model")
        limit = _ROWS if limit is None else limit
        if self._plan.call == "materialized":
            return Preview.of(dataset.to_arrow(limit), f"{count_of_rows(dataset.count())}, in memory")
        table, is_certain = Run(self._plan, "glance", limit + 1).results()
        footer = f"The first {count_of_rows(limit)}" if len(table) > limit else count_of_rows(len(table))
        footer += "" if is_certain else ". Later rows may change the types; schema() reads them all."
        return Preview.of(table.slice(0, limit), footer)


def _is_model(plan: Plan) -> bool:
    return plan.call in _MODELS or (plan.call == "sql" and bool(_MODEL_IN_SQL.search(plan.arguments[0])))


def _is_function(plan: Plan) -> bool:
    return plan.payload is not None and plan.call not in ("from_arrow", "materialized", "search")


def _cell(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(item, float) for item in value):
        return f"[{', '.join(map(_cell, value[:3]))}{f', … {len(value):,} in all' if len(value) > 3 else ''}]"
    if isinstance(value, float):
        return f"{value:.6g}" if abs(value) < 1e5 else f"{value:.12g}"
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes>"
    return "null" if value is None else _shorten(str(value), _CELL_WIDTH)


def _shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _printable(text: str) -> str:
    """A cell's control characters must not reach the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
