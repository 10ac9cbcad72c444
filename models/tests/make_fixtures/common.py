"""Places and helpers that every part shares."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch

TESTS = Path(__file__).resolve().parent.parent
EXAMPLES = TESTS.parent.parent / "examples"
PHOTOS = sorted((EXAMPLES / "photos").rglob("*.jpg"))


def empty_folder(name: str) -> Path:
    folder = TESTS / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def write_rows(path: Path, rows: list[Any]) -> None:
    """Write a JSON array with one element on each line, which keeps diffs readable."""
    path.write_text("[\n" + ",\n".join(json.dumps(row) for row in rows) + "\n]\n")


@torch.no_grad()
def randomize(model: torch.nn.Module, seed: int) -> None:
    """Give every tensor values that matter. Fresh norms are ones and fresh biases zeros, which hides faults."""
    torch.manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point():
            continue
        if name.endswith(("cls_token", "position_embeddings", "embed_tokens.weight")):
            tensor.normal_(0, 0.3)
        elif tensor.ndim > 1:
            tensor.normal_(0, 1.3 * tensor[0].numel() ** -0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.6, 1.4)
        else:
            tensor.normal_(0, 0.2)
