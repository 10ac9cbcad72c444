"""The choice that each tiny text model makes in transformers, and its probability among the choices."""

import json

import torch
from common import TESTS, write_rows
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

CHOICES = ["Paid", "Paid in Texas", "Paid in Ohio", "for utilities", "for a bar", "東京"]


@torch.no_grad()
def write() -> None:
    rows = []
    for name in ("llama3", "llama-linear", "qwen2-penalty"):
        folder = TESTS / "checkpoints" / name
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        paths = [[*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id] for text in CHOICES]
        for case in json.loads((folder / "expected.json").read_text()):
            start = len(case["prompt_ids"])

            def allowed(_: int, ids: torch.Tensor, paths=paths, start=start) -> list[int]:
                so_far = ids[start:].tolist()
                return [path[len(so_far)] for path in paths if path[: len(so_far)] == so_far]

            prompt = torch.tensor([case["prompt_ids"]])
            settings = {"do_sample": False, "output_scores": True, "return_dict_in_generate": True}
            settings |= {"prefix_allowed_tokens_fn": allowed, "max_new_tokens": 99}
            output = model.generate(prompt, attention_mask=torch.ones_like(prompt), **settings)
            score = torch.cat(output.scores).softmax(1).max(1).values.prod().item()
            choice = CHOICES[paths.index(output.sequences[0, start:].tolist())]
            rows.append(
                {"model": name, "prompt_ids": case["prompt_ids"], "choices": CHOICES} | {"best": [choice, score]}
            )
    write_rows(TESTS / "choices.json", rows)
