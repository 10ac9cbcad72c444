"""SmolLM2-135M over notes about parcels, at f32 and after three examples. The peer gets its prompts tokenized."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from features.clock import leave_out, setting_up
from features.feature import PARQUET, Feature
from features.jobs.photos import CPU_FLAGS, NEAR_TIES, ON_CPU
from harness.models import SMOL_135

MAX_TOKENS = 64
STATES = ["late", "broken", "lost"]
SCHEMA = {
    "type": "object",
    "properties": {
        "item": {"type": "string", "maxLength": 30},
        "town": {"type": "string", "maxLength": 30},
        "days": {"type": "integer"},
    },
    "required": ["item", "town", "days"],
    "additionalProperties": False,
}
RESULTS = "out/results.jsonl"
WEIGHTS = f"decoder/{SMOL_135}"


def in_openvino(task: str, **form: str) -> dict[str, list[Any]]:
    with setting_up():
        from peers import decoders, results

        prompts = json.loads(Path(task, "tokens.json").read_text())
        decoder = decoders.Decoder("openvino", Path(WEIGHTS), "f32", MAX_TOKENS, **form)
        results.load_writer()
    return decoder.answer(prompts)


def generate_in_openvino(task: str, **form: str) -> None:
    with setting_up():
        from peers import results
    results.write(in_openvino(task, **form), Path(PARQUET))


def generate(task: str, title: str, rows: int, flags: Sequence[str], settings: dict[str, Any], **form: str) -> Feature:
    """The folder `task` holds the notes and the examples."""
    notes, examples = f"{task}/notes.csv", f"{task}/examples.csv"
    flags = [*flags, "-m", SMOL_135, "--examples", examples, "--max-tokens", str(MAX_TOKENS), *CPU_FLAGS]
    settings = settings | {"model": SMOL_135, "examples": examples, "max_tokens": MAX_TOKENS, **ON_CPU}
    return Feature(
        task,
        title,
        (2, rows),
        [task, WEIGHTS],
        ["generate", notes, "--prompt", "{note}", *flags, "-o", PARQUET],
        lambda fb: fb.read_csv(notes).generate("{note}", **settings),
        {"OpenVINO": lambda _: generate_in_openvino(task, **form)},
        output=PARQUET,
        compared=["response"],
        agreement=NEAR_TIES,
    )


def batch_in_forebay(fb: Any) -> None:
    leave_out(fb.batch("generate/requests.jsonl", RESULTS, **ON_CPU).load_seconds)


def batch_in_openvino(_: Any) -> None:
    bodies = ({"choices": [{"message": {"content": text}}]} for text in in_openvino("generate")["response"])
    Path(RESULTS).write_text("".join(json.dumps({"response": {"body": body}}) + "\n" for body in bodies))


FEATURES = [
    generate("generate", "Generate, SmolLM2-135M", 32, [], {}),
    generate(
        "choices",
        "Generate one of a list",
        64,
        ["--choices", ",".join(STATES)],
        {"choices": STATES},
        regex="|".join(STATES),
    ),
    generate(
        "json-schema",
        "Generate JSON",
        32,
        ["--json-schema", "json-schema/schema.json"],
        {"json_schema": SCHEMA},
        json_schema=json.dumps(SCHEMA),
    ),
    Feature(
        "batch",
        "Batch requests",
        (2, 32),
        ["generate", WEIGHTS],
        ["batch", "generate/requests.jsonl", *CPU_FLAGS, "-o", RESULTS],
        batch_in_forebay,
        {"OpenVINO": batch_in_openvino},
        output=RESULTS,
        agreement=NEAR_TIES,
    ),
]
