"""Folders that hold models in the forms that the peers load. Each is made once, and kept in $PEER_HOME."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

from harness import hub, launch

EXPORT = launch.module("peers.export")


def exported(model: str, form: str, command: list[Any]) -> Path:
    """The folder that `command FOLDER` writes. A run that is cut short leaves no half of one."""
    folder = Path(os.environ["PEER_HOME"], "exports", f"{model.replace('/', '--')}.{form}").resolve()
    partial = folder.with_name(f"{folder.name}.partial")
    if not folder.exists():
        print(f"Exporting {folder.name}, once", file=sys.stderr)
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        launch.run([*command, partial])
        partial.rename(folder)
    return folder


def onnx(model: str) -> Path:
    return exported(model, "onnx", [*EXPORT, model])


def text_tower(model: str) -> Path:
    return exported(model, "text.onnx", [*EXPORT, model, "--text-tower"])


def int8(model: str, photos: Path, photos_id: str) -> Path:
    return exported(model, f"int8-{photos_id}", [*EXPORT, model, "--quantize", onnx(model) / "model.onnx", photos])


def decoder(model: str, weights: str = "fp32") -> Path:
    options = ["--model", hub.folder(model), "--task", "text-generation-with-past", "--weight-format", weights]
    return exported(model, weights, ["optimum-cli", "export", "openvino", *options])
