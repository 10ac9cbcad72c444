"""Running one engine on one job, in a process of its own whose only network is loopback.

Several peers report usage or look for a cloud's metadata service when they start.
"""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import pyarrow.parquet as pq
from cases import Case
from huggingface_hub import hf_hub_download
from inputs import Inputs, Job

HERE = Path(__file__).parent
EXPORTS = Path(os.environ["PEER_HOME"]) / "exports"
CORES = sorted(os.sched_getaffinity(0))
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
STALL_SECONDS = 15
QUIET = {
    "HF_HUB_OFFLINE": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "RAY_USAGE_STATS_ENABLED": "0",
    "DAFT_ANALYTICS_ENABLED": "0",
    "DO_NOT_TRACK": "1",
}


class Failed(Exception):
    """A process ended badly. The text is the end of what it wrote."""


class Stalled(Failed):
    """A process hung, and was ended."""


@dataclass
class Run:
    # From a loaded model to a written file.
    seconds: float
    process_seconds: float
    # The output's rows, in input order.
    rows: list[dict[str, Any]]


def end_if_stalled(root: psutil.Process, finished: threading.Event, stalled: threading.Event) -> None:
    """Ends a process and its children once they stop using the CPU. OpenVINO has been seen to deadlock."""
    before = 0.0
    while not finished.wait(STALL_SECONDS):
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [root, *root.children(recursive=True)]
            used = sum(times.user + times.system for times in map(psutil.Process.cpu_times, family))
            if abs(used - before) < 0.01 * STALL_SECONDS:
                stalled.set()
                for process in family:
                    process.kill()
            before = used


def isolated(command: list[Any], **variables: str) -> float:
    """Runs the command to its end, and returns how long it took."""
    arguments, environment = [*LOOPBACK_ONLY, *map(str, command)], os.environ | QUIET | variables
    finished, stalled = threading.Event(), threading.Event()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        process = subprocess.Popen(arguments, env=environment, stdout=log, stderr=log)
        watched = (psutil.Process(process.pid), finished, stalled)
        threading.Thread(target=end_if_stalled, args=watched, daemon=True).start()
        code, seconds = process.wait(), time.perf_counter() - start
        finished.set()
        if stalled.is_set():
            raise Stalled(f"it did nothing for {STALL_SECONDS} s")
        if code != 0:
            log.seek(0)
            raise Failed(f"exit code {code}\n{log.read()[-2000:]}")
    return seconds


def exported(name: str, command: list[Any]) -> Path:
    """The cached folder that `command FOLDER` writes. A run that is cut short leaves no half of one."""
    folder, partial = EXPORTS / name, EXPORTS / f"{name}.partial"
    if not folder.exists():
        print(f"Exporting {name}, once", file=sys.stderr)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        isolated([*command, partial])
        partial.rename(folder)
    return folder


def peer_model(case: Case, peer: str, precision: str, inputs: Inputs) -> Path:
    """The model in the form that the peer loads."""
    name, snapshot = case.model.replace("/", "--"), Path(hf_hub_download(case.model, "config.json")).parent
    if peer not in ("openvino", "onnxruntime"):
        return snapshot
    if not case.on_photos:
        weights = "int8" if precision == "int8" else "fp32"
        options = ["--model", snapshot, "--task", "text-generation-with-past", "--weight-format", weights]
        return exported(f"{name}.{weights}", ["optimum-cli", "export", "openvino", *options])
    script = [sys.executable, HERE / "export.py", case.model]
    onnx = exported(f"{name}.onnx", script) / "model.onnx"
    if precision != "int8":
        return onnx
    photos = hashlib.sha256(str([(path.name, path.stat().st_size) for path in inputs.originals]).encode())
    quantize = [*script, "--quantize", onnx, inputs.calibration]
    return exported(f"{name}.int8-{photos.hexdigest()[:8]}", quantize) / "model.xml"


def run(engine: str, case: Case, precision: str, job: Job, inputs: Inputs, forebay: Path) -> Run:
    with tempfile.TemporaryDirectory(dir=inputs.folder) as scratch:
        output, stats = Path(scratch, "out.parquet"), Path(scratch, "stats.json")
        command: list[Any]
        if engine == "forebay":
            command = [forebay, "classify" if case.on_photos else "generate", job.path, "-m", case.model, *job.options]
            command += ["--device", "cpu", *(["--simd", "avx2"] if case.avx2 else [])]
            command += [] if case.on_photos else ["--max-tokens", job.max_tokens]
        elif case.on_photos:
            weights = peer_model(case, engine, precision, inputs)
            command = [sys.executable, HERE / "peer_classify.py", engine, case.model, weights, job.path]
        else:
            prompts = Path(scratch, "prompts.json")
            prompts.write_text(json.dumps(job.prompts))
            weights = peer_model(case, engine, precision, inputs)
            command = [sys.executable, HERE / "peer_generate.py", engine, weights, prompts, job.max_tokens]
        command += ["--precision", precision, "-o", output, "--stats", stats]
        pinned = ["taskset", "--cpu-list", CORES[0]] if case.one_core else []
        process_seconds = isolated([*pinned, *command], **({"ONEDNN_MAX_CPU_ISA": "AVX2"} if case.avx2 else {}))
        rows = pq.read_table(output).to_pylist()
        if len(rows) != job.rows:
            raise Failed(f"{len(rows)} results for {job.rows} rows")
        if case.on_photos:
            rows.sort(key=lambda row: Path(row["path"]).name)
        return Run(json.loads(stats.read_text())["seconds"], process_seconds, rows)
