"""What a user of the package meets around a job: models, the command, signals, errors, progress and display."""

import functools
import http.server
import json
import os
import signal
import subprocess
import sys
import threading
import time

import pandas as pd
import pydantic
import pytest
from support import CHECKPOINTS, PHOTOS, assert_same

import forebay as fb
from forebay import col

CLASSIFIER, LLM = CHECKPOINTS / "resnet-basic", CHECKPOINTS / "qwen2"
SLOW_JOB = f"fb.from_items(range(10**5)).generate('Count from {{item}}', model={str(LLM)!r}, max_tokens=20)"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """A job with no output keeps its journal in the user's cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def python(*arguments, **options):
    return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options)


def test_importing_the_package_imports_no_other_library():
    code = "import sys, forebay; print(sorted({'cloudpickle', 'numpy', 'pandas', 'pyarrow', 'ray'} & set(sys.modules)))"
    assert python("-c", code).communicate()[0] == "[]\n"


def test_the_module_is_the_command(tmp_path):
    assert python("-m", "forebay", "--version").communicate()[0] == f"forebay {fb.__version__}\n"
    (tmp_path / "empty.jpg").touch()
    command = python("-m", "forebay", "classify", tmp_path, "-m", CLASSIFIER)
    assert "empty.jpg" in command.communicate()[0]
    assert command.returncode == 3


def test_classify_and_generate_give_the_commands_rows(forebay, tmp_path):
    forebay(
        "classify", PHOTOS, "-m", CLASSIFIER, "--top-k", 2, "--precision", "f32", "--prefix", "p_", "-o", "a.parquet"
    )
    labelled = fb.read_images(PHOTOS).classify(CLASSIFIER, top_k=2, precision="f32", prefix="p_", device="cpu")
    assert labelled.take_all() == fb.read_parquet(tmp_path / "a.parquet").take_all()
    stats = labelled.stats()
    assert (stats.rows, stats.precision) == (5, "f32")
    assert {stage.name: stage.rows for stage in stats.stages}["classify"] == 5

    (tmp_path / "rows.csv").write_text("name\nAda\nBo\nCy\n")
    flags = ["--max-tokens", 6, "--temperature", 0.8, "--top-p", 0.9, "--seed", 3, "--system", "Be brief"]
    forebay("generate", "rows.csv", "-m", LLM, "--prompt", "Hi {name}", *flags, "--precision", "f32", "-o", "b.parquet")
    options = {"max_tokens": 6, "temperature": 0.8, "top_p": 0.9, "seed": 3, "system": "Be brief", "precision": "f32"}
    answered = fb.read_csv(tmp_path / "rows.csv").generate("Hi {name}", model=LLM, **options)
    assert_same(answered, pd.read_parquet(tmp_path / "b.parquet"))


def test_answers_follow_choices_and_a_schema_in_any_form(tmp_path):
    class Verdict(pydantic.BaseModel):
        late: bool
        broken: bool

    rows = fb.from_items(["a", "b"])
    assert set(rows.generate("{item}", model=LLM, choices=["yes", "no, thanks"])["response"]) <= {"yes", "no, thanks"}
    (tmp_path / "schema.json").write_text(json.dumps(Verdict.model_json_schema()))
    for schema in (Verdict, Verdict.model_json_schema(), tmp_path / "schema.json"):
        for row in rows.generate("{item}", model=LLM, json_schema=schema):
            assert Verdict.model_validate_json(row["response"]) == Verdict(late=row["late"], broken=row["broken"])


def test_labels_are_a_list_or_the_folder_names():
    photos, model = fb.read_images(PHOTOS), CHECKPOINTS / "siglip"
    folders = photos.classify(model, labels=True).to_pandas()
    assert_same(photos.classify(model, labels=sorted(os.listdir(PHOTOS))), folders)
    assert set(photos.classify(model, labels="up, down")["label"]) <= {"up", "down"}


def test_batch_answers_each_request(tmp_path):
    body = {"model": str(LLM), "messages": [{"role": "user", "content": "Hi"}]}
    request = {"custom_id": "one", "method": "POST", "url": "/v1/chat/completions", "body": body}
    (tmp_path / "in.jsonl").write_text(json.dumps(request))
    assert fb.batch(tmp_path / "in.jsonl", tmp_path / "out.jsonl", max_tokens=3).rows == 1
    result = json.loads((tmp_path / "out.jsonl").read_text())
    assert (result["custom_id"], result["response"]["body"]["usage"]["completion_tokens"]) == ("one", 3)


def test_failed_rows_warn_at_the_callers_line_and_too_many_stop_the_job(tmp_path):
    (tmp_path / "empty.jpg").touch()
    photos = fb.read_images([tmp_path / "empty.jpg", PHOTOS / "cat"])
    with pytest.warns(fb.JobWarning, match="1 of 2 rows failed") as caught:
        rows = photos.classify(CLASSIFIER).materialize()
    assert caught[0].filename == __file__
    assert rows.filter(col("error").is_null()).unique("class") == ["cat"]
    with pytest.raises(fb.Error, match="max_errors="):
        photos.classify(CLASSIFIER, max_errors=0).take_all()


def test_errors_have_a_class_and_name_arguments_instead_of_flags(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes("name --x\nJosé\n".encode("latin-1"))
    with pytest.raises(fb.InvalidError, match=r"a\.csv, line 2.* encoding="):
        fb.read_csv(path).count()
    with pytest.raises(fb.InvalidError, match='no column "a --b"'):
        fb.read_csv(path, encoding="latin-1").sort("a --b").count()
    with pytest.raises(FileNotFoundError, match="b.csv"):
        fb.read_csv(tmp_path / "b.csv").count()
    with pytest.raises(fb.ModelError):
        fb.read_images(PHOTOS).classify(tmp_path).take_all()
    with pytest.raises(ValueError, match="device=gpu: expected auto, cpu"):
        fb.read_images(PHOTOS).classify(device="gpu")
    with pytest.raises(TypeError, match="no argument 'devices'"):
        fb.read_images(PHOTOS).classify(devices="cpu")


def test_init_sets_the_memory_limit_and_a_journal_that_later_jobs_reuse(tmp_path):
    fb.init(memory_limit="300MB", journal=tmp_path / "journal")
    try:
        assert fb.cluster_resources()["object_store_memory"] == 300e6
        runs = [fb.read_images(PHOTOS).classify(CLASSIFIER).materialize() for _ in range(2)]
    finally:
        fb.shutdown()
    assert [run.stats().reused_rows for run in runs] == [0, 5]
    assert fb.cluster_resources()["object_store_memory"] != 300e6


def test_ctrl_c_stops_a_job_keeps_its_work_and_leaves_python_usable(tmp_path):
    code = f"""
