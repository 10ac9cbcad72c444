"""Times `forebay classify` on photos in a slow S3 bucket, beside the same photos on disk.

It needs pyarrow, Pillow and SeaweedFS's `weed`: python benches/buckets.py target/release/forebay
"""

import argparse
import io
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/python"))
import s3

MODELS = {"ResNet-50": "microsoft/resnet-50", "Next to none": str(ROOT / "models/tests/checkpoints/resnet-basic")}


def crops(count: int) -> dict[str, bytes]:
    """Distinct JPEGs of ImageNet's size."""
    scenes, chance, photos = (
        [Image.open(path) for path in sorted(ROOT.glob("examples/photos/*/*"))],
        random.Random(0),
        {},
    )
    for number in range(count):
        scene, file = scenes[number % len(scenes)], io.BytesIO()
        box = (chance.uniform(0, scene.width / 3), chance.uniform(0, scene.height / 3), scene.width, scene.height)
        scene.resize((500, 375), box=box).save(file, "JPEG", quality=90)
        photos[f"{number % 10}/{number}.jpg"] = file.getvalue()
    return photos


def classify(command: list[Any], folder: Path, env: dict[str, str]) -> tuple[dict[str, Any], list[str]]:
    flags = ["-o", "labels.parquet", "--overwrite", "--stats", "stats.json"]
    subprocess.run(command + flags, cwd=folder, env=os.environ | env, check=True, capture_output=True)
    return json.loads((folder / "stats.json").read_text()), pq.read_table(folder / "labels.parquet")[
        "label"
    ].to_pylist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=lambda path: Path(path).resolve(), help="the program that cargo built")
    parser.add_argument("--photos", type=int, default=1050)
    parser.add_argument("--delay", type=float, default=0.05, help="seconds added to each request")
    parser.add_argument("--failures", type=float, default=0.05, help="the share of requests that get a 503")
    arguments = parser.parse_args()
    photos, chance = crops(arguments.photos), random.Random(1)
    with tempfile.TemporaryDirectory() as name, s3.server() as port, s3.Bucket(port) as bucket:
        folder = Path(name)
        bucket.put(photos)
        for name, content in photos.items():
            (folder / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "photos" / name).write_bytes(content)
        bucket.proxy.delay = arguments.delay
        bucket.proxy.fault = lambda request: 503 if chance.random() < arguments.failures else None

        print("| Model | From disk | From the bucket | Ratio | Slowest stage | Same labels |")
        print("| --- | ---: | ---: | ---: | --- | ---: |")
        for title, model in MODELS.items():
            job = [arguments.program, "classify", "-m", model]
            (disk, expected), (far, found) = (
                classify([*job, at], folder, bucket.env) for at in ("photos", bucket.url())
            )
            rates = [stats["rows"] / stats["seconds"] for stats in (disk, far)]
            slowest = max(far["stages"], key=lambda stage: stage["busy_seconds"] / stage["threads"])
            busy = slowest["busy_seconds"] / slowest["threads"] / far["seconds"]
            same = sum(a == b for a, b in zip(expected, found, strict=True)) / len(photos)
            cells = [f"{rates[0]:,.1f}", f"{rates[1]:,.1f}", f"{rates[1] / rates[0]:.2f}"]
            print("|", " | ".join([title, *cells, f"`{slowest['name']}`, {busy:.0%} busy", f"{same:.0%}"]), "|")


if __name__ == "__main__":
    main()
