"""Tiny image models. Beside each, pixels.png stacks the example photos as its own library prepares them, and
expected.json holds its score of every class for each."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from common import PHOTOS, empty_folder, randomize, write_rows
from PIL import Image
from safetensors.torch import save_file
from transformers import (
    AutoModelForImageClassification,
    ConvNextImageProcessorPil,
    ResNetConfig,
    ViTConfig,
    ViTImageProcessorPil,
)

LABELS = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu", "hen", "ibis", "jay"]
NAMES: dict[str, Any] = {"id2label": dict(enumerate(LABELS)), "label2id": {name: i for i, name in enumerate(LABELS)}}
COLOURS: dict[str, Any] = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.25, 0.3]}


def photos() -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in PHOTOS]


@torch.no_grad()
def spread_scores(head: Any, logits: Callable[[], torch.Tensor]) -> None:
    """Centre and scale the last layer so that the scores depend on the photo and none is close to 1."""
    head.bias -= logits().mean(0)
    gain = 1.5 / logits().std()
    head.weight *= gain
    head.bias *= gain


def write_expected(folder: Path, crops: list[Any], logits: torch.Tensor) -> None:
    Image.fromarray(np.concatenate(crops)).save(folder / "pixels.png")
    write_rows(folder / "expected.json", [[round(score, 7) for score in row] for row in logits.softmax(1).tolist()])


def in_transformers(name: str, config: Any, processor: Any) -> None:
    folder = empty_folder(f"checkpoints/{name}")
    model = AutoModelForImageClassification.from_config(config).eval()
    randomize(model, seed=0)
    inputs = processor(photos(), return_tensors="pt")
    head = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
    spread_scores(head, lambda: model(**inputs).logits)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    crops = processor(photos(), do_rescale=False, do_normalize=False).pixel_values
    write_expected(folder, [np.asarray(crop).transpose(1, 2, 0) for crop in crops], model(**inputs).logits)


def in_timm(name: str, architecture: str, model_args: dict[str, Any], **preprocessing: Any) -> None:
    folder = empty_folder(f"checkpoints/{name}")
    model = timm.create_model(architecture, num_classes=len(LABELS), **model_args).eval()
    randomize(model, seed=0)
    settings = {"mean": COLOURS["image_mean"], "std": COLOURS["image_std"], **preprocessing}
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    inputs = torch.stack([transform(photo) for photo in photos()])
    spread_scores(model.fc, lambda: model(inputs))
    save_file(model.state_dict(), folder / "model.safetensors")
    config = {
        "architecture": architecture,
        "num_classes": len(LABELS),
        "num_features": model.num_features,
        "label_names": LABELS,
        "model_args": model_args,
        "pretrained_cfg": settings,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    resize, crop = transform.transforms[:2]
    write_expected(folder, [np.asarray(crop(resize(photo))) for photo in photos()], model(inputs))


def write() -> None:
    in_transformers(
        "resnet-basic",
        ResNetConfig(layer_type="basic", embedding_size=16, hidden_sizes=[16, 24, 32], depths=[2, 1, 1], **NAMES),
        ConvNextImageProcessorPil(size={"shortest_edge": 40}, **COLOURS),
    )
    in_transformers(
        "resnet-bottleneck",
        ResNetConfig(embedding_size=16, hidden_sizes=[32, 48, 64, 96], depths=[1, 2, 2, 1], **NAMES),
        ConvNextImageProcessorPil(size={"shortest_edge": 48}, crop_pct=0.9, resample=1, **COLOURS),
    )
    shape: dict[str, Any] = {"hidden_size": 48, "num_attention_heads": 3, "intermediate_size": 80}
    in_transformers(
        "vit",
        ViTConfig(image_size=32, patch_size=8, num_hidden_layers=2, **shape, **NAMES),
        ViTImageProcessorPil(size={"height": 32, "width": 32}, **COLOURS),
    )
    in_timm(
        "timm-basic",
        "resnet18",
        {"layers": [1, 2, 1, 1], "channels": [16, 16, 24, 32]},
        input_size=[3, 45, 45],
        interpolation="bicubic",
        crop_pct=0.93,
        crop_mode="center",
    )
    in_timm(
        "timm-bottleneck",
        "resnet50",
        {"layers": [2, 1, 1, 2], "channels": [8, 8, 16, 24]},
        input_size=[3, 40, 56],
        interpolation="bilinear",
        crop_pct=0.9,
        crop_mode="squash",
    )
