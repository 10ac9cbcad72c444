"""What the parts of `Dataset` share: its plan, and making the next dataset from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from forebay._plan import Plan

if TYPE_CHECKING:
    from forebay._dataset import Dataset


class Base:
    _plan: Plan

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def _then(self, call: str, arguments: Any = None, *others: Base, payload: Any = None) -> Dataset:
        from forebay._dataset import Dataset

        return Dataset(Plan(call, arguments, tuple(dataset._plan for dataset in (self, *others)), payload))
