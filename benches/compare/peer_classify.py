"""Label a folder of photos with one peer, in the fastest way that we know for it, and write Parquet.

Each peer is imported only when it runs, so that no process pays for another's start-up.
"""

import argparse
import io
import json
import os
import queue
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pictures
import results
from cases import IMAGE_MODELS, PHOTO_PEERS, PRECISIONS
from PIL import Image

CORES = len(os.sched_getaffinity(0))
TORCH_BATCH = 8
# From a batch of crops, as bytes, to their logits.
Network = Callable[[np.ndarray], np.ndarray]


def torch_module(name: str) -> Any:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    import transformers

    return transformers.AutoModelForImageClassification.from_pretrained(name).eval()


def torch_network(args: argparse.Namespace) -> Network:
    import torch

    torch.set_num_threads(CORES)
    dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
    form: dict[str, Any] = {"dtype": dtype, "memory_format": torch.channels_last}
    module = torch_module(args.model).to(**form)

    def network(crops: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            output = module(torch.from_numpy(pictures.normalize(crops, IMAGE_MODELS[args.model])).to(**form))
        return getattr(output, "logits", output).float().numpy()

    return network


def onnxruntime_network(args: argparse.Namespace) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(args.weights, options)
    name = session.get_inputs()[0].name
    return lambda crops: session.run(None, {name: pictures.normalize(crops, IMAGE_MODELS[args.model])})[0]


def openvino_network(args: argparse.Namespace) -> Network:
    """One stream for each core, with normalization compiled into the graph."""
    import openvino

    core, model = openvino.Core(), IMAGE_MODELS[args.model]
    steps = openvino.preprocess.PrePostProcessor(core.read_model(args.weights))
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    as_floats = steps.input().preprocess().convert_element_type(openvino.Type.f32)
    as_floats.mean([255 * mean for mean in model.mean]).scale([255 * std for std in model.std])
    # At int8, OpenVINO chooses the precision of what lies between the quantized layers.
    hint = {} if args.precision == "int8" else {"INFERENCE_PRECISION_HINT": args.precision}
    compiled = core.compile_model(steps.build(), "CPU", {"NUM_STREAMS": CORES, "INFERENCE_NUM_THREADS": CORES, **hint})
    idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for _ in range(CORES):
        idle.put(compiled.create_infer_request())

    def network(crops: np.ndarray) -> np.ndarray:
        request = idle.get()
        try:
            return request.infer(crops)[0]
        finally:
            idle.put(request)

    return network


def answers(logits: np.ndarray) -> dict[str, np.ndarray]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return {"label_id": logits.argmax(axis=1), "score": 1 / odds.sum(axis=1)}


def with_library(args: argparse.Namespace) -> float:
    """PyTorch spreads a batch over the cores. The others are faster with one photo on each core."""
    if args.peer == "torch":
        network, batch, threads = torch_network(args), TORCH_BATCH, 1
    else:
        network, batch, threads = (openvino_network if args.peer == "openvino" else onnxruntime_network)(args), 1, CORES
    Image.preinit()
    results.load_writer()
    start = time.perf_counter()
    paths, model = pictures.list_photos(args.photos), IMAGE_MODELS[args.model]

    def logits(first: int) -> np.ndarray:
        return network(np.stack([pictures.load(path, model, args.precision) for path in paths[first : first + batch]]))

    with ThreadPoolExecutor(threads) as pool:
        columns = answers(np.concatenate(list(pool.map(logits, range(0, len(paths), batch)))))
    results.write({"path": paths, **columns}, args.output)
    return time.perf_counter() - start


class Labeller:
    """A PyTorch actor for Ray Data and Daft. It takes whole files, which are smaller to pass around than pixels."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.network, self.model, self.precision = torch_network(args), IMAGE_MODELS[args.model], args.precision

    def label(self, files: list[bytes]) -> dict[str, np.ndarray]:
        crops = [pictures.load(io.BytesIO(file), self.model, self.precision) for file in files]
        return answers(self.network(np.stack(crops)))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"path": batch["path"], **self.label(batch["bytes"])}


def with_ray(args: argparse.Namespace) -> float:
    import ray

    # The extra CPU lets reading and writing be scheduled beside the actor.
    ray.init(address="local", num_cpus=CORES + 1, include_dashboard=False, _node_ip_address="127.0.0.1")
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
    parser.add_argument("model", choices=IMAGE_MODELS)
    parser.add_argument("weights", help="the exported model, for OpenVINO and ONNX Runtime")
    parser.add_argument("photos", type=Path)
    parser.add_argument("--precision", choices=PRECISIONS, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--stats", type=Path, required=True)
    arguments = parser.parse_args()
    # Ray's workers import this folder's modules.
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)
    seconds = {"ray": with_ray, "daft": with_daft}.get(arguments.peer, with_library)(arguments)
    arguments.stats.write_text(json.dumps({"seconds": seconds}))
