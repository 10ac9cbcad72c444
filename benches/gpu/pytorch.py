"""PyTorch's side: full-size models with random weights, their answers, and its pipelines' rates. It prints JSON."""

import csv
import json
import os
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import torch
import transformers
from node import ANSWER_TOKENS, PHOTOS, SMOLLM, TRANSACTIONS
from PIL import Image
from torchvision import io
from torchvision.transforms import v2

DEVICE = sys.argv[1]
ON_GPU = DEVICE != "cpu"
FAST = torch.bfloat16 if ON_GPU else torch.float32
PHOTO_BATCH = 256 if ON_GPU else 4
TEXT_BATCH = 1024 if ON_GPU else 4
CHECKED_TOKENS = 8


def image_model(name: str) -> tuple[Any, Any]:
    if name == "resnet-50":
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
        return model, transformers.ConvNextImageProcessor(size={"shortest_edge": 224}, resample=3)
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    return vit, transformers.ViTImageProcessor()


def decoder(**changes: object) -> tuple[Any, Any]:
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(SMOLLM, **changes))
    return model.eval(), transformers.AutoTokenizer.from_pretrained(SMOLLM, padding_side="left")


def conversations(table: Path, count: int | None = None) -> list[list[dict[str, str]]]:
    prompt = (TRANSACTIONS / "describe.prompt").read_text().removesuffix("\n")

    def question(row: dict[str, str]) -> dict[str, str]:
        date, amount = datetime.fromisoformat(row["human_readable_ts"]), float(row["transaction_amount"])
        return {
            "role": "user",
            "content": prompt.format(**{**row, "human_readable_ts": date, "transaction_amount": amount}),
        }

    examples = csv.DictReader((TRANSACTIONS / "describe-examples.csv").open())
    start = [turn for row in examples for turn in (question(row), {"role": "assistant", "content": row["response"]})]
    return [[*start, question(row)] for row in list(csv.DictReader(table.open()))[:count]]


def encode(tokenizer: Any, chats: list[list[dict[str, str]]]) -> Any:
    options = {"add_generation_prompt": True, "padding": True, "return_tensors": "pt", "return_dict": True}
    return tokenizer.apply_chat_template(chats, **options).to(DEVICE)


def answers(work: Path, table: Path) -> dict[str, Any]:
    """Saves each model in `work`, and gives its answers at f32."""
    torch.backends.cudnn.allow_tf32 = False
    found: dict[str, Any] = {}
    for name in ("resnet-50", "vit-b16"):
        model, processor = image_model(name)
        pixels = processor(
            [Image.open(path).convert("RGB") for path in sorted(PHOTOS.rglob("*.jpg"))], return_tensors="pt"
        )
        for part, module in model.named_modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                # As after training, statistics fit the data and each block adds little, so rounding does not grow.
                module.momentum = 1.0
                module.weight.fill_(0.1 if ".layer.2." in part else 1.0)
        model.to(DEVICE).train()(**pixels.to(DEVICE))
        found[name] = model.eval()(**pixels).logits.softmax(-1).tolist()
        model.save_pretrained(work / name)
        processor.save_pretrained(work / name)

    # With tied embeddings, a random model only repeats its last token.
    model, tokenizer = decoder(tie_word_embeddings=False)
    model.float().save_pretrained(work / "smollm2-135m")
    tokenizer.save_pretrained(work / "smollm2-135m")
    prompts = encode(tokenizer, conversations(table))
    options = {"max_new_tokens": CHECKED_TOKENS, "output_logits": True, "return_dict_in_generate": True}
    output = model.to(DEVICE).generate(**prompts, do_sample=False, **options)
    likeliest = output.logits[0].topk(5).indices.tolist()
    return found | {
        "tokens": CHECKED_TOKENS,
        "texts": tokenizer.batch_decode(output.sequences[:, prompts["input_ids"].shape[1] :], skip_special_tokens=True),
        "first tokens": [[tokenizer.decode([token], skip_special_tokens=True) for token in row] for row in likeliest],
    }


class Photos(torch.utils.data.Dataset):
    """Files' bytes, or their pixels as bytes, which are a quarter of the size of floats to copy."""

    def __init__(self, paths: list[Path], resize: Any) -> None:
        self.paths, self.resize = paths, resize

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        file = io.read_file(str(self.paths[index]))
        return self.resize(io.decode_jpeg(file, io.ImageReadMode.RGB)) if self.resize else file


def photo_rate(name: str, folder: Path, count: int, decode_on: str) -> float:
    """Photos a second, after a batch to warm up. Labels are brought to the host, but not written."""
    torch.backends.cudnn.benchmark = True
    model = image_model(name)[0].eval().to(DEVICE, FAST, memory_format=torch.channels_last)
    bicubic = v2.Resize(256, v2.InterpolationMode.BICUBIC)
    resize = v2.Compose([bicubic, v2.CenterCrop(224)]) if name == "resnet-50" else v2.Resize((224, 224))
    paths, cores = sorted(folder.iterdir())[:count], len(os.sched_getaffinity(0))

    def label(pixels: torch.Tensor) -> torch.Tensor:
        x = pixels.to(DEVICE, non_blocking=True).to(FAST, memory_format=torch.channels_last) / 127.5 - 1
        return model(x).logits.softmax(-1).max(-1).indices

    def batches(paths: list[Path]) -> Iterable[torch.Tensor]:
        if decode_on == "workers":
            return torch.utils.data.DataLoader(Photos(paths, resize), PHOTO_BATCH, num_workers=cores, pin_memory=ON_GPU)
        files = (Photos(paths[at : at + PHOTO_BATCH], None) for at in range(0, len(paths), PHOTO_BATCH))
        decoded = (io.decode_jpeg([batch[i] for i in range(len(batch))], device=DEVICE) for batch in files)
        # These photos all have one size, so they can be resized together.
        return (resize(torch.stack(images)) for images in decoded)

    torch.cat([label(pixels) for pixels in batches(paths[:PHOTO_BATCH])]).cpu()
    start = time.perf_counter()
    return len(torch.cat([label(pixels) for pixels in batches(paths)]).cpu()) / (time.perf_counter() - start)


def token_rate(table: Path, count: int) -> float:
    """Output tokens a second from transformers, with every answer of one length."""
    model, tokenizer = decoder()
    model, chats = model.to(DEVICE, FAST), conversations(table, count)

    def answer(chats: list[list[dict[str, str]]], tokens: int) -> None:
        output = model.generate(
            **encode(tokenizer, chats), do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens
        )
        tokenizer.batch_decode(output[:, -tokens:])

    answer(chats[:1], 2)
    start = time.perf_counter()
    for at in range(0, len(chats), TEXT_BATCH):
        answer(chats[at : at + TEXT_BATCH], ANSWER_TOKENS)
    return len(chats) * ANSWER_TOKENS / (time.perf_counter() - start)


@torch.no_grad()
def main() -> object:
    torch.manual_seed(0)
    match sys.argv[2:]:
        case ["answers", work, table]:
            return answers(Path(work), Path(table))
        case ["photos", name, folder, count, decode_on]:
            return photo_rate(name, Path(folder), int(count), decode_on)
        case ["tokens", table, count]:
            return token_rate(Path(table), int(count))
    sys.exit(f"unknown command: {sys.argv[2:]}")


if __name__ == "__main__":
    print(json.dumps(main()))
