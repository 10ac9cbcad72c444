"""Customers' notes about parcels: as prompts with three examples, and as texts to embed."""

import json
import random
from collections.abc import Callable
from pathlib import Path

import polars as pl

from features.jobs.prompts import MAX_TOKENS, SCHEMA, STATES
from harness.hub import chat_tokens, messages
from harness.models import SMOL_135

ITEMS = ["lamp", "kettle", "bicycle", "mirror", "guitar", "printer", "blanket", "vase", "tent", "camera", "chair"]
TOWNS = ["Leeds", "Porto", "Lyon", "Graz", "Turin", "Ghent", "Bergen", "Cork", "Malmo", "Bilbao", "Basel", "Bremen"]
EVENTS = {"late": "came very late", "broken": "arrived broken in pieces", "lost": "was lost and never came"}
APOLOGY = "We are sorry that your {item} was {state} on its way to {town}, and that you waited {days} days."
# For each task: what it asks, and the examples' answer.
TASKS: dict[str, tuple[str, Callable[[dict], str]]] = {
    "generate": ("Write an apology.", APOLOGY.format_map),
    "choices": ("Was it late, broken or lost?", lambda case: case["state"]),
    "json-schema": ("Give it as JSON.", lambda case: json.dumps({key: case[key] for key in ("item", "town", "days")})),
}


def cases(count: int) -> list[dict]:
    """No two are alike, since forebay answers equal prompts only once."""
    chance, found = random.Random(74), []
    for number, days in enumerate(chance.sample(range(2, count + 99), count)):
        case = {"item": chance.choice(ITEMS), "town": chance.choice(TOWNS), "days": days, "state": STATES[number % 3]}
        event = EVENTS[STATES[number % 3]]
        found.append(case | {"note": "My {item}, sent to {town} {days} days ago, {}.".format(event, **case)})
    return found


def write_task(folder: Path, rows: int) -> None:
    """The same prompts as a table and its examples, as batch requests, and as tokens."""
    (request, answer), everything = TASKS[folder.name], cases(3 + rows)
    notes = [f"{case['note']} {request}" for case in everything]
    examples = pl.DataFrame({"note": notes[:3], "response": [answer(case) for case in everything[:3]]})
    chats = [[*(turn for example in examples.rows() for turn in example), note] for note in notes[3:]]
    folder.mkdir()
    examples.write_csv(folder / "examples.csv")
    pl.DataFrame({"note": notes[3:]}).write_csv(folder / "notes.csv")
    (folder / "schema.json").write_text(json.dumps(SCHEMA))
    (folder / "tokens.json").write_text(json.dumps([chat_tokens(SMOL_135, chat) for chat in chats]))
    with (folder / "requests.jsonl").open("w") as file:
        for number, chat in enumerate(chats):
            body = {"model": SMOL_135, "messages": messages(chat), "max_tokens": MAX_TOKENS}
            print(json.dumps({"custom_id": str(number), "url": "/v1/chat/completions", "body": body}), file=file)


def write_texts(path: Path, rows: int) -> None:
    """Mostly a sentence or two, and a few past the model's limit."""
    chance, sentences = random.Random(75), [case["note"] for case in cases(500)]
    texts = [" ".join(chance.choices(sentences, k=min(round(chance.paretovariate(1.3)), 30))) for _ in range(rows)]
    pl.DataFrame({"id": range(rows), "text": [f"{row}: {text}" for row, text in enumerate(texts)]}).write_ndjson(path)
