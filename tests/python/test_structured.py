"""`generate --choices` and `--json-schema`, judged by jsonschema. The model is random, so it tries every way out."""

import datetime
import json
from pathlib import Path

import jsonschema
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

MODEL = Path(__file__).parents[2] / "models/tests/checkpoints/qwen2"
OWN = ["finish_reason", "prompt_tokens", "output_tokens", "error"]
PLACE = {"properties": {"zip": {"type": "string", "pattern": "^[0-9]{5}$"}, "floor": {"enum": [1, 2]}}}
PROPERTIES = {
    "name": {"type": "string", "maxLength": 8},
    "Total Cost": {"type": "number", "minimum": 0, "maximum": 100, "multipleOf": 0.25},
    "count": {"type": "integer", "minimum": -5, "exclusiveMaximum": 1000},
    "paid": {"anyOf": [{"type": "boolean"}, {"type": "null"}]},
    "tags": {"type": "array", "items": {"enum": ["a,b", 'say "hi"', "東京"]}, "minItems": 1, "maxItems": 3},
    "place": {"$ref": "#/$defs/place"},
    "either": {"enum": ["7", 7]},
    "day": {"type": "string", "format": "date", "pattern": "^20..-1"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES)[1:], "$defs": {"place": PLACE}}


@pytest.fixture
def generate(forebay, tmp_path):
    def run(*flags, rows=3, schema=SCHEMA, code=0):
        (tmp_path / "rows.csv").write_text("id\n" + "".join(f"{row}\n" for row in range(rows)))
        (tmp_path / "schema.json").write_text(json.dumps(schema, indent=1), encoding="utf-8-sig", newline="\r\n")
        job = ["generate", "rows.csv", "-m", MODEL, "--prompt", "Row {id}", "-o", "out.parquet", "--overwrite"]
        done = forebay(*job, "--stats", "stats.json", *flags, code=code)
        return pq.read_table(tmp_path / "out.parquet") if code in (0, 3) else done.stderr

    return run


def test_a_thousand_answers_fit_the_schema_and_fill_typed_columns(generate):
    table = generate("--json-schema", "schema.json", "--temperature", 5, "--max-tokens", 400, rows=1000)
    assert table.column_names == ["id", "response", *PROPERTIES, *OWN]
    place = pa.struct({"zip": pa.string(), "floor": pa.int64()})
    types = [pa.string(), pa.float64(), pa.int64(), pa.bool_(), pa.list_(pa.string()), place, pa.string(), pa.date32()]
    assert table.schema.types[2:10] == types
    validator = jsonschema.Draft202012Validator(SCHEMA, format_checker=jsonschema.FormatChecker())
    for row in table.to_pylist():
        answer = json.loads(row["response"])
        validator.validate(answer)
        answer |= {"either": json.dumps(answer["either"]), "day": datetime.date.fromisoformat(answer["day"])}
        answer["place"] = {"zip": None, "floor": None} | answer["place"]
        assert {name: row[name] for name in PROPERTIES} == {"name": None} | answer
    assert len(set(table["response"].to_pylist())) == 1000


def test_json_that_reaches_the_limit_is_a_failed_row(generate):
    for row in generate("--json-schema", "schema.json", "--max-tokens", 20, code=3).to_pylist():
        assert row["response"] is None and row["count"] is None and "--max-tokens" in row["error"]


def test_a_choice_has_a_score_that_the_journal_keeps(generate, tmp_path):
    def run(choices):
        table = generate("--choices", choices, "--max-tokens", 1, "--journal", "kept", rows=40)
        return table, json.loads((tmp_path / "stats.json").read_text())["reused_rows"]

    table, reused = run("Paid in Texas, Paid in Ohio")
    assert table.column_names == ["id", "response", "score", *OWN] and reused == 0
    assert set(table["response"].to_pylist()) <= {"Paid in Texas", "Paid in Ohio"}
    assert all(0.5 <= score <= 1 for score in table["score"].to_pylist())
    assert run("Paid in Texas,Paid in Ohio") == (table, 40)
    assert run("yes,no")[1] == 0


@pytest.mark.parametrize(
    ("flags", "schema", "words"),
    [
        (["--choices", "a,b,a"], {}, '"a" twice'),
        (["--choices", "a,,b"], {}, "an empty choice"),
        (["--choices", "a b"], {}, "at least two"),
        (["--json-schema", "rows.csv"], {}, "rows.csv: the schema is not JSON"),
        (["--json-schema", "schema.json"], {"type": "array", "uniqueItems": True}, "uniqueItems"),
        (["--json-schema", "schema.json"], {"properties": {"error": {}}}, "Rename the property"),
        (["--json-schema", "schema.json"], {"properties": {"id": {}}}, "--prefix"),
        (["--json-schema", "schema.json"], {"name": "string", "age": "integer"}, "starts like"),
    ],
)
def test_a_mistake_is_named_before_any_work(generate, flags, schema, words):
    assert words in generate(*flags, schema=schema, code=1)
