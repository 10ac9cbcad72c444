"""A model's files, in the Hugging Face cache."""

import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils import disable_progress_bars


def download(models: Iterable[str]) -> None:
    disable_progress_bars()
    for model in sorted(set(models)):
        print(f"Finding {model}", file=sys.stderr)
        wanted = ["*.json", "*.txt", "model.safetensors"]
        snapshot_download(model, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*", "runs/*"])


def folder(model: str) -> Path:
    return Path(hf_hub_download(model, "config.json")).parent


@cache
def tokenizer(model: str) -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(folder(model))


def messages(turns: list[str]) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]


def chat_tokens(model: str, turns: list[str]) -> list[int]:
    return tokenizer(model).apply_chat_template(messages(turns), add_generation_prompt=True, return_dict=False)
