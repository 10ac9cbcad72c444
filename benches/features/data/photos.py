"""Photos, and what models make of them: embeddings and labels."""

import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness.photos import EXAMPLES, random_view

SCENES = sorted(EXAMPLES.glob("*/*.jpg"))
SHAPES = [(640, 480), (480, 640), (800, 533), (512, 512)]
# That of MiniLM and of DINOv2-small.
WIDTH = 384
# As many embeddings as forebay puts in a row group.
GROUP_ROWS = 10_000


def write_photos(folder: Path, rows: int) -> None:
    chance = random.Random(76)
    for row in range(rows):
        scene = SCENES[row % len(SCENES)]
        path = folder / scene.parent.name / f"{row:06}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        random_view(scene, chance).resize(chance.choice(SHAPES)).save(path, quality=chance.randint(75, 95))


def write_vectors(path: Path, rows: int) -> None:
    """Unit vectors of 30 classes that overlap, stored as forebay stores them: with no dictionary and no compression."""
    random = np.random.default_rng(77)
    centres = (random.random((30, WIDTH), np.float32) - 0.5) / 4
    names = pa.array(f"kind {number:02}" for number in range(len(centres)))
    schema = pa.schema({"id": pa.int64(), "class": pa.string(), "embedding": pa.list_(pa.float32())})
    with pq.ParquetWriter(path, schema, use_dictionary=["class"], compression="none") as writer:
        for first in range(0, rows, GROUP_ROWS):
            classes = random.integers(0, len(centres), min(GROUP_ROWS, rows - first))
            vectors = centres[classes] + random.random((len(classes), WIDTH), np.float32) - 0.5
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            lists = pa.ListArray.from_arrays(np.arange(0, vectors.size + 1, WIDTH, np.int32), vectors.ravel())
            writer.write_table(pa.table([first + np.arange(len(classes)), names.take(classes), lists], schema))


def write_labels(path: Path, rows: int) -> None:
    """300 classes of uneven sizes. A label is right about as often as its score says."""
    random = np.random.default_rng(78)
    names, scores = pa.array(f"bird {number}" for number in range(300)), random.beta(5, 2, rows)
    classes = (random.beta(1, 2, rows) * len(names)).astype(int)
    given = np.where(random.random(rows) < scores, classes, (classes + random.geometric(0.3, rows)) % len(names))
    paths = pa.array(map(str, SCENES)).take(classes % len(SCENES))
    columns = {"path": paths, "class": names.take(classes), "label": names.take(given), "score": scores}
    pq.write_table(pa.table(columns), path, row_group_size=250_000)
