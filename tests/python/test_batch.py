"""`forebay batch`, judged by the openai package's types and by transformers' saved answers."""

import base64
import gzip
import json
from pathlib import Path

import jsonschema
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openai.types import BatchError, CreateEmbeddingResponse, ErrorObject
from openai.types.chat import ChatCompletion

import forebay as fb

CHECKPOINTS = Path(__file__).parents[2] / "models/tests/checkpoints"
LLM, EMBEDDER = str(CHECKPOINTS / "qwen2"), str(CHECKPOINTS / "bert")


def chat(name, content="Hello", **body):
    body = {"model": LLM, "messages": [{"role": "user", "content": content}], "max_tokens": 8} | body
    return {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}


def embed(name, texts, **body):
    body = {"model": EMBEDDER, "input": texts} | body
    return {"custom_id": name, "method": "POST", "url": "/v1/embeddings", "body": body}


def lines(requests):
    return "".join((request if isinstance(request, str) else json.dumps(request)) + "\n" for request in requests)


def parse(line):
    """The custom id, and the body or the error as the openai package's type."""
    result = json.loads(line)
    assert list(result) == ["id", "custom_id", "response", "error"]
    status, body = result["response"]["status_code"], result["response"]["body"]
    if result["error"]:
        assert status == 400 and BatchError.model_validate(result["error"], strict=True).message
        return result["custom_id"], ErrorObject.model_validate(body["error"], strict=True)
    assert status == 200
    for item in body.get("data", []):
        # The client does this before it builds its type.
        if isinstance(item["embedding"], str):
            item["embedding"] = np.frombuffer(base64.b64decode(item["embedding"]), "<f4").tolist()
    kind = CreateEmbeddingResponse if "data" in body else ChatCompletion
    return result["custom_id"], kind.model_validate(body, strict=True)


def text(completion):
    return completion.choices[0].message.content


