"""Models over photos, at f32. The peers decode and resize with Pillow."""

import io
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from features.clock import setting_up
from features.feature import PARQUET, Feature, Job
from harness.models import DINOV2, IMAGE_MODELS, RESNET_50, SIGLIP

ON_CPU = {"device": "cpu", "precision": "f32"}
CPU_FLAGS = [f"--{name}={value}" for name, value in ON_CPU.items()]
LABELS = ["cat", "cup of coffee", "astronaut", "photographer", "rocket"]
BUCKET = "private/photos"
FETCHES_AT_ONCE = 32
NEAR_TIES = 0.9


def on_disk() -> dict[str, Callable[[], Any]]:
    """For each photo, a function that gives it as a file."""
    from peers.pictures import list_photos

    return {path: partial(str, path) for path in list_photos(Path("photos"))}


def in_bucket() -> dict[str, Callable[[], Any]]:
    from pyarrow import fs

    files = fs.S3FileSystem(region="us-east-1", endpoint_override=os.environ["AWS_ENDPOINT_URL"])
    paths = sorted(file.path for file in files.get_file_info(fs.FileSelector(BUCKET, recursive=True)) if file.is_file)
    pool = ThreadPoolExecutor(FETCHES_AT_ONCE)
    return {path: pool.submit(lambda at: io.BytesIO(files.open_input_stream(at).read()), path).result for path in paths}


def peer(
    runtime: str, model: str, columns: Callable[[Any], dict[str, Any]], source: Callable[[], Any] = on_disk
) -> Job:
    """`columns` turns the network's outputs into the answer."""

    def job(_: Any) -> None:
        with setting_up():
            from PIL import Image

            from peers import networks, pictures, results

            build = networks.openvino_network if runtime == "OpenVINO" else networks.onnxruntime_network
            network = build(model, Path(f"onnx/{model}/model.onnx"))
            Image.preinit()
            results.load_writer()
        photos = source()
        outputs = networks.apply(
            network, lambda path: pictures.load(photos[path](), IMAGE_MODELS[model], "f32"), list(photos)
        )
        results.write({"path": list(photos), **columns(outputs)}, Path(PARQUET))

    return job


def both_peers(model: str, columns: Callable[[Any], dict[str, Any]]) -> dict[str, Job]:
    return {runtime: peer(runtime, model, columns) for runtime in ("ONNX Runtime", "OpenVINO")}


def likeliest(logits: Any) -> dict[str, Any]:
    from peers.networks import labels

    return labels(logits)


def nearest_label(vectors: Any) -> dict[str, Any]:
    # forebay too embeds the labels as it loads the model.
    with setting_up():
        from peers.encoders import siglip_texts

        texts = [f"this is a photo of {label}" for label in LABELS]
        labels = siglip_texts(Path(f"text-tower/{SIGLIP}/model.onnx"), Path(f"hub/{SIGLIP}/tokenizer.json"), texts)
    return {"label_id": (vectors @ labels.T).argmax(axis=1)}


def embeddings(vectors: Any) -> dict[str, Any]:
    import pyarrow as pa

    from peers.encoders import unit

    return {"embedding": pa.FixedSizeListArray.from_arrays(unit(vectors).ravel(), vectors.shape[1])}


FEATURES = [
    Feature(
        "classify",
        "Classify photos, ResNet-50",
        (4, 80),
        ["photos", f"onnx/{RESNET_50}"],
        ["classify", "photos", *CPU_FLAGS, "-o", PARQUET],
        lambda fb: fb.read_images("photos").classify(**ON_CPU),
        both_peers(RESNET_50, likeliest),
        output=PARQUET,
        compared=["label_id"],
        agreement=NEAR_TIES,
    ),
    Feature(
        "bucket",
        "The same from a bucket",
        (4, 80),
        ["photos", f"onnx/{RESNET_50}"],
        ["classify", f"s3://{BUCKET}/", *CPU_FLAGS, "-o", PARQUET],
        lambda fb: fb.read_images(f"s3://{BUCKET}/").classify(**ON_CPU),
        {"ONNX Runtime": peer("ONNX Runtime", RESNET_50, likeliest, in_bucket)},
        needs_bucket=True,
        output=PARQUET,
        compared=["label_id"],
        agreement=NEAR_TIES,
    ),
    Feature(
        "zero-shot",
        "Zero-shot labels, SigLIP",
        (2, 16),
        ["photos", f"onnx/{SIGLIP}", f"text-tower/{SIGLIP}", f"hub/{SIGLIP}"],
        ["classify", "photos", "--labels", ",".join(LABELS), *CPU_FLAGS, "-o", PARQUET],
        lambda fb: fb.read_images("photos").classify(labels=LABELS, **ON_CPU),
        both_peers(SIGLIP, nearest_label),
        output=PARQUET,
        compared=["label_id"],
        agreement=NEAR_TIES,
    ),
    Feature(
        "embed-photos",
        "Embed photos, DINOv2-small",
        (4, 48),
        ["photos", f"onnx/{DINOV2}"],
        ["embed", "photos", "-m", DINOV2, *CPU_FLAGS, "-o", PARQUET],
        lambda fb: fb.read_images("photos").embed(DINOV2, **ON_CPU),
        both_peers(DINOV2, embeddings),
        output=PARQUET,
        compared=["embedding"],
    ),
]
