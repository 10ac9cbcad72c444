"""New photos from a few."""

import random
from pathlib import Path

from PIL import Image, ImageOps

from harness.machine import ROOT

EXAMPLES = ROOT / "examples/photos"


def random_view(photo: Path, rng: random.Random) -> Image.Image:
    """Between 70% and all of the photo along each axis, mirrored half of the time."""
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    width, height = (round(side * rng.uniform(0.7, 1)) for side in image.size)
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    view = image.crop((left, top, left + width, top + height))
    return ImageOps.mirror(view) if rng.random() < 0.5 else view
