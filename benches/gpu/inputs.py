"""Seeded input of any length, made from the examples."""

import csv
import os
import random
from datetime import datetime, timedelta
from pathlib import Path

from node import PHOTOS, TRANSACTIONS
from PIL import Image

DISTINCT_PHOTOS = 64


def photos(folder: Path, count: int) -> Path:
    """JPEG files of ImageNet's usual size, 500 x 375. All but the first few are links, which stay in the page cache."""
    if folder.exists():
        return folder
    folder.mkdir()
    rng, originals = random.Random(0), [Image.open(path).convert("RGB") for path in sorted(PHOTOS.rglob("*.jpg"))]
    for number in range(count):
        path = folder / f"{number:06}.jpg"
        if number >= DISTINCT_PHOTOS:
            os.link(folder / f"{number % DISTINCT_PHOTOS:06}.jpg", path)
            continue
        original = originals[number % len(originals)]
        left, top = (rng.randrange(side // 8) for side in original.size)
        original.resize((500, 375), box=(left, top, *original.size)).save(path, quality=95)
    return folder


def transactions(path: Path, count: int) -> Path:
    """Rows with dates and amounts of their own, since forebay answers equal prompts only once."""
    rng, examples = random.Random(0), list(csv.DictReader((TRANSACTIONS / "transactions.csv").open()))
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(examples[0]))
        writer.writeheader()
        for _ in range(count):
            date = datetime(1990, 1, 1) + timedelta(seconds=rng.randrange(10**9))
            writer.writerow(
                rng.choice(examples) | {"human_readable_ts": date, "transaction_amount": rng.uniform(1, 200)}
            )
    return path
