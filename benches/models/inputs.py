"""Seeded input for each case, written under a temporary folder. Every engine gets the same rows."""

import csv
import itertools
import json
import os
import random
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from harness.hub import chat_tokens, tokenizer
from harness.machine import ROOT
from harness.models import SMOL_135
from harness.photos import EXAMPLES, random_view
from models.cases import Case

TRANSACTIONS = ROOT / "examples/transactions"
LONG_PROMPT_TOKENS = 1500
LONG_ANSWER_TOKENS = 300


@dataclass
class Job:
    """A folder of photos, or a table and how to prompt with it."""

    path: Path
    rows: int
    # For text: forebay's options, and the tokens that they stand for, which peers start from.
    options: list[str] = field(default_factory=list)
    prompts: list[list[int]] = field(default_factory=list)
    max_tokens: int = 0
    # For transactions: what each description must state.
    facts: list[list[str]] = field(default_factory=list)


def read_payments(name: str) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = list(csv.DictReader((TRANSACTIONS / name).read_text().splitlines()))
    for row in rows:
        row["human_readable_ts"] = datetime.fromisoformat(row["human_readable_ts"])
        row["transaction_amount"] = float(row["transaction_amount"])
    return rows


def payments() -> Iterator[dict[str, Any]]:
    """Payments like the example's, no two on the same day for the same amount, so that no prompt repeats."""
    sample, rng, seen = read_payments("transactions.csv"), random.Random(0), set()
    while True:
        time = datetime(1970, 1, 1) + timedelta(seconds=rng.randrange(55 * 365 * 86400))
        amount = round(rng.gammavariate(6, 11), 2)
        if (time.date(), amount) not in seen:
            seen.add((time.date(), amount))
            picks = {column: rng.choice(sample)[column] for column in ("state", "transaction_category")}
            yield {"human_readable_ts": time, "transaction_amount": amount, **picks}


def facts(payment: dict[str, Any]) -> list[str]:
    return [f"${payment['transaction_amount']:.2f}", payment["state"], f"{payment['human_readable_ts']:%B %-d, %Y}"]


class Inputs:
    def __init__(self, folder: Path, photos: Path | None) -> None:
        self.folder = folder
        self.own_photos = photos is not None
        self.source = (photos or EXAMPLES).resolve()
        found = (path for path in self.source.rglob("[!.]*") if path.suffix.lower() in (".jpg", ".jpeg"))
        self.originals = sorted(found)
        if not self.originals:
            raise SystemExit(f"{self.source} holds no JPEG files")
        # Any first few are then a fair sample.
        random.Random(0).shuffle(self.originals)
        self.made: dict[tuple[str, int], Job] = {}

    def job(self, case: Case, rows: int) -> Job:
        if (case.input, rows) not in self.made:
            path = self.folder / f"{case.input}-{rows}"
            self.made[case.input, rows] = getattr(self, case.input)(path, rows)
        return self.made[case.input, rows]

    @cached_property
    def calibration(self) -> Path:
        """Photos for the peer that needs them to quantize."""
        return self.crops(self.folder / "calibration", 32).path

    def jpegs(self, folder: Path, rows: int) -> Job:
        """The user's photos as they are, or else views of the examples at ImageNet's usual size."""
        if self.own_photos:
            return self.photos(folder, rows, len(self.originals), ".jpg", lambda a, b, _: shutil.copyfile(a, b))

        def write(photo: Path, path: Path, rng: random.Random) -> None:
            random_view(photo, rng).resize((500, 375)).save(path, quality=96, subsampling=0)

        return self.photos(folder, rows, 60, ".jpg", write)

    def pngs(self, folder: Path, rows: int) -> Job:
        return self.photos(folder, rows, 20, ".png", lambda a, b, rng: random_view(a, rng).resize((500, 375)).save(b))

    def large_jpegs(self, folder: Path, rows: int) -> Job:
        """Enlarged, with enough grain to weigh about 3 MB, as a phone's photos do."""

        def write(photo: Path, path: Path, rng: random.Random) -> None:
            smooth = np.asarray(random_view(photo, rng).resize((4000, 3000)))
            grain = np.random.default_rng(0).integers(-7, 8, (3000, 4000, 1), np.int16)
            Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8)).save(path, quality=90)

        return self.photos(folder, rows, 4, ".jpg", write)

    def crops(self, folder: Path, rows: int) -> Job:
        return self.photos(folder, rows, rows, ".jpg", lambda a, b, rng: random_view(a, rng).save(b, quality=92))

    def photos(
        self, folder: Path, rows: int, distinct: int, suffix: str, write: Callable[[Path, Path, random.Random], object]
    ) -> Job:
        """Writes `distinct` files, each in its original's class folder, and repeats them as hard links."""
        rng, files = random.Random(0), list[Path]()
        for row in range(rows):
            original = self.originals[row % distinct % len(self.originals)]
            files.append(folder / original.parent.name / f"{row:07}{suffix}")
            files[row].parent.mkdir(parents=True, exist_ok=True)
            if row < distinct:
                write(original, files[row], rng)
            else:
                os.link(files[row % distinct], files[row])
        return Job(folder, rows)

    # Both sizes of SmolLM2 have the same tokenizer and chat template, so they share their jobs.

    def transactions(self, stem: Path, rows: int) -> Job:
        prompt_file, examples = TRANSACTIONS / "describe.prompt", TRANSACTIONS / "describe-examples.csv"
        template = prompt_file.read_text().removesuffix("\n")
        shots = [turn for row in read_payments(examples.name) for turn in (template.format(**row), row["response"])]
        table = list(itertools.islice(payments(), rows))
        with stem.with_suffix(".csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(table[0]))
            writer.writeheader()
            writer.writerows(table)
        prompts = [chat_tokens(SMOL_135, [*shots, template.format(**row)]) for row in table]
        options = ["--prompt-file", str(prompt_file), "--examples", str(examples)]
        return Job(stem.with_suffix(".csv"), rows, options, prompts, 48, [facts(row) for row in table])

    def long_prompts(self, stem: Path, rows: int) -> Job:
        """Ledgers with no chat template, so that even their first tokens differ."""
        source, words, texts = payments(), tokenizer(SMOL_135), []
        for _ in range(rows):
            lines = ["{1} saw a payment of {0} on {2}.".format(*facts(row)) for row in itertools.islice(source, 100)]
            texts.append(words.decode(words.encode("\n".join(lines))[:LONG_PROMPT_TOKENS]).strip())
        return self.texts(stem, texts, max_tokens=16, raw=True)

    def long_answers(self, stem: Path, rows: int) -> Job:
        wish = "Write a long, detailed travel guide to {1}, with ten chapters, for a visit on {2} with {0} a day."
        texts = [wish.format(*facts(row)) for row in itertools.islice(payments(), rows)]
        return self.texts(stem, texts, LONG_ANSWER_TOKENS)

    def question(self, stem: Path, rows: int) -> Job:
        return self.texts(stem, ["What is the capital of France?"] * rows, max_tokens=1)

    def texts(self, stem: Path, texts: list[str], max_tokens: int, raw: bool = False) -> Job:
        path = stem.with_suffix(".jsonl")
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        prompts = [tokenizer(SMOL_135).encode(text) if raw else chat_tokens(SMOL_135, [text]) for text in texts]
        return Job(path, len(texts), ["--prompt", "{text}", *(["--raw"] if raw else [])], prompts, max_tokens)
