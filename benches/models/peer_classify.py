"""Label a folder of photos with one peer, in the fastest way that we know for it, and write Parquet.

Each peer is imported only when it runs, so that no process pays for another's start-up.
"""

import argparse
import io
import json
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.machine import CORES
from harness.models import CLASSIFIERS
from models.cases import PHOTO_PEERS, PRECISIONS
from peers import cluster, networks, pictures, results

TORCH_BATCH = 8


def with_library(args: argparse.Namespace) -> float:
    if args.peer == "torch":
        network = networks.torch_network(args.model, args.precision)
    elif args.peer == "openvino":
        network = networks.openvino_network(args.model, args.weights, args.precision)
    else:
        network = networks.onnxruntime_network(args.model, args.weights)
    Image.preinit()
    results.load_writer()
    start = time.perf_counter()
    paths = pictures.list_photos(args.photos)
    load = partial(pictures.load, model=CLASSIFIERS[args.model], precision=args.precision)
    logits = networks.apply(network, load, paths, TORCH_BATCH if args.peer == "torch" else 1)
    results.write({"path": paths, **networks.labels(logits)}, args.output)
    return time.perf_counter() - start


class Labeller:
    """A PyTorch actor for Ray Data and Daft. It takes whole files, which are smaller to pass around than pixels."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.network = networks.torch_network(args.model, args.precision)
        self.model, self.precision = CLASSIFIERS[args.model], args.precision

    def label(self, files: list[bytes]) -> dict[str, np.ndarray]:
        crops = [pictures.load(io.BytesIO(file), self.model, self.precision) for file in files]
        return networks.labels(self.network(np.stack(crops)))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"path": batch["path"], **self.label(batch["bytes"])}


def with_ray(args: argparse.Namespace) -> float:
    import ray

    # The extra CPU lets reading and writing be scheduled beside the actor.
    cluster.start_ray(CORES + 1)
    start = time.perf_counter()
    files = ray.data.read_binary_files(pictures.list_photos(args.photos), include_paths=True)
    pool = ray.data.ActorPoolStrategy(size=1)
    labels = files.map_batches(Labeller, fn_constructor_args=[args], batch_size=TORCH_BATCH, compute=pool)
    labels.write_parquet(str(args.output))
    return time.perf_counter() - start


def with_daft(args: argparse.Namespace) -> float:
    import daft

    @daft.cls(max_concurrency=1)
    class Actor:
        def __init__(self) -> None:
            self.labeller = Labeller(args)

        @daft.method.batch(return_dtype=daft.DataType.int64(), batch_size=TORCH_BATCH)
        def label(self, files: Any) -> np.ndarray:
            return self.labeller.label(files.to_pylist())["label_id"]

    start = time.perf_counter()
    photos = daft.from_pydict({"path": pictures.list_photos(args.photos)})
    photos.with_column("label_id", Actor().label(daft.col("path").download())).write_parquet(str(args.output))
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PHOTO_PEERS)
    parser.add_argument("model", choices=CLASSIFIERS)
    parser.add_argument("weights", type=Path, help="the exported model, for OpenVINO and ONNX Runtime")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--precision", choices=PRECISIONS, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--stats", type=Path, required=True)
    arguments = parser.parse_args()
    seconds = {"ray": with_ray, "daft": with_daft}.get(arguments.peer, with_library)(arguments)
    arguments.stats.write_text(json.dumps({"seconds": seconds}))
