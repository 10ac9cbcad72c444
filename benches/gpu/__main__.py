"""Check forebay on this node, then time it beside PyTorch. It goes on past a failure, and prints one table."""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import steps
from node import Failed, Node, Skipped

# Each step's name, and the most seconds that it may take.
STEPS: list[tuple[str, int, Callable[[Node], str]]] = [
    ("ops", 60, steps.ops),
    ("tiny image models", 45, steps.tiny_image_models),
    ("tiny encoders", 45, steps.tiny_encoders),
    ("tiny decoders", 45, steps.tiny_decoders),
    ("ResNet-50 against PyTorch", 90, partial(steps.full_image_model, name="resnet-50")),
    ("ViT-B/16 against PyTorch", 30, partial(steps.full_image_model, name="vit-b16")),
    ("SmolLM2-135M against PyTorch", 30, steps.full_decoder),
    ("compute-sanitizer memcheck", 50, partial(steps.sanitizer, tool="memcheck")),
    ("compute-sanitizer racecheck", 30, partial(steps.sanitizer, tool="racecheck")),
    ("ResNet-50: forebay", 60, partial(steps.forebay_photos, name="resnet-50")),
    ("ResNet-50: PyTorch, workers", 45, partial(steps.pytorch_photos, name="resnet-50", decode_on="workers")),
    ("ResNet-50: PyTorch, GPU decode", 45, partial(steps.pytorch_photos, name="resnet-50", decode_on="device")),
    ("SmolLM2-135M: forebay", 60, steps.forebay_transactions),
    ("SmolLM2-135M: transformers", 45, steps.pytorch_transactions),
    ("ViT-B/16: forebay", 60, partial(steps.forebay_photos, name="vit-b16")),
    ("ViT-B/16: PyTorch, workers", 45, partial(steps.pytorch_photos, name="vit-b16", decode_on="workers")),
    ("SmolLM2-1.7B: forebay", 60, partial(steps.forebay_large_decoder, name="smollm2-1.7b", rows=16_384)),
    ("Qwen3-8B: forebay", 100, partial(steps.forebay_large_decoder, name="qwen3-8b", rows=8192)),
]


def attempt(node: Node, step: Callable[[Node], str]) -> tuple[str, str]:
    try:
        if node.deadline <= time.monotonic():
            raise Failed("out of time")
        return "ok", step(node)
    except Skipped as reason:
        return "skipped", str(reason)
    except Exception as error:  # noqa: BLE001 (whatever goes wrong, the later steps still run)
        with node.log.open("a") as log:
            traceback.print_exc(file=log)
        return "FAILED", str(error) if isinstance(error, Failed) else repr(error)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="WORD", help="run the steps whose names hold one of these")
    parser.add_argument("--device", default="cuda:0", help="one GPU, or cpu to rehearse with a few rows")
    parser.add_argument("--seconds", type=int, default=470, help="the most time for all steps together")
    parser.add_argument("--log", type=Path, default=Path("forebay-gpu.log"), help="gets each command and its output")
    args = parser.parse_args()

    end, failed = time.monotonic() + args.seconds, False
    args.log.write_text("")
    with tempfile.TemporaryDirectory() as work:
        node = Node(args.device, Path(work), args.log)
        for name, seconds, step in STEPS:
            if not args.only or any(word in name for word in args.only):
                start = time.monotonic()
                node.deadline = min(start + seconds, end)
                verdict, finding = attempt(node, step)
                failed |= verdict == "FAILED"
                print(f"{name:<32}{verdict:<8}{time.monotonic() - start:3.0f} s  {finding:.160}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