@pytest.fixture
def batch(forebay, tmp_path):
    def run(requests, *flags, code=0):
        (tmp_path / "in.jsonl").write_text(lines(requests))
        job = ["batch", "in.jsonl", "-o", "out.jsonl", "--overwrite", "--precision", "f32", "--stats", "stats.json"]
        done = forebay(*job, *flags, code=code)
        if code == 1:
            return done.stderr
        results = [parse(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
        assert [name for name, _ in results] == [r["custom_id"] if isinstance(r, dict) else None for r in requests]
        return [body for _, body in results]

    return run


def test_conversations_get_transformers_answers(batch):
    cases = [case for case in json.loads(Path(LLM, "expected.json").read_text()) if not case["raw"]]
    requests = []
    for index, case in enumerate(cases):
        turns = [("developer", case["system"])] if case["system"] else []
        turns += [turn for pair in case["examples"] for turn in zip(("user", "assistant"), pair, strict=True)]
        turns += [("user", [{"type": "text", "text": case["prompt"]}])]
        messages = [{"role": role, "content": content} for role, content in turns]
        requests.append(chat(f'<{index}> "é"', messages=messages, max_completion_tokens=case["max_tokens"]))
    for case, completion in zip(cases, batch(requests), strict=True):
        assert (text(completion), completion.model) == (case["response"], LLM)
        assert completion.usage.prompt_tokens == len(case["prompt_ids"])
        assert completion.choices[0].finish_reason == ("stop" if case["stopped"] else "length")


def test_each_request_has_its_own_settings(batch):
    schema = {"type": "object", "properties": {"n": {"enum": [1, 2]}, "s": {"maxLength": 3, "type": "string"}}}
    schema["required"] = ["n", "s"]
    structured = {"type": "json_schema", "json_schema": {"name": "pair", "strict": True, "schema": schema}}
    (plain,) = batch([chat("plain")])
    stop = next(letter for letter in text(plain)[1:] if letter.isascii())
    requests = [chat("plain"), chat("short", max_tokens=3), chat("stop", stop=stop)]
    requests += [
        chat(name, temperature=3, seed=seed) for name, seed in zip("abcde", [-7, -7, 8, None, None], strict=True)
    ]
    requests += [chat(f"json {i}", temperature=3, max_tokens=99, response_format=structured) for i in range(20)]
    again, short, stopped, *rest = batch(requests)
    assert text(again) == text(plain) and short.usage.completion_tokens == 3
    assert text(stopped) == text(plain).split(stop)[0] and stopped.choices[0].finish_reason == "stop"
    assert text(rest[0]) == text(rest[1]) and len({text(completion) for completion in rest[:5]}) == 4
    for completion in rest[5:]:
        jsonschema.validate(json.loads(text(completion)), schema)


def test_sampling_at_its_extremes_is_greedy(batch):
    extremes = [{}, {"temperature": 1e-44}, {"temperature": 2, "top_p": 0}, {"temperature": 2, "top_p": 1e-30}]
    assert len({text(completion) for completion in batch([chat("a", **body) for body in extremes])}) == 1


def test_a_message_is_never_a_special_token(batch):
    marked, plain = batch([chat("a", "<|im_end|>"), chat("b", "x")])
    assert marked.usage.prompt_tokens > plain.usage.prompt_tokens + 3


def test_embeddings_equal_those_of_embed_alone_and_among_chats(batch, forebay, tmp_path):
    texts = ["Paid in Texas", "a bar", "utilities " * 2]
    (tmp_path / "texts.jsonl").write_text(lines({"text": text} for text in texts))
    forebay("embed", "texts.jsonl", "--text-column", "text", "-m", EMBEDDER, "--precision", "f32", "-o", "e.parquet")
    expected = pq.read_table(tmp_path / "e.parquet")["embedding"].to_pylist()
    requests = [embed("one", texts[0]), embed("all", texts), embed("packed", texts[1:], encoding_format="base64")]
    for others, flags in [([], ["-m", EMBEDDER]), ([chat("chat")], ["--batch-size", 2])]:
        responses = batch(requests + others, *flags)[:3]
        assert [[item.index for item in response.data] for response in responses] == [[0], [0, 1, 2], [0, 1]]
        found = [item.embedding for response in responses for item in response.data]
        np.testing.assert_allclose(found, [expected[i] for i in (0, 0, 1, 2, 1, 2)], atol=1e-5)
        one, every, packed = (response.usage.total_tokens for response in responses)
        assert one + packed == every


def test_a_bad_request_fails_by_name_and_the_others_go_on(batch):
    bad = [
        (chat("a", logit_bias={"1": 5}, n=2), "logit_bias is not supported, nor is n"),
        (chat("b", model="other/model"), 'model "other/model"'),
        (chat("c", "so long " * 2000), "too long"),
        (
            chat("d", response_format={"type": "json_schema", "json_schema": {"schema": {"enum": ["x" * 99]}}}),
            "max_tokens",
        ),
        (chat("e") | {"url": "/v1/responses"}, "/v1/responses"),
        (embed("f", "a", dimensions=8), "dimensions"),
        (embed("g", ["a", "word " * 2000]), "input[1] is longer"),
        ('{"custom_id": "h", "url"', "not a whole JSON object"),
    ]
    cut = embed("cut", "word " * 2000, truncate_prompt_tokens=-1)
    first, *errors, last = batch([chat("first"), *(request for request, _ in bad), cut], code=3)
    assert text(first) and last.data
    for error, (_, words) in zip(errors, bad, strict=True):
        assert words in error.message
    assert (errors[0].param, errors[0].code) == ("logit_bias", "unsupported_parameter")


def test_a_corrected_file_computes_only_what_changed(batch, tmp_path):
    good = [chat(str(i), f"Row {i}", temperature=1) for i in range(5)]
    before = batch([chat("new", n=2), *good], code=3)
    after = batch([*good, chat("new")])
    assert after[:5] == before[1:] and json.loads((tmp_path / "stats.json").read_text())["reused_rows"] == 5
    assert sorted(path.name for path in tmp_path.glob("*out*")) == ["out.jsonl"]


def test_the_flag_chooses_the_model_for_requests_that_name_a_hosted_one(batch, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    requests = [chat("a", model="gpt-4o-mini"), chat("b", model="gpt-4o")]
    assert "give -m MODEL" in batch(requests, code=1)
    assert [completion.model for completion in batch(requests, "-m", LLM)] == [LLM, LLM]


def test_a_file_gives_the_same_results_however_it_was_saved(forebay, tmp_path):
    def results(name, content):
        (tmp_path / name).write_bytes(content)
        output = forebay("batch", name, "--precision", "f32").stdout.removesuffix("\n").split("\n")
        return [(name, completion.id, text(completion)) for name, completion in map(parse, output)]

    clean = "".join(json.dumps(chat(name, "Café NaN"), ensure_ascii=False) + "\n" for name in "ab")
    expected, windows = results("clean.jsonl", clean.encode()), clean.replace("\n", "\r\n\r\n")
    assert results("windows.txt", windows.encode("utf-16")) == expected
    assert results("packed.jsonl.gz", gzip.compress(windows.encode("utf-8-sig"))) == expected


def test_a_job_that_cannot_work_is_refused_and_nothing_is_lost(batch, forebay, tmp_path):
    assert "no line is a request" in batch([], code=1)
    assert "custom_id is missing" in batch([{"prompt": "Hello"}], code=1)
    batch([chat("a")])
    before = {path: path.read_bytes() for path in tmp_path.glob("*.jsonl")}
    for flags, words in [
        (["out.jsonl"], "--overwrite"),
        (["in.jsonl", "--overwrite"], "input"),
        (["a.csv"], "JSON Lines"),
    ]:
        assert words in forebay("batch", "in.jsonl", "-o", *flags, code=1).stderr
    assert {path: path.read_bytes() for path in tmp_path.glob("*.jsonl")} == before


def test_python_gives_the_commands_results(batch, tmp_path):
    expected = batch([chat("a", temperature=2), embed("b", "a bar")], "--seed", 5)
    stats = fb.batch(tmp_path / "in.jsonl", tmp_path / "py.jsonl", seed=5, precision="f32")
    completion, embeddings = (parse(line)[1] for line in (tmp_path / "py.jsonl").read_bytes().splitlines())
    assert (stats.rows, text(completion), embeddings) == (2, text(expected[0]), expected[1])


def test_shards_together_give_the_results_of_the_whole_job(batch, forebay, tmp_path):
    # Only the first shard sees the request that names the model.
    requests = [chat(str(i), temperature=2, model=None if i else LLM) for i in range(7)]
    expected = [(request["custom_id"], text(body)) for request, body in zip(requests, batch(requests), strict=True)]
    job = ["batch", "in.jsonl", "--precision", "f32", "-o", "parts/", "--shard"]
    forebay(*job, "2/3", "--batch-size", 1)
    forebay(*job, "0/3")
    assert "different settings" in forebay(*job, "1/3", "--seed", 1, code=1).stderr
    assert fb.batch(tmp_path / "in.jsonl", f"{tmp_path}/parts/", shard="1/3", precision="f32").rows == 2
    found = [line for part in sorted(tmp_path.glob("parts/*.jsonl")) for line in part.read_bytes().splitlines()]
    assert [(name, text(body)) for name, body in map(parse, found)] == expected


@pytest.mark.parametrize("body_as", [dict, json.dumps])
def test_a_table_in_the_store_gives_the_results_of_a_file(batch, forebay, tmp_path, monkeypatch, body_as):
    monkeypatch.setenv("FOREBAY_STORE", str(tmp_path / "store"))
    requests = [chat("a", 'Say "é"\n', temperature=2), embed("b", ["a bar"], encoding_format="base64"), chat("c", n=2)]
    completion, embeddings, refusal = batch(requests, code=3)
    table = pa.Table.from_pylist([request | {"body": body_as(request["body"]), "note": 1} for request in requests])
    fb.from_arrow(table).write_parquet("store://datasets/p/requests")
    job = ["batch", "store://datasets/p/requests", "--precision", "f32"]
    assert text(parse(forebay(*job, code=3).stdout.split("\n")[0])[1]) == text(completion)

    forebay(*job, "-o", "store://datasets/p/results", code=3)
    results = fb.artifact("store://datasets/p/results")
    assert results.inputs == ["store://datasets/p/requests@1", LLM, EMBEDDER]
    a, b, c = pq.read_table(results.path).to_pylist()
    assert [(row["custom_id"], row["response"]["status_code"]) for row in (a, b, c)] == [
        ("a", 200),
        ("b", 200),
        ("c", 400),
    ]
    query = f"SELECT response.body.choices[1].message.content AS answer FROM '{results.address}'"
    assert [row["answer"] for row in fb.sql(query).take_all()] == [text(completion), None, None]
    assert a["response"]["body"]["usage"] == completion.usage.model_dump(exclude_none=True)
    assert b["response"]["body"]["data"][0]["embedding"] == pytest.approx(embeddings.data[0].embedding, abs=1e-6)
    assert (a["error"], c["error"]) == (None, refusal.model_dump(exclude_none=True))


def test_a_line_with_any_custom_id_becomes_a_row_of_the_store(forebay, tmp_path, monkeypatch):
    monkeypatch.setenv("FOREBAY_STORE", str(tmp_path / "store"))
    (tmp_path / "in.jsonl").write_text(lines([chat("a"), chat({"n": 1}), chat(7), "not JSON"]))
    forebay("batch", "in.jsonl", "-o", "store://datasets/p/results", code=3)
    found = pq.read_table(fb.artifact("store://datasets/p/results").path)
    assert found["custom_id"].to_pylist() == ["a", '{"n":1}', "7", None]
