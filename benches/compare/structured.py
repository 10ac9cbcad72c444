"""Time SmolLM2-135M with and without a JSON schema, beside OpenVINO GenAI with the same schema, and check the JSON."""

import argparse
import csv
import itertools
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import jsonschema
import launch
import pyarrow.parquet as pq
from cases import PRECISIONS, SMOL_135, Case, Table
from inputs import ROOT, Inputs, chat_tokens, facts, payments

MAX_TOKENS = 96
CATEGORIES = sorted({payment["transaction_category"] for payment in itertools.islice(payments(), 1000)})


def record(payment: dict[str, Any]) -> dict[str, Any]:
    """About half of these tokens are forced."""
    date, amount = f"{payment['human_readable_ts']:%Y-%m-%d}", payment["transaction_amount"]
    return {"amount": amount, "state": payment["state"], "category": payment["transaction_category"], "date": date}


def sentence(payment: dict[str, Any]) -> dict[str, Any]:
    """Hardly any of these are, so the masks are all cost."""
    return {"text": "On {2}, a customer in {1} made a card payment of {0}.".format(*facts(payment))}


PROPERTIES: dict[str, Any] = {
    "record": {
        "amount": {"type": "number"},
        "state": {"type": "string", "maxLength": 30},
        "category": {"enum": CATEGORIES},
        "date": {"type": "string", "format": "date"},
    },
    "sentence": {"text": {"type": "string", "maxLength": 100}},
}
ANSWERS = {"record": record, "sentence": sentence}


def note(payment: dict[str, Any]) -> str:
    return "As JSON: paid {} in {} on {}. Category: {}.".format(*facts(payment), payment["transaction_category"])


def write_csv(path: Path, rows: list[list[str]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def write_requests(path: Path, schema: Any, turns: list[list[str]], rows: list[Any]) -> Path:
    with path.open("w") as file:
        for index, row in enumerate(rows):
            said = zip(itertools.cycle(["user", "assistant"]), [*itertools.chain(*turns), note(row)])
            body = {
                "model": SMOL_135,
                "messages": [{"role": role, "content": content} for role, content in said],
                "max_tokens": MAX_TOKENS,
                "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
            }
            print(json.dumps({"custom_id": str(index), "url": "/v1/chat/completions", "body": body}), file=file)
    return path


def read_results(path: Path) -> list[dict[str, Any]]:
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    bodies = [json.loads(line)["response"]["body"] for line in path.read_bytes().splitlines()]
    return [
        {"response": body["choices"][0]["message"]["content"], "output_tokens": body["usage"]["completion_tokens"]}
        for body in bodies
    ]


def commands(args: argparse.Namespace, folder: Path, schema: Any, shots: list[Any], rows: list[Any]) -> dict[str, Any]:
    turns = [[note(shot), json.dumps(ANSWERS[args.case](shot))] for shot in shots]
    table = write_csv(folder / "rows.csv", [["note"], *([note(row)] for row in rows)])
    examples = write_csv(folder / "examples.csv", [["note", "response"], *turns])
    schema_file, prompts = folder / "schema.json", folder / "prompts.json"
    schema_file.write_text(json.dumps(schema))
    free = [args.forebay, "generate", table, "-m", SMOL_135, "--prompt", "{note}", "--examples", examples]
    free += ["--max-tokens", MAX_TOKENS, "--device", "cpu"]
    engines = {"forebay, no schema": free, "forebay": [*free, "--json-schema", schema_file]}
    if args.batch:
        requests = write_requests(folder / "requests.jsonl", schema, turns, rows)
        engines["forebay batch"] = [args.forebay, "batch", requests, "--device", "cpu"]
    if not args.no_peer:
        prompts.write_text(json.dumps([chat_tokens(SMOL_135, [*itertools.chain(*turns), note(row)]) for row in rows]))
        case = Case(args.case, Table.OTHER, SMOL_135, "transactions", len(rows))
        weights = launch.peer_model(case, "openvino", args.precision, Inputs(folder, None))
        peer = [sys.executable, launch.HERE / "peer_generate.py", "openvino", weights, prompts, MAX_TOKENS]
        engines["OpenVINO"] = [*peer, "--json-schema", schema_file]
    return engines


def parsed(response: str | None) -> Any:
    try:
        return json.loads(response or "")
    except ValueError:
        return None


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="benches/run structured", description=__doc__)
    parser.add_argument("case", choices=ANSWERS)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--precision", choices=PRECISIONS, default="f32")
    parser.add_argument("--batch", action="store_true", help="also time the same requests through forebay batch")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--forebay", type=Path, default=ROOT / "target/release/forebay")
    args = parser.parse_args(arguments)

    properties = PROPERTIES[args.case]
    schema = {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker())
    source = payments()
    shots, rows = (list(itertools.islice(source, count)) for count in (3, args.rows))
    valid, rates = {}, {}
    print("| Engine | Output tokens/s | Of the first | Rows/s | Valid | Right |\n| --- |" + " ---: |" * 5)
    with tempfile.TemporaryDirectory() as scratch:
        for index, (engine, command) in enumerate(commands(args, Path(scratch), schema, shots, rows).items()):
            output = Path(scratch, f"{index}.jsonl" if engine == "forebay batch" else f"{index}.parquet")
            stats = Path(scratch, f"{index}.json")
            launch.isolated([*command, "--precision", args.precision, "-o", output, "--stats", stats])
            results, seconds = read_results(output), json.loads(stats.read_text())["seconds"]
            answers = [parsed(result["response"]) for result in results]
            valid[engine] = sum(map(validator.is_valid, answers))
            right = sum(answer == ANSWERS[args.case](row) for answer, row in zip(answers, rows, strict=True))
            rates[index] = sum(result["output_tokens"] for result in results) / seconds
            speed = f"{rates[index]:.0f} | {rates[index] / rates[0]:.0%} | {len(rows) / seconds:.1f}"
            print(f"| {engine} | {speed} | {valid[engine]} | {right} |", flush=True)
    return int(any(valid.get(engine, len(rows)) != len(rows) for engine in ("forebay", "forebay batch")))
