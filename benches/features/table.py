"""The results as one Markdown table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from features.feature import INTERFACES, SIZES, Feature
from features.measure import Timing

START, END = "<!-- benches/run --write fills this in. -->", "<!-- The end of its table. -->"
HEADER = [
    "Feature",
    "Rows",
    "Small: fastest peer",
    *INTERFACES,
    "Large: fastest peer",
    *INTERFACES,
    "Also, on the large input",
]
Contest = dict[str, Timing]


def figure(number: float) -> str:
    """Two significant digits, or a whole number."""
    return f"{number:.0f}" if number >= 9.95 else f"{number:#.2g}"


def duration(seconds: float) -> str:
    return f"{figure(seconds * 1000)} ms" if seconds < 0.9995 else f"{figure(seconds)} s"


def count(rows: int) -> str:
    return f"{rows / 1e6:g}M" if rows >= 10**6 else f"{rows / 1e3:g}k" if rows >= 1000 else str(rows)


def ratio(theirs: float, ours: float) -> str:
    text = f"{theirs / ours:.2f}×" if theirs < 2 * ours else f"{figure(theirs / ours)}×"
    return f"**{text}**" if text.startswith("0") else text


def seconds(contest: Contest, sides: Iterable[str], whole_process: bool) -> dict[str, float]:
    """Of those that gave the right answer, the fastest first."""
    right = {side: contest[side] for side in sides if side in contest and not contest[side].fault}
    times = {side: timing.process if whole_process else timing.call for side, timing in right.items()}
    return dict(sorted(((side, time) for side, time in times.items() if time), key=lambda pair: pair[1]))


def cells(feature: Feature, contest: Contest) -> list[str]:
    peers = seconds(contest, feature.peers, feature.whole_process)
    row = [next((f"{peer} {duration(time)}" for peer, time in peers.items()), "")]
    for side in INTERFACES:
        whole_process = side == "CLI" or feature.whole_process
        ours, theirs = (seconds(contest, sides, whole_process).values() for sides in ([side], feature.peers))
        row.append(ratio(min(theirs), min(ours)) if ours and theirs else "")
        if side in contest and (fault := contest[side].fault):
            row[-1] = f"**{fault.upper()}**"
    return row


def notes(feature: Feature, contests: list[Contest]) -> str:
    """The Python call against each of the other peers, peak memory, and any peer's fault."""
    large, found = contests[-1], []
    slower = list(seconds(large, feature.peers, feature.whole_process))[1:]
    for ours in seconds(large, ["Python"], feature.whole_process).values():
        others = seconds(large, [*slower, *feature.others], feature.whole_process)
        found += [f"{peer} {ratio(time, ours)}" for peer, time in others.items()]
    if feature.notes_memory:
        peaks = {side: large[side].peak_memory_bytes for side in ["CLI", *feature.peers] if side in large}
        found += [f"{side} peaks at {peak / 1e6:.0f} MB" for side, peak in peaks.items() if peak]
    faults = {side: timing.fault for contest in contests for side, timing in contest.items() if side not in INTERFACES}
    return ", ".join(found + [f"**{side} {fault.upper()}**" for side, fault in faults.items() if fault])


def markdown(features: Iterable[Feature], results: dict[str, Any]) -> str:
    lines = [HEADER, ["---" if cell not in (*INTERFACES, "Rows") else "---:" for cell in HEADER]]
    for feature in features:
        saved = results["features"].get(feature.name, {})
        contests = [{side: Timing(**fields) for side, fields in saved.get(size, {}).items()} for size in SIZES]
        figures = [cell for contest in contests for cell in cells(feature, contest)]
        lines.append([feature.title, " / ".join(map(count, feature.rows)), *figures, notes(feature, contests)])
    return f"{results['machine']}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def write(page: Path, table: str) -> None:
    text = page.read_text()
    page.write_text(f"{text[: text.index(START)]}{START}\n\n{table}\n{text[text.index(END) :]}")
