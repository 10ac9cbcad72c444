"""The figures of a run."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Record = TypeVar("Record", bound="DataclassInstance")


@dataclass(frozen=True)
class StageStats:
    """What one stage did. Its times are summed over its threads."""

    name: str
    threads: int
    rows: int
    busy_seconds: float
    waiting_seconds: float


@dataclass(frozen=True, repr=False)
class Stats:
    """What a run did. The fields are those that the command's `--stats` writes."""

    rows: int
    failed_rows: int
    reused_rows: int
    cut_off_rows: int
    written_rows: int
    skipped_files: int
    first_failure: str | None
    seconds: float
    load_seconds: float
    device: str | None
    precision: str | None
    peak_memory_bytes: int | None
    stages: tuple[StageStats, ...]

    @classmethod
    def _from_engine(cls, figures: dict[str, Any]) -> Stats:
        return record(cls, figures | {"stages": tuple(record(StageStats, stage) for stage in figures["stages"])})

    def __repr__(self) -> str:
        where = f" on {self.device} at {self.precision}" if self.device else ""
        counts = {
            "failed": self.failed_rows,
            "reused": self.reused_rows,
            "cut off": self.cut_off_rows,
            "files skipped": self.skipped_files,
        }
        notes = "".join(f", {count:,} {what}" for what, count in counts.items() if count)
        lines = [f"{count_of_rows(self.rows)} in {self.seconds:.2f} s{where}{notes}"]
        width = max((len(stage.name) for stage in self.stages), default=0)
        for stage in self.stages:
            busy = min(stage.busy_seconds / stage.threads / (self.seconds or 1), 1)
            lines.append(f"  {stage.name:{width}}  {count_of_rows(stage.rows):>16}  {busy:4.0%} busy")
        return "\n".join(lines)


def record(kind: type[Record], figures: dict[str, Any]) -> Record:
    """A dataclass, from the engine's figures of the same names."""
    return kind(**{field.name: figures[field.name] for field in fields(kind)})


def count_of_rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"