import signal, forebay as fb
signal.signal(signal.SIGINT, signal.default_int_handler)
fb.init(journal="journal")
job = {SLOW_JOB}
try:
    job.write_parquet("out.parquet")
except KeyboardInterrupt:
    print(job.limit(8).write_parquet("some.parquet").reused_rows > 0)
"""
    process = python("-c", code, cwd=tmp_path)
    try:
        while process.poll() is None and sum(file.stat().st_size for file in tmp_path.glob("journal/*")) < 4000:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[0] == "True\n"
    finally:
        process.kill()
    assert sorted(os.listdir(tmp_path)) == ["journal", "some.parquet"]


def test_other_threads_run_while_the_engine_works(tmp_path):
    (tmp_path / "a.csv").write_text("a\n1\n")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert fb.read_csv(f"http://127.0.0.1:{server.server_port}/a.csv").take_all() == [{"a": 1}]
        finally:
            server.shutdown()


def test_leaving_a_loop_or_the_program_stops_the_job(tmp_path):
    code = f"""
import forebay as fb
for row in {SLOW_JOB}:
    break
unfinished = iter({SLOW_JOB})
print(row["item"], next(unfinished)["item"])
"""
    process = python("-c", code)
    assert process.communicate(timeout=60)[0] == "0 0\n"
    assert process.returncode == 0


def test_a_dataset_shows_its_first_rows_as_text_and_never_as_markup():
    ds = fb.from_items([{"<b>": "<script>alert(1)</script>\x1b[2J", "n": number} for number in range(30)])
    html = ds._repr_html_()
    assert "<script>" not in html and "<b>" not in html and "&lt;script&gt;" in html
    assert html.count("<tr>") == 22 and "The first 20 rows" in html
    assert "\x1b" not in repr(ds)
    assert str(ds["n"].head(2)).split() == ["n", "int64", "-----", "0", "1", "2", "rows"]


def test_showing_a_dataset_loads_no_model():
    shown = repr(fb.read_images(PHOTOS).classify("no/such-model"))
    assert "label_id" in shown and "Not run yet" in shown


def test_head_shows_its_rows_even_if_that_runs_a_model():
    lines = repr(fb.read_images(PHOTOS).classify(CLASSIFIER, keep_image=True).head(2)).splitlines()
    assert lines[-1] == "2 rows" and "chelsea.jpg" in lines[3] and "<photo>" in lines[3]
    assert str(fb.from_items(range(99)).head(30)).splitlines()[-2:] == ["29", "30 rows"]
