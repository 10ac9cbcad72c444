"""Time forebay and its peers on the same jobs, check their answers, and print the results as Markdown."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from fnmatch import fnmatch
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from harness import build, hub, launch
from harness.machine import CORES, cpu_info
from harness.models import RESNET_50, SMOL_135
from models import engines
from models.cases import CASES, PHOTO_PEERS, PRECISIONS, TEXT_PEERS, Case, Table
from models.inputs import Inputs
from models.report import Report
from models.scoring import Result, score

# Runs this short are repeated, since one slow moment would decide them.
SHORT_SECONDS = 0.5
SHORT_REPEATS = 3


def arguments() -> argparse.Namespace:
    names = ", ".join(case.name for case in CASES)
    parser = argparse.ArgumentParser("benches/run models", description=__doc__, epilog=f"Cases: {names}.")
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="a name, or a pattern such as 'smollm-*'; all by default")
    add("--precision", action="append", choices=PRECISIONS, help="repeatable; by default all that the CPU has")
    add(
        "--peer",
        action="append",
        choices=[*PHOTO_PEERS | TEXT_PEERS, "none"],
        help="repeatable; by default the fastest",
    )
    add("--photos", type=Path, metavar="DIR", help="JPEGs to use, repeated as needed; by default made from examples/")
    add("--scale", type=float, default=1, help="multiplies the row counts")
    add("--repeats", type=int, default=1, help="run each engine this often and keep its fastest run")
    build.add_option(parser)
    add("--peak", type=json.loads, metavar="JSON", help="GFLOP/s by precision; by default the peak benchmark runs")
    add("--json", type=Path, metavar="FILE", help="also write every result here, after each case")
    args = parser.parse_args()
    for pattern in args.cases:
        if not any(fnmatch(case.name, pattern) for case in CASES):
            parser.error(f"no case matches {pattern}; choose from {names}")
    return args


def describe_machine() -> dict[str, Any]:
    name, flags = cpu_info()
    return {
        "cpu": name,
        "cores": CORES,
        "bf16": "avx512_bf16" in flags,
        "avx2": "avx2" in flags,
        "peers": {peer: version(peer) for peer in ("openvino", "onnxruntime", "torch", "ray", "daft")},
    }


def precisions(case: Case, asked: list[str] | None, machine: dict[str, Any]) -> list[str]:
    if case.avx2 and not machine["avx2"]:
        return []
    native = [name for name in PRECISIONS if name != "bf16" or (machine["bf16"] and not case.avx2)]
    if case.table is Table.PROCESS and not asked:
        # Ray and Daft are slow enough that only forebay's default precision is run unasked.
        return ["bf16" if machine["bf16"] else "f32"]
    reference = ["f32"] if case.table is Table.AGREEMENT else []
    return [name for name in native if name in [*(asked or PRECISIONS), *reference]]


def measure(engine: str, case: Case, precision: str, inputs: Inputs, args: argparse.Namespace) -> Result:
    job = inputs.job(case, max(2, round(case.rows * args.scale)) if case.scales else case.rows)
    attempt = partial(engines.run, engine, case, precision, job, inputs, args.built / "forebay")
    once = attempt if engine == "forebay" else partial(launch.retrying_a_hang, engine, attempt)
    runs = [once()]
    is_short = runs[0].seconds < SHORT_SECONDS or case.table is Table.STARTUP
    runs += [once() for _ in range(1, max(args.repeats, SHORT_REPEATS if is_short else 1))]
    whole_process = case.table in (Table.PROCESS, Table.STARTUP)
    fastest = min(runs, key=lambda run: run.process_seconds if whole_process else run.seconds)
    return score(case, engine, precision, job, fastest)


def main() -> int:
    args = arguments()
    cases = [case for case in CASES if any(fnmatch(case.name, pattern) for pattern in args.cases or ["*"])]
    if not launch.is_isolated():
        # ResNet-50 has the names of the classes, and the smaller SmolLM2 the tokenizer.
        hub.download(name for case in cases for name in (case.model, RESNET_50 if case.on_photos else SMOL_135))
        peak = build.peak() if args.peak is None else args.peak
        launch.restart_isolated("--built", args.built or build.release(), "--peak", json.dumps(peak))

    machine, results, problems = describe_machine(), list[Result](), list[str]()
    with tempfile.TemporaryDirectory(prefix="forebay-bench-") as folder:
        inputs = Inputs(Path(folder), args.photos)
        for case in cases:
            for precision in precisions(case, args.precision, machine):
                for engine in ["forebay", *(peer for peer in args.peer or case.peers if case.can_run(peer, precision))]:
                    try:
                        results.append(result := measure(engine, case, precision, inputs, args))
                        outcome = f"{result.rate:.1f}/s, {result.process_seconds:.1f} s in all"
                    except launch.Failed as error:
                        outcome = "failed"
                        problems.append(f"{case.name}, {precision}, {engine}: {error}")
                    print(f"{case.name}, {precision}, {engine}: {outcome}", file=sys.stderr)
            if args.json:
                record = {"version": 1, "machine": machine, "peak": args.peak, "results": list(map(asdict, results))}
                args.json.write_text(json.dumps(record) + "\n")

    report = Report(results, args.peak)
    peaks = ", ".join(f"{args.peak[name]:.0f} at {name}" for name in PRECISIONS if args.peak.get(name))
    print(f"{machine['cpu']}, {machine['cores']} cores. Peak GFLOP/s: {peaks or 'unknown'}.\n")
    print("\n".join(report.tables()))
    for problem in (problems := problems + report.disagreements()):
        print(f"Error: {problem}", file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
