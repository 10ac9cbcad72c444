"""Model-labelled answers of published models at f32, in published/OWNER--NAME.json."""

import csv
from datetime import datetime
from typing import Any

import timm
import torch
from classifiers import photos
from common import EXAMPLES, TESTS, write_rows
from decoders import CASES, Case, answer
from transformers import (
    AutoImageProcessor,
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    PreTrainedTokenizerFast,
)

TOP = 5
TRANSACTIONS = 4


def logits(name: str) -> torch.Tensor:
    if name.startswith("timm/"):
        model = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(photo) for photo in photos()]))
    inputs = AutoImageProcessor.from_pretrained(name)(photos(), return_tensors="pt")
    return AutoModelForImageClassification.from_pretrained(name).eval()(**inputs).logits


def transactions() -> list[Case]:
    folder = EXAMPLES / "transactions"
    template = (folder / "describe.prompt").read_text().removesuffix("\n")

    def read(file: str) -> list[dict[str, str]]:
        return list(csv.DictReader((folder / file).read_text().splitlines()))

    def prompt(row: dict[str, Any]) -> str:
        time, amount = datetime.fromisoformat(row["human_readable_ts"]), float(row["transaction_amount"])
        return template.format(**row | {"human_readable_ts": time, "transaction_amount": amount})

    examples = [(prompt(row), row["response"]) for row in read("describe-examples.csv")]
    return [Case(prompt(row), examples=examples) for row in read("transactions.csv")[:TRANSACTIONS]]


@torch.no_grad()
def write() -> None:
    folder = TESTS / "published"
    for name in ("microsoft/resnet-50", "timm/resnet18.a1_in1k", "google/vit-base-patch16-224"):
        scores, ids = logits(name).softmax(1).topk(TOP)
        rows = [list(zip(*row, strict=True)) for row in zip(ids.tolist(), scores.tolist(), strict=True)]
        write_rows(folder / f"{name.replace('/', '--')}.json", rows)

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    # AutoTokenizer in transformers 5 swaps in GPT-2's word splitter, and so loses the one in the model's own files.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(name)
    answers = [answer(model, tokenizer, case, max_tokens=48)[0] for case in transactions()]
    answers += [answer(model, tokenizer, case, max_tokens=8)[0] for case in CASES if not case.examples]
    write_rows(folder / f"{name.replace('/', '--')}.json", answers)
