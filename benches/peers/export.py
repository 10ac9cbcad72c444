"""Write a model as ONNX, or quantize an image model's ONNX file to int8 for OpenVINO."""

import argparse
from pathlib import Path
from typing import Any

import torch

from harness.models import CLASSIFIERS, EMBEDDERS, MINILM, VIT
from peers import pictures
from peers.encoders import SIGLIP_TOKENS
from peers.networks import torch_module


class Encoder(torch.nn.Module):
    """One output of a model, or of its tower if it has several."""

    def __init__(self, name: str, tower: str, output: str) -> None:
        from transformers import AutoModel

        super().__init__()
        model = AutoModel.from_pretrained(name, attn_implementation="eager")
        self.model, self.output = getattr(model, tower, model), output
        self.eval()

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)[self.output]


def write_image_model(name: str, path: Path) -> None:
    module = Encoder(name, "vision_model", "pooler_output") if name in EMBEDDERS else torch_module(name)
    torch.onnx.export(module, (torch.zeros(1, 3, pictures.SIDE, pictures.SIDE),), path)


def write_text_tower(name: str, path: Path) -> None:
    tokens = torch.ones(1, SIGLIP_TOKENS, dtype=torch.int64)
    torch.onnx.export(Encoder(name, "text_model", "pooler_output"), (tokens,), path, input_names=["input_ids"])


def write_minilm(path: Path) -> None:
    """It also goes through ONNX Runtime's optimiser for transformers, which fuses its attention."""
    from onnxruntime.transformers.optimizer import optimize_model

    module, mask = Encoder(MINILM, "text_model", "last_hidden_state"), torch.tensor([[1, 1, 1], [1, 1, 0]])
    axes = {name: {0: "texts", 1: "tokens"} for name in ("input_ids", "attention_mask")}
    torch.onnx.export(module, (mask * 7, mask), path, input_names=list(axes), dynamic_axes=axes, dynamo=False)
    optimize_model(str(path), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def write_int8(name: str, onnx: Path, photos: Path, folder: Path) -> None:
    import nncf
    import openvino

    model = CLASSIFIERS[name]
    crops = [pictures.load(path, model, "f32") for path in pictures.list_photos(photos)]
    samples = nncf.Dataset([pictures.normalize(crop[None], model) for crop in crops])
    kind = nncf.ModelType.TRANSFORMER if name == VIT else None
    quantized = nncf.quantize(openvino.Core().read_model(onnx), samples, model_type=kind, subset_size=len(crops))
    openvino.save_model(quantized, folder / "model.xml", compress_to_fp16=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[*CLASSIFIERS, *EMBEDDERS, MINILM])
    parser.add_argument("--text-tower", action="store_true")
    parser.add_argument("--quantize", nargs=2, type=Path, metavar=("ONNX", "PHOTOS"))
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.quantize:
        write_int8(args.model, args.quantize[0], args.quantize[1], args.folder)
    elif args.model == MINILM:
        write_minilm(args.folder / "model.onnx")
    else:
        (write_text_tower if args.text_tower else write_image_model)(args.model, args.folder / "model.onnx")
