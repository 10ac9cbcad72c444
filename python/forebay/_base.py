"""What the parts of `Dataset` share: its plan, making the next dataset from it, and running it."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from forebay._plan import Plan
from forebay._run import Run
from forebay._stats import Stats

if TYPE_CHECKING:
    from forebay._dataset import Dataset


class Lineage(NamedTuple):
    """Tells whether a column that was taken from one dataset means the same in another. Tokens compare by identity."""

    rows: tuple[object, ...]
    """A token for where the rows were made, and one for each step that has since left some out or moved them."""
    versions: dict[str, object]
    """A token for each column that has been set since."""

    def narrowed(self) -> Lineage:
        return Lineage((*self.rows, object()), self.versions)

    def setting(self, names: Iterable[str]) -> Lineage:
        return Lineage(self.rows, self.versions | dict.fromkeys(names, object()))


class Base:
    def __init__(self, plan: Plan, lineage: Lineage | None = None) -> None:
        self._plan = plan
        self._lineage = lineage or Lineage((object(),), {})
        self._stats: Stats | None = None
        self._known_columns: set[str] = set()
        """Names that `ds.name` has found, since finding one may take a pass over the files."""
        self._rows_to_show: int | None = None
        """Set by `head` and `tail`, whose caller wants to see the rows whatever that takes."""

    def _then(
        self, call: str, arguments: Any = None, *others: Base, payload: Any = None, lineage: Lineage | None = None
    ) -> Dataset:
        from forebay._dataset import Dataset

        return Dataset(Plan(call, arguments, tuple(dataset._plan for dataset in (self, *others)), payload), lineage)

    def _copy(self) -> Dataset:
        """The dataset as it is now, whatever is assigned to it later."""
        from forebay._dataset import Dataset

        copy = Dataset(self._plan, self._lineage)
        copy._rows_to_show = self._rows_to_show
        return copy

    def _call(self, action: str, arguments: Any = None, *, overwrite: bool = False) -> Any:
        run = Run(self._plan, action, arguments, overwrite=overwrite)
        result = run.result()
        self._stats = run.stats or self._stats
        return result

    def _stream(self, limit: int | None = None) -> Generator[Any]:
        """The schema, and then each batch."""
        run = Run(self._plan if limit is None else self._then("limit", limit)._plan, "stream")
        yield from run.results()
        self._stats = run.stats
