"""Tiny text models, each with transformers' token ids and greedy answers in expected.json."""

import itertools
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
import vocabularies
from common import empty_folder, randomize, write_rows
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

MAX_TOKENS = 12
# Logits this far apart cannot swap through f32 rounding.
LEAST_MARGIN = 2e-3
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@dataclass
class Case:
    prompt: str
    system: str | None = None
    examples: list[tuple[str, str]] = field(default_factory=list)
    raw: bool = False


SHOTS = [("Amount: $23.10\nState: Oregon", "Paid $23.10 in Oregon."), (" Amount: $8.50\n", " Paid $8.50 at a bar.\n")]
CASES = [
    Case("Paid"),
    Case("  Cafe\u0301 in 東京 🦀\t\t12345  it's\r\n\n"),
    Case("Paid $40.12 for utilities in Alabama on October 14, 2016. " * 8),
    Case("Describe a bar.", system="Be brief."),
    Case("Amount: $40.12\nState: Alabama", examples=SHOTS),
    Case("Amount: $40.12\nState: Alaska", examples=SHOTS),
    Case("Amount: $7.00\nState: New Mexico", examples=SHOTS),
    Case("Paid $5 at a", raw=True),
]


def answer(model: Any, tokenizer: Any, case: Case, max_tokens: int) -> tuple[dict[str, Any], float]:
    """What transformers makes of one case, and the smallest lead that a chosen token had."""
    turns = [("system", case.system)] if case.system else []
    turns += [turn for pair in case.examples for turn in zip(("user", "assistant"), pair, strict=True)]
    chat = [{"role": role, "content": text} for role, text in [*turns, ("user", case.prompt)]]
    if case.raw:
        ids = tokenizer(case.prompt).input_ids
    else:
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, enable_thinking=False, return_dict=False)
    prompt = torch.tensor([ids])
    settings = {"do_sample": False, "output_scores": True, "return_dict_in_generate": True}
    output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=max_tokens, **settings)
    tokens = output.sequences[0, len(ids) :].tolist()
    best = torch.cat(output.scores).topk(2).values
    expected = {
        **asdict(case),
        "max_tokens": max_tokens,
        "prompt_ids": ids,
        "answer_ids": tokens,
        "stopped": tokens[-1] == tokenizer.eos_token_id,
        "response": tokenizer.decode(tokens, skip_special_tokens=True),
    }
    return expected, float((best[:, 0] - best[:, 1]).min())


def use_version_4_layout(folder: Path) -> None:
    """Rewrite the files as transformers 4 saved them, which is how most published models are."""
    config = json.loads((folder / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    settings["chat_template"] = (folder / "chat_template.jinja").read_text()
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    (folder / "chat_template.jinja").unlink()


def checkpoint(
    name: str,
    tokenizer: PreTrainedTokenizerFast,
    dtype: torch.dtype,
    old_layout: bool = False,
    shard_size: str = "1GB",
    repetition_penalty: float | None = None,
    **settings: Any,
) -> None:
    tokens = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    for seed in itertools.count():
        folder = empty_folder(f"checkpoints/{name}")
        config = AutoConfig.for_model(**SHAPE | tokens | settings, vocab_size=len(tokenizer))
        model = AutoModelForCausalLM.from_config(config)
        randomize(model, seed)
        model.generation_config.repetition_penalty = repetition_penalty
        model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
        tokenizer.save_pretrained(folder)
        tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        if old_layout:
            use_version_4_layout(folder)
        saved = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        saved_tokenizer = PreTrainedTokenizerFast.from_pretrained(folder)
        rows, margins = zip(*(answer(saved, saved_tokenizer, case, MAX_TOKENS) for case in CASES), strict=True)
        varied = len({token for row in rows for token in row["answer_ids"]}) > 3 * len(rows)
        if varied and min(margins) > LEAST_MARGIN:
            write_rows(folder / "expected.json", list(rows))
            return


def write() -> None:
    checkpoint(
        "llama3",
        vocabularies.llama3(),
        torch.bfloat16,
        old_layout=True,
        shard_size="100KB",
        model_type="llama",
        rope_parameters=LLAMA3_ROPE,
    )
    checkpoint(
        "llama-linear",
        vocabularies.sentencepiece(legacy=True),
        torch.bfloat16,
        model_type="llama",
        num_key_value_heads=4,
        rope_parameters={"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0},
    )
    checkpoint(
        "qwen2",
        vocabularies.qwen(),
        torch.float32,
        old_layout=True,
        model_type="qwen2",
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    )
    checkpoint("qwen2-penalty", vocabularies.qwen(), torch.bfloat16, repetition_penalty=1.3, model_type="qwen2")
    checkpoint("qwen3", vocabularies.qwen(), torch.bfloat16, model_type="qwen3", head_dim=32, num_key_value_heads=1)
    checkpoint(
        "mistral", vocabularies.sentencepiece(legacy=False), torch.float16, model_type="mistral", sliding_window=None
    )
