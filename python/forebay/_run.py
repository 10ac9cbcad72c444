"""Runs a job. The engine works on its own threads, and this one waits for it a tenth of a second at a time without
the GIL, so Ctrl-C arrives here as usual. However the wait ends, the job is stopped and its journal saved.
"""

from __future__ import annotations

import json
from collections.abc import Generator
from typing import Any

from forebay import _errors, _native, _progress, _session
from forebay._plan import Plan
from forebay._stats import Stats


class Run:
    """One of the actions of `python/src/actions.rs`."""

    failed_rows = 0
    """Of all the jobs that this process has finished."""

    def __init__(self, plan: Plan | None, action: str, arguments: Any = None, *, overwrite: bool = False) -> None:
        self._plan, self._action, self._arguments, self._overwrite = plan, action, arguments, overwrite
        self.stats: Stats | None = None
        """Set once the action has run a job to its end."""

    def result(self) -> Any:
        (result,) = self.results()
        return result

    def results(self) -> Generator[Any]:
        """Whatever the action sends. For `stream`, that is the schema and then each batch."""
        settings = _session.settings | {"overwrite": self._overwrite}
        draws = _progress.in_notebook() and not settings.get("quiet")
        if draws:
            settings["quiet"] = True
        job = _native.Job(self._plan and self._plan.build(), self._action, self._arguments, settings, _session.cluster)
        bars = _progress.Bars(lambda: json.loads(job.progress())) if draws else None
        kind = "waiting"
        try:
            while kind != "end":
                kind, value = job.next()
                for note in job.take_notes():
                    _errors.warn(note)
                if bars:
                    bars.tick()
                if kind in ("object", "json"):
                    yield json.loads(value) if kind == "json" else value
        finally:
            job.stop()
            if bars:
                bars.close(finished=kind == "end")
        if figures := json.loads(job.progress())["stats"]:
            self.stats = stats = Stats._from_engine(figures)
            if stats.failed_rows:
                Run.failed_rows += stats.failed_rows
                _errors.warn(
                    f"{stats.failed_rows:,} of {stats.rows:,} rows failed, starting with {stats.first_failure}\n"
                    "The error column has each reason."
                )
