"""From an engine's run to figures: its speed, the arithmetic that the job needs, and how right its answers are."""

import json
import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness import hub
from harness.launch import Failed
from harness.models import IMAGE_MODELS, RESNET_50
from models.cases import Case
from models.engines import Run
from models.inputs import Job

# Free text is compared on its first characters only: after one near-tie, all the rest differs.
COMPARED_CHARACTERS = 40


@dataclass
class Result:
    case: str
    engine: str
    precision: str
    rows: int
    seconds: float
    process_seconds: float
    # Rows per second; for long answers, whose lengths differ between engines, output tokens per second.
    rate: float
    gflop: float
    # The share of rows with a known right answer that have it: a photo's class, or a payment's facts.
    right: float | None
    answers: list[Any]

    def agreement(self, other: "Result") -> float:
        return sum(ours == theirs for ours, theirs in zip(self.answers, other.answers, strict=True)) / self.rows


@cache
def config(model: str) -> dict[str, Any]:
    return json.loads((hub.folder(model) / "config.json").read_text())


def plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


@cache
def class_ids(folder: str) -> set[int]:
    """The ImageNet classes that have the folder's name among their own."""
    labels = config(RESNET_50)["id2label"].items()
    return {int(index) for index, names in labels if plain(folder) in map(plain, names.split(","))}


def accuracy(rows: list[dict[str, Any]]) -> float | None:
    hits = [row["label_id"] in ids for row in rows if (ids := class_ids(Path(row["path"]).parent.name))]
    return sum(hits) / len(hits) if hits else None


def text_gflop(model: str, prompts: list[list[int]], answer_lengths: list[int]) -> float:
    """Every layer for every token, with the start that all prompts share counted once."""
    shape = config(model)
    width, layers = shape["hidden_size"], shape["num_hidden_layers"]
    kv_width = width * shape["num_key_value_heads"] // shape["num_attention_heads"]
    weights = layers * width * (2 * width + 2 * kv_width + 3 * shape["intermediate_size"])

    def up_to(position: int) -> int:
        return position * weights + layers * width * position**2

    shared = len(os.path.commonprefix(prompts))
    own = sum(up_to(len(prompt) + n) - up_to(shared) for prompt, n in zip(prompts, answer_lengths, strict=True))
    return 2 * (up_to(shared) + own + sum(answer_lengths) * width * shape["vocab_size"]) / 1e9


def score(case: Case, engine: str, precision: str, job: Job, run: Run) -> Result:
    work = job.rows
    if case.on_photos:
        answers = [row["label_id"] for row in run.rows]
        gflop, right = IMAGE_MODELS[case.model].gflop * job.rows, accuracy(run.rows)
    else:
        if engine == "forebay" and [row["prompt_tokens"] for row in run.rows] != list(map(len, job.prompts)):
            raise Failed("its prompts are not as long as those that the peers get")
        answers, lengths = [row["response"] for row in run.rows], [row["output_tokens"] for row in run.rows]
        gflop, right = text_gflop(case.model, job.prompts, lengths), None
        if job.facts:
            right = (
                sum(all(f in text for f in facts) for text, facts in zip(answers, job.facts, strict=True)) / job.rows
            )
        else:
            answers = [text[:COMPARED_CHARACTERS] for text in answers]
        if case.input == "long_answers":
            work = sum(lengths)
    rate = work / run.seconds
    return Result(case.name, engine, precision, job.rows, run.seconds, run.process_seconds, rate, gflop, right, answers)
