"""Greedy answers to tokenized prompts, from OpenVINO GenAI or transformers."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

BATCH = 64
# A shared start shorter than this is not worth running one row alone for.
WORTH_CACHING = 100
Rows = list[list[int]]


def openvino_engine(weights: Path, precision: str, max_tokens: int, end: int, **form: str) -> Callable[[Rows], Rows]:
    import openvino
    import openvino_genai

    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.max_num_seqs = BATCH
    scheduler.max_num_batched_tokens = 512
    scheduler.cache_size = 4  # GB
    # int8 weights take OpenVINO's int8 products only from f32 activations, which it quantizes as it goes.
    floats = "bf16" if precision == "bf16" else "f32"
    settings: dict[str, object] = {"INFERENCE_PRECISION_HINT": floats}
    if precision != "int8":
        settings |= {"KV_CACHE_PRECISION": floats, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    elif "ONEDNN_MAX_CPU_ISA" in os.environ:
        # Under this limit OpenVINO finds no kernel for quantized activations, and throws.
        settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    pipeline = openvino_genai.ContinuousBatchingPipeline(weights, scheduler, "CPU", settings)
    greedy = openvino_genai.GenerationConfig(max_new_tokens=max_tokens, stop_token_ids={end})
    if form:
        greedy.structured_output_config = openvino_genai.StructuredOutputConfig(**form)

    def submit(prompts: Rows) -> Rows:
        tensors = [openvino.Tensor(np.array([prompt], np.int64)) for prompt in prompts]
        return [list(result.m_generation_ids[0]) for result in pipeline.generate(tensors, [greedy] * len(prompts))]

    def generate(prompts: Rows) -> Rows:
        # Rows that arrive together each compute the shared start, so it is put in the cache first.
        shared = list(os.path.commonprefix(prompts))
        if len(prompts) > 1 and len(shared) >= WORTH_CACHING:
            one_token = openvino_genai.GenerationConfig(max_new_tokens=1)
            pipeline.generate([openvino.Tensor(np.array([prompts[0]], np.int64))], [one_token])
        return submit(prompts)

    return generate


def transformers_engine(weights: Path, precision: str, max_tokens: int, end: int) -> Callable[[Rows], Rows]:
    import torch
    import transformers

    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(weights, dtype=dtype)

    def padded(prompts: Rows) -> Rows:
        width = max(map(len, prompts))
        ids = torch.tensor([[end] * (width - len(prompt)) + prompt for prompt in prompts])
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        output = model.generate(ids, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False)
        return output[:, width:].tolist()

    return lambda prompts: [row for at in range(0, len(prompts), BATCH) for row in padded(prompts[at : at + BATCH])]


class Decoder:
    def __init__(self, peer: str, weights: Path, precision: str, max_tokens: int, **form: str) -> None:
        """`form` is a `json_schema` or a `regex` for the answers, which only OpenVINO takes."""
        self.tokenizer = Tokenizer.from_file(str(weights / "tokenizer.json"))
        self.end = json.loads((weights / "config.json").read_text())["eos_token_id"]
        engine = openvino_engine if peer == "openvino" else transformers_engine
        self.generate = engine(weights, precision, max_tokens, self.end, **form)

    def answer(self, prompts: Rows) -> dict[str, list[Any]]:
        answers = [row[: row.index(self.end)] if self.end in row else row for row in self.generate(prompts)]
        return {"response": self.tokenizer.decode_batch(answers), "output_tokens": list(map(len, answers))}
