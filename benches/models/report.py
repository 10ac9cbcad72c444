"""The results as Markdown tables, and the check that forebay and its peers did the same work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from harness.machine import CORES
from models.cases import CASES, PRECISIONS, Case, Table
from models.scoring import Result

LEAST_AGREEMENT_WITH_F32 = {"bf16": 0.98, "int8": 0.95}
MOST_ACCURACY_LOST = 0.01
LEAST_RIGHT_DESCRIPTIONS = 0.99
MOST_STARTUP_SECONDS = 1.0
# At f32 only near-ties differ between engines. At lower precision each rounds in its own way, and the
# agreement cases and the descriptions' facts are the check.
LEAST_AGREEMENT_WITH_PEER = 0.9


@dataclass
class Contest:
    """One case at one precision."""

    case: Case
    ours: Result
    peers: list[Result]


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def verdict(target: str, met: bool) -> str:
    return f"{target}, {'met' if met else 'MISSED'}"


def markdown(title: str, rows: list[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    padded = (" | ".join(map(str.ljust, line, widths)) for line in lines)
    return f"### {title}\n\n" + "".join(f"| {line} |\n" for line in padded)


class Report:
    def __init__(self, results: list[Result], peak: dict[str, float]) -> None:
        self.results, self.peak = results, peak
        self.contests = [
            Contest(case, ours, [result for result in self.of(case, ours.precision) if result is not ours])
            for case in CASES
            for precision in PRECISIONS
            for ours in self.of(case, precision)
            if ours.engine == "forebay"
        ]

    def of(self, case: Case, precision: str) -> list[Result]:
        return [result for result in self.results if (result.case, result.precision) == (case.name, precision)]

    def tables(self) -> Iterator[str]:
        layouts: dict[Table, Callable[[Contest], Iterator[dict[str, str]]]] = {
            Table.TUNED: self.speed,
            Table.OTHER: self.speed,
            Table.PROCESS: self.process,
            Table.STARTUP: self.startup,
            Table.AGREEMENT: self.agreement,
        }
        parts = [(table.value, table, layout) for table, layout in layouts.items()]
        parts.append(("Descriptions with the right amount, state and date", Table.TUNED, self.descriptions))
        for title, table, layout in parts:
            rows = [
                {"Case": contest.case.name, "Precision": contest.ours.precision, "Rows": str(contest.ours.rows), **row}
                for contest in self.contests
                if contest.case.table is table
                for row in layout(contest)
            ]
            if rows:
                yield markdown(title, rows)

    def disagreements(self) -> list[str]:
        return [
            f"{contest.case.name}: forebay and {peer.engine} agree on only {percent(share)} of rows at f32"
            for contest in self.contests
            for peer in contest.peers
            if peer.precision == "f32" and (share := contest.ours.agreement(peer)) < LEAST_AGREEMENT_WITH_PEER
        ]

    def speed(self, contest: Contest) -> Iterator[dict[str, str]]:
        case, ours = contest.case, contest.ours
        unit = " tokens" if case.input == "long_answers" else ""
        row = {"forebay": f"{ours.rate:.1f}{unit}", "Of the limit": ""}
        # The peak is that of the widest instructions, so it is no limit for AVX2.
        if (peak := self.peak.get(ours.precision)) and not case.avx2:
            row["Of the limit"] = f"{ours.gflop / ours.seconds / (peak / CORES if case.one_core else peak):.0%}"
        if contest.peers:
            peer, target = max(contest.peers, key=lambda peer: peer.rate), case.targets.get(ours.precision, 1)
            row["Fastest peer"] = f"{peer.rate:.1f} {peer.engine}"
            row["Ratio"] = f"{ours.rate / peer.rate:.2f}×"
            row["Target"] = verdict(f"{target:g}×", ours.rate >= target * peer.rate)
            row["Same answers"] = percent(ours.agreement(peer))
        yield row

    def process(self, contest: Contest) -> Iterator[dict[str, str]]:
        for peer in contest.peers:
            ratio, target = (
                peer.process_seconds / contest.ours.process_seconds,
                contest.case.targets.get(peer.engine, 1),
            )
            yield {
                "forebay": f"{contest.ours.process_seconds:.1f} s",
                "Peer": f"{peer.process_seconds:.1f} s {peer.engine}",
                "Ratio": f"{ratio:.2f}×",
                "Target": verdict(f"{target:g}×", ratio >= target),
                "Same answers": percent(contest.ours.agreement(peer)),
            }

    def startup(self, contest: Contest) -> Iterator[dict[str, str]]:
        times = {result.engine: f"{result.process_seconds:.2f} s" for result in [contest.ours, *contest.peers]}
        met = contest.ours.process_seconds < MOST_STARTUP_SECONDS
        yield times | {"Target": verdict(f"{MOST_STARTUP_SECONDS:g} s", met)}

    def agreement(self, contest: Contest) -> Iterator[dict[str, str]]:
        """Each engine against its own labels at f32."""
        exact = {result.engine: result for result in self.of(contest.case, "f32")}
        for result in [contest.ours, *contest.peers]:
            if result.precision == "f32" or (reference := exact.get(result.engine)) is None:
                continue
            share, least = result.agreement(reference), LEAST_AGREEMENT_WITH_F32[result.precision]
            row = {"Engine": result.engine, "Top-1 as at f32": percent(share)}
            row["Target"] = verdict(f"{least:.0%}", share >= least)
            if result.right is not None and reference.right is not None:
                row |= {"Accuracy": percent(result.right), "At f32": percent(reference.right)}
                row["Loss"] = verdict("1 point", round(reference.right - result.right, 6) <= MOST_ACCURACY_LOST)
            yield row

    def descriptions(self, contest: Contest) -> Iterator[dict[str, str]]:
        if not contest.case.on_photos and contest.ours.right is not None:
            shares = {result.engine: percent(result.right) for result in [contest.ours, *contest.peers]}
            met = contest.ours.right >= LEAST_RIGHT_DESCRIPTIONS
            yield shares | {"Target": verdict(f"{LEAST_RIGHT_DESCRIPTIONS:.0%}", met)}
