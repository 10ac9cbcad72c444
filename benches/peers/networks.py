"""Image models in PyTorch, ONNX Runtime and OpenVINO."""

import queue
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from harness.machine import CORES
from harness.models import IMAGE_MODELS
from peers import pictures
from peers.encoders import one_thread_session

# From a batch of crops, as bytes, to their logits or embeddings.
Network = Callable[[np.ndarray], np.ndarray]


def torch_module(name: str) -> Any:
    if name.startswith("timm/"):
        import timm

        return timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
    import transformers

    return transformers.AutoModelForImageClassification.from_pretrained(name).eval()


def torch_network(name: str, precision: str) -> Network:
    import torch

    torch.set_num_threads(CORES)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    form: dict[str, Any] = {"dtype": dtype, "memory_format": torch.channels_last}
    module = torch_module(name).to(**form)

    def network(crops: np.ndarray) -> np.ndarray:
        with torch.inference_mode():
            output = module(torch.from_numpy(pictures.normalize(crops, IMAGE_MODELS[name])).to(**form))
        return getattr(output, "logits", output).float().numpy()

    return network


def onnxruntime_network(name: str, weights: Path) -> Network:
    session = one_thread_session(weights)
    pixels = session.get_inputs()[0].name
    return lambda crops: session.run(None, {pixels: pictures.normalize(crops, IMAGE_MODELS[name])})[0]


def openvino_network(name: str, weights: Path, precision: str = "f32") -> Network:
    """One stream for each core, with normalization compiled into the graph."""
    import openvino

    core, model = openvino.Core(), IMAGE_MODELS[name]
    steps = openvino.preprocess.PrePostProcessor(core.read_model(weights))
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NCHW"))
    as_floats = steps.input().preprocess().convert_element_type(openvino.Type.f32)
    as_floats.mean([255 * mean for mean in model.mean]).scale([255 * std for std in model.std])
    # At int8, OpenVINO chooses the precision of what lies between the quantized layers.
    hint = {} if precision == "int8" else {"INFERENCE_PRECISION_HINT": precision}
    compiled = core.compile_model(steps.build(), "CPU", {"NUM_STREAMS": CORES, "INFERENCE_NUM_THREADS": CORES, **hint})
    # Two threads deadlock if both are the first to ask a tensor for its data.
    openvino.Tensor(np.zeros(1, np.uint8)).data[:] = 0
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


def apply(network: Network, load: Callable[[str], np.ndarray], paths: list[str], batch: int = 1) -> np.ndarray:
    """PyTorch spreads a batch over the cores. The others are faster with one photo on each core."""

    def outputs(first: int) -> np.ndarray:
        return network(np.stack(list(map(load, paths[first : first + batch]))))

    with ThreadPoolExecutor(CORES if batch == 1 else 1) as pool:
        return np.concatenate(list(pool.map(outputs, range(0, len(paths), batch))))


def labels(logits: np.ndarray) -> dict[str, np.ndarray]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return {"label_id": logits.argmax(axis=1), "score": 1 / odds.sum(axis=1)}
