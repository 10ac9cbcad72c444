"""The bundle's files, and running its programs on this node within a deadline."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent
FOREBAY = ROOT / "bin/forebay"
PHOTOS = ROOT / "examples/photos"
TRANSACTIONS = ROOT / "examples/transactions"
SMOLLM = ROOT / "smollm2-135m"
PROMPT_FLAGS = ["--prompt-file", TRANSACTIONS / "describe.prompt", "--examples", TRANSACTIONS / "describe-examples.csv"]
# The mean length of the transactions job's real answers.
ANSWER_TOKENS = 26


class Skipped(Exception):
    """A step that this node cannot run."""


class Failed(Exception):
    """A step that gave a wrong answer, or none."""


def library_path() -> str:
    """The bundle's nvJPEG, the user's own folders, then the CUDA libraries that PyTorch and the toolkit brought."""
    spec = importlib.util.find_spec("nvidia")
    wheels = [lib for folder in (spec and spec.submodule_search_locations) or [] for lib in Path(folder).glob("*/lib")]
    folders = [ROOT / "lib", os.environ.get("LD_LIBRARY_PATH"), *wheels, "/usr/local/cuda/lib64"]
    return ":".join(str(folder) for folder in folders if folder)


@dataclass
class Node:
    device: str
    work: Path
    log: Path
    # When the step that is running must end, on the monotonic clock.
    deadline: float = 0.0

    @property
    def has_gpu(self) -> bool:
        return self.device != "cpu"

    def run(self, *command: object, ours: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a program, and keeps its output in the log. Its children end with it."""
        words = [str(word) for word in command]
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "XDG_CACHE_HOME": str(self.work), "TMPDIR": str(self.work)}
        if ours:
            environment["LD_LIBRARY_PATH"] = library_path()
        pipe = subprocess.PIPE
        process = subprocess.Popen(words, env=environment, stdout=pipe, stderr=pipe, text=True, start_new_session=True)
        try:
            stdout, stderr = process.communicate(timeout=self.deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = process.communicate()
            stderr += "\nout of time"
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGKILL)
            raise
        with self.log.open("a") as log:
            print("$", *words, f"\n{stdout[-20000:]}{stderr[-20000:]}", file=log)
        if process.returncode:
            lines = (stdout + stderr).strip().splitlines() or [f"exit code {process.returncode}"]
            raise Failed(next((line for line in lines if line.startswith("error")), lines[-1]))
        return subprocess.CompletedProcess(words, 0, stdout, stderr)

    def forebay(self, *arguments: object) -> list[dict[str, Any]]:
        """The rows that a job writes."""
        output = self.work / "rows.jsonl"
        self.run(FOREBAY, *arguments, "--device", self.device, "-o", output, "--overwrite")
        with output.open() as lines:
            return [json.loads(line) for line in lines]

    def pytorch(self, *arguments: object) -> Any:
        """What a command of pytorch.py prints. It has a process of its own, so that it gives back the GPU's memory."""
        return json.loads(self.run(sys.executable, ROOT / "pytorch.py", self.device, *arguments, ours=False).stdout)
