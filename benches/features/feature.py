"""What describes a feature.

The modules that list features import nothing but the standard library, so that a peer's process pays for its own imports
and for no others. Every job runs in the folder of its inputs, and writes under `out`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

INTERFACES = ("CLI", "Python", "Rust")
SIZES = ("small", "large")
PARQUET, ARROW = "out/answer.parquet", "out/answer.arrow"

# Given a library of libraries.py, it returns that library's table, or None if it has written the output itself.
Job = Callable[[Any], Any]


@dataclass(frozen=True)
class Feature:
    name: str
    title: str
    # At each size.
    rows: tuple[int, ...]
    # Names that inputs.py knows.
    inputs: Sequence[str]
    cli: Sequence[str] | None
    python: Job
    # The first one's answer is the one that all others must give.
    peers: dict[str, Job]
    # Tools of another class, which run at the last size and only appear in the notes.
    others: dict[str, Job] = field(default_factory=dict)
    # Whether driver.rs has it.
    rust: bool = True
    # With None, a call gives its table in memory, and a whole process writes Parquet.
    output: str | None = None
    # The columns that are compared, if not all; and keys to sort by first, if the peers' order is not defined.
    compared: Sequence[str] = ()
    keys: Sequence[str] = ()
    # The share of rows that must be the same. Models differ on near-ties.
    agreement: float = 1.0
    # Whether Python and Rust are timed as whole processes too.
    whole_process: bool = False
    notes_memory: bool = False
    # Whether the photos are also served from S3.
    needs_bucket: bool = False
