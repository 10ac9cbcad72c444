"""What a dataset is made of: a tree of calls to the engine's `Dataset`, as plain data that can be pickled."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from forebay import _native


class Plan(NamedTuple):
    """One call, and the plans that it applies to. `python/src/steps.rs` lists the calls."""

    call: str
    arguments: Any = None
    """Whatever of the call's arguments is JSON, in the shape of the engine's serde types."""
    inputs: tuple[Plan, ...] = ()
    """None for a reader, one for most steps, and several for a join, a union or a query."""
    payload: Any = None
    """What is not JSON: an Arrow table, or a user's function."""

    def build(self) -> _native.Dataset:
        """The engine's form of the plan. Nothing is read."""
        inputs = [plan.build() for plan in self.inputs]
        return _native.step(self.call, json.dumps(self.arguments), inputs, self.payload)
