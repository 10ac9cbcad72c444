"""Running forebay or a peer on one job, in a process of its own."""

import hashlib
import json
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from harness import exports, hub, launch
from models.cases import Case
from models.inputs import Inputs, Job


@dataclass
class Run:
    # From a loaded model to a written file.
    seconds: float
    process_seconds: float
    # The output's rows, in input order.
    rows: list[dict[str, Any]]


def peer_model(case: Case, peer: str, precision: str, inputs: Inputs) -> Path:
    """The model in the form that the peer loads."""
    if peer not in ("openvino", "onnxruntime"):
        return hub.folder(case.model)
    if not case.on_photos:
        return exports.decoder(case.model, "int8" if precision == "int8" else "fp32")
    if precision != "int8":
        return exports.onnx(case.model) / "model.onnx"
    photos = hashlib.sha256(str([(path.name, path.stat().st_size) for path in inputs.originals]).encode())
    return exports.int8(case.model, inputs.calibration, photos.hexdigest()[:8]) / "model.xml"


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
            command = [*launch.module("models.peer_classify"), engine, case.model, weights, job.path]
        else:
            prompts = Path(scratch, "prompts.json")
            prompts.write_text(json.dumps(job.prompts))
            weights = peer_model(case, engine, precision, inputs)
            command = [*launch.module("models.peer_generate"), engine, weights, prompts, job.max_tokens]
        command += ["--precision", precision, "-o", output, "--stats", stats]
        pinned = ["taskset", "--cpu-list", min(os.sched_getaffinity(0))] if case.one_core else []
        process_seconds = launch.run([*pinned, *command], {"ONEDNN_MAX_CPU_ISA": "AVX2"} if case.avx2 else {})
        rows = pq.read_table(output).to_pylist()
        if len(rows) != job.rows:
            raise launch.Failed(f"{len(rows)} results for {job.rows} rows")
        if case.on_photos:
            rows.sort(key=lambda row: Path(row["path"]).name)
        return Run(json.loads(stats.read_text())["seconds"], process_seconds, rows)
