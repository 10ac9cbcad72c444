"""A job's progress in a notebook: a bar for each stage. Terminals and logs get the command's own, from the engine."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from html import escape
from typing import Any

_FIRST_DRAW = 0.5
_DRAW_EVERY = 0.25


def ipython() -> Any:
    """The shell that this program runs in, if it is IPython's."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def in_notebook() -> bool:
    return hasattr(ipython(), "kernel")


class Bars:
    """One output of the running cell, redrawn in place. A quick job never shows it."""

    def __init__(self, progress: Callable[[], dict[str, Any]]) -> None:
        self._progress = progress
        self._next_draw = time.monotonic() + _FIRST_DRAW
        self._output: Any = None

    def tick(self) -> None:
        if time.monotonic() >= self._next_draw:
            self._draw(self._progress())
            self._next_draw = time.monotonic() + _DRAW_EVERY

    def close(self, finished: bool) -> None:
        if self._output is not None:
            self._draw(self._progress() | {"phase": "Finished" if finished else "Stopped", "ended": True})

    def _draw(self, progress: dict[str, Any]) -> None:
        bundle = {"text/html": html(progress), "text/plain": progress["phase"]}
        if self._output is None:
            from IPython.display import display

            self._output = display(bundle, raw=True, display_id=True)
        else:
            self._output.update(bundle, raw=True)


def html(progress: dict[str, Any]) -> str:
    stats, total, rows = progress["stats"], progress["total"], []
    if stats is None:
        bar = "" if progress.get("ended") else _bar(progress["done"], total)
        return f"<div>{escape(progress['phase'])} {bar}</div>"
    seconds = stats["seconds"] or 1
    for stage in stats["stages"]:
        done = stage["rows"]
        if progress["phase"] == "Finished":
            bar = _bar(1, 1)
        else:
            bar = _bar(done, total) if total or not progress.get("ended") else ""
        busy = min(stage["busy_seconds"] / stage["threads"] / seconds, 1)
        cells = [escape(stage["name"]), bar, f"{done:,} rows", f"{done / seconds:,.1f} rows/s", f"{busy:.0%} busy"]
        rows.append("<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    parts = [f"{progress['phase']}: {stats['seconds']:.0f} s"]
    computed = stats["rows"] - stats["reused_rows"]
    if total and computed and not progress.get("ended"):
        parts.append(f"{max(total - stats['rows'], 0) * seconds / computed:,.0f} s left")
    parts += [f"{stats[f'{what}_rows']:,} {what}" for what in ("failed", "reused") if stats[f"{what}_rows"]]
    return f"<div>{escape(', '.join(parts))}</div><table>{''.join(rows)}</table>"


def _bar(done: int, total: int | None) -> str:
    return f'<progress value="{done}" max="{total}"></progress>' if total else "<progress></progress>"
