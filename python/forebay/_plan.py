"""What a dataset is made of: a tree of calls to the engine's `Dataset`, as plain data that can be pickled."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from forebay import _native


class Plan(NamedTuple):
    """One call, and the plans that it applies to. `python/src/steps.rs` lists the calls."""

    call: str
    arguments: Any = None
    """Those of the call's arguments that are plain data, in the shape of the engine's serde types."""
    inputs: tuple[Plan, ...] = ()
    """None for a reader, one for most steps, and several for a join, a union or a query."""
    payload: Any = None
    """An Arrow table, a user's function, or a dataset that the engine made."""

    def build(self) -> _native.Dataset:
        """The engine's form of the plan. Nothing is read."""
        first: list[_native.Dataset] = []
        for plan in self.chain():
            others = [other.build() for other in plan.inputs[1:]]
            first = [_native.step(plan.call, plan.arguments, first + others, plan.payload)]
        return first[0]

    def chain(self) -> list[Plan]:
        """The calls from the reader to this one, along each call's first input."""
        chain = [self]
        while chain[-1].inputs:
            chain.append(chain[-1].inputs[0])
        return chain[::-1]

    def walk(self) -> Iterator[Plan]:
        """Every call of the tree."""
        for plan in self.chain():
            yield plan
            for other in plan.inputs[1:]:
                yield from other.walk()
