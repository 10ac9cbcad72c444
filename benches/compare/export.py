"""Write an image model as ONNX, or quantize that ONNX file to int8 for OpenVINO."""

import argparse
from pathlib import Path

import pictures
from cases import IMAGE_MODELS, VIT
from peer_classify import torch_module


def write_onnx(name: str, folder: Path) -> None:
    import torch

    torch.onnx.export(torch_module(name), (torch.zeros(1, 3, pictures.SIDE, pictures.SIDE),), folder / "model.onnx")


def write_int8(name: str, onnx: Path, photos: Path, folder: Path) -> None:
    import nncf
    import openvino

    model = IMAGE_MODELS[name]
    crops = [pictures.load(path, model, "f32") for path in pictures.list_photos(photos)]
    samples = nncf.Dataset([pictures.normalize(crop[None], model) for crop in crops])
    kind = nncf.ModelType.TRANSFORMER if name == VIT else None
    quantized = nncf.quantize(openvino.Core().read_model(onnx), samples, model_type=kind, subset_size=len(crops))
    openvino.save_model(quantized, folder / "model.xml", compress_to_fp16=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=IMAGE_MODELS)
    parser.add_argument("--quantize", nargs=2, type=Path, metavar=("ONNX", "PHOTOS"))
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.quantize:
        write_int8(args.model, args.quantize[0], args.quantize[1], args.folder)
    else:
        write_onnx(args.model, args.folder)
