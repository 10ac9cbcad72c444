"""A model's preprocessing for the peers, with the savings that forebay also makes: only the cropped region is
resized, and below f32 a large JPEG is decoded at reduced scale."""

from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from harness.models import ImageModel

SIDE = 224


def list_photos(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.rglob("*") if path.is_file())


def load(file: str | BinaryIO, model: ImageModel, precision: str) -> np.ndarray:
    image = Image.open(file)
    if precision != "f32":
        least = 2 * (model.short_side or SIDE)
        image.draft("RGB", (least, least))
    ImageOps.exif_transpose(image, in_place=True)
    return crop(image if image.mode == "RGB" else image.convert("RGB"), model)


def crop(image: Image.Image, model: ImageModel) -> np.ndarray:
    """Height x width x 3 bytes."""

    def span(length: int) -> tuple[float, float]:
        resized = length * model.short_side // min(image.size) if model.short_side else SIDE
        start = model.centre((resized - SIDE) / 2)
        return start * length / resized, (start + SIDE) * length / resized

    (left, right), (top, bottom) = span(image.width), span(image.height)
    kind = Image.Resampling.BICUBIC if model.bicubic else Image.Resampling.BILINEAR
    return np.asarray(image.resize((SIDE, SIDE), kind, (left, top, right, bottom)))


def normalize(crops: np.ndarray, model: ImageModel) -> np.ndarray:
    """From a batch of crops to the model's channels-first input."""
    mean, std = (np.array(values, np.float32).reshape(3, 1, 1) * 255 for values in (model.mean, model.std))
    batch = crops.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    batch -= mean
    batch /= std
    return batch
