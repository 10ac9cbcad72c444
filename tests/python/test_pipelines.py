"""Pipelines with Python steps, from a file and from a project. The traffic example is compared with pandas."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from support import CHECKPOINTS, PHOTOS, ROOT, assert_same

import forebay as fb

HOURS = [f"{hour:02}:00-{hour + 1:02}:00" for hour in range(24)]


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FOREBAY_STORE", raising=False)
    monkeypatch.setenv("FOREBAY_PYTHON", sys.executable)


@pytest.fixture
def run(forebay):
    """Runs pipeline.toml, and lists the steps that ran."""

    def run(*arguments):
        outcomes = json.loads(forebay("run", "pipeline.toml", "--json", *arguments).stdout)
        return [outcome["step"] for outcome in outcomes if outcome["ran"]]

    return run


@pytest.fixture
def traffic(tmp_path):
    shutil.copytree(ROOT / "examples/traffic", tmp_path, dirs_exist_ok=True)
    runpy.run_path("make_data.py")["write_traffic"](Path("out/traffic.csv"))
    return pd.read_csv("out/traffic.csv", sep=";", parse_dates=["data"], dayfirst=True)


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def long_form(readings):
    times = [
        readings.assign(time=readings["data"] + pd.Timedelta(hours=n), value=readings[HOURS[n]]) for n in range(24)
    ]
    return pd.concat(times)[["time", "codice spira", "value"]]


def test_the_traffic_example_gives_pandas_values_and_repeats_only_what_changed(traffic, run):
    assert run() == ["readings", "sensors", "measures", "busiest"]
    facts = ["Nome via", "direzione", "stato", "longitudine", "latitudine"]
    sensors, measures = traffic.groupby("codice spira").first()[facts].reset_index(), long_form(traffic)
    cars = measures.merge(sensors).groupby("Nome via")["value"].sum().rename("cars")
    assert_same(fb.artifact("sensors").to_pandas(), sensors)
    assert_same(fb.artifact("measures").to_pandas(), measures)
    assert_same(fb.read_parquet("store://datasets/traffic/busiest"), cars.nlargest(3).reset_index())

    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    assert run() == []
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before
    edit("steps.py", '"stato").to_frame()', '"Nome via").to_frame()')
    edit("steps.py", "HOURS = ", "# A comment.\nHOURS = ")
    assert run() == []
    edit("steps.py", "range(24)", "range(12)")
    assert run() == ["measures", "busiest"]
    edit("pipeline.toml", "any_value(stato)", "max(stato)")
    assert run() == ["sensors", "busiest"]
    assert run("-p", "top=1") == ["busiest"]

    project = fb.Project("traffic")
    project.add(runpy.run_path("steps.py")["measures"])
    assert project.run("measures", inputs={"readings": fb.artifact("readings")})["measures"].version == 2


def test_the_traffic_example_as_a_project(traffic):
    subprocess.run([sys.executable, "steps.py"], check=True)
    made = {artifact.name: artifact for artifact in fb.Project("traffic-py").artifacts()}
    assert_same(made["measures"].to_dataset(), long_form(traffic))
    assert_same(
        made["sensors"].to_pandas(), traffic.groupby("codice spira")[["Nome via", "stato"]].first().reset_index()
    )
    assert (made["states"].step, made["states"].inputs, made["states"].rows) == ("survey", ["out/traffic.csv"], 2)


WAITING = """
import os, pathlib, time
import forebay as fb

def wait(batch):
    pathlib.Path(f"waiting-{os.getpid()}").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.01)
    return batch

@fb.step(outputs=["a", "b"])
def pair(rows):
    print("what a step prints is no answer")
    return {"b": rows.map_batches(wait), "a": rows}
"""

PAIR = """
project = "p"
params = { n = 0 }
steps.rows.sql = "SELECT $n AS n"
steps.pair = { python = "steps.py:pair", inputs = { rows = "rows" } }
steps.sum.sql = "SELECT a.n + b.n AS n FROM a, b"
"""


@pytest.fixture
def start():
    """Starts a run whose step has written its first output, and waits in its second until there is a file `go`."""
    Path("steps.py").write_text(WAITING)
    Path("pipeline.toml").write_text(PAIR)
    started = []

    def start(n):
        before = set(Path().glob("waiting-*"))
        program = os.environ.get("FOREBAY") or shutil.which("forebay")
        started.append(subprocess.Popen([program, "run", "pipeline.toml", "-p", f"n={n}"], stderr=subprocess.PIPE))
        while set(Path().glob("waiting-*")) == before:
            assert started[-1].poll() is None, started[-1].stderr.read()
            time.sleep(0.01)
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.mark.parametrize(("how", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143)])
def test_a_kill_in_a_step_leaves_the_store_whole(start, run, how, code):
    Path("go").touch()
    run("-p", "n=1")
    Path("go").unlink()
    process = start(2)
    assert len(list(Path(".forebay-store/staging").glob("*/0/data.parquet"))) == 1
    process.send_signal(how)
    # The pipe closes only once the step's own processes have ended too.
    process.communicate(timeout=60)
    assert process.returncode == code
    found = {it.name: (it.version, it.to_pandas()["n"].item()) for it in fb.Project("p").artifacts()}
    assert found == {"rows": (2, 2), "a": (1, 1), "b": (1, 1), "sum": (1, 2)}

    Path("go").touch()
    assert run("-p", "n=2") == ["pair", "sum"]
    assert fb.artifact("sum@2").to_pandas()["n"].item() == 4
    assert not os.listdir(".forebay-store/staging")


def test_two_runs_at_once_both_commit_and_each_reads_its_own_versions(start):
    processes = [start(1), start(10)]
    Path("go").touch()
    assert [process.wait(60) for process in processes] == [0, 0]
    sums = {it.to_pandas()["n"].item(): it for it in map(fb.artifact, ["sum@1", "sum@2"])}
    assert sorted(sums) == [2, 20]
    for total, artifact in sums.items():
        assert [fb.artifact(name).to_pandas()["n"].item() for name in artifact.inputs] == [total / 2] * 2


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("steps.py:pair", "steps.py:pear", "steps.py has no function pear"),
        ("steps.py:pair", "absent.py:pair", "there is no file absent.py"),
        ('{ rows = "rows" }', '{ row = "rows" }', "the function has no argument row; it takes rows"),
        ('{ rows = "rows" }', "{}", "the function needs rows"),
    ],
)
def test_a_function_is_checked_before_any_step_runs(start, forebay, old, new, words):
    edit("pipeline.toml", old, new)
    assert f"step pair: {words}" in forebay("run", "pipeline.toml", code=1).stderr
    assert not Path(".forebay-store").exists()


def test_a_missing_interpreter_is_named(start, forebay):
    assert "FOREBAY_PYTHON" in forebay("run", "pipeline.toml", code=1, env={"FOREBAY_PYTHON": "./absent"}).stderr


def test_a_function_that_fails_raises_its_own_error_and_publishes_neither_output():
    @fb.step(outputs=["a", "b"])
    def pair(rows, column):
        return rows, rows.to_pandas()[[column]] if column else None

    fb.from_items([{"n": 1}]).write_parquet("store://datasets/p/rows")
    project = fb.Project("p")
    project.add(pair, inputs={"rows": "store://datasets/p/rows"})
    with pytest.raises(KeyError):
        project.run("pair", params={"column": "m"})
    with pytest.raises(fb.InvalidError, match="the output b must be a Dataset"):
        project.run("pair", params={"column": None})
    with pytest.raises(FileNotFoundError, match="no such artifact"):
        project.artifact("a")
    made = project.run("pair", params={"column": "n"})["b"]
    assert (made.address, made.columns, made.params) == ("store://datasets/p/b@1", {"n": "Int64"}, {"column": "n"})
    assert made.inputs == ["store://datasets/p/rows@1"]


def test_rows_that_fail_in_a_functions_own_job_are_recorded_and_only_they_are_tried_again():
    def labels(photos):
        labelled = photos.classify(CHECKPOINTS / "resnet-basic")
        return labelled.to_pandas().assign(reused=labelled.stats().reused_rows)

    shutil.copytree(PHOTOS, "photos")
    Path("photos/empty.jpg").touch()
    project = fb.Project("p")
    project.add(labels, inputs={"photos": "./photos"})
    for reused in (0, 5):
        with pytest.warns(fb.JobWarning, match="1 of 6 rows failed"):
            made = project.run(force=True)["labels"]
        assert (made.failed_rows, made.to_pandas()["reused"][0]) == (1, reused)


CODE = """
import argparse, collections, dataclasses, enum, functools, re, threading, types, typing
import helpers, passed, package.inner
from forebay._fingerprint import fingerprint

WORDS, PATTERN, UNUSED = {"a", "b", "c"}, re.compile("x+"), 1

@dataclasses.dataclass
class Scale:
    by: int = 2
    def of(self, n): return n * self.by

@functools.cache
def even(n): return n == 0 or not even(n - 1)

def other(): return UNUSED

class Kind(enum.Enum):
    A, B = "first", "second"
    def is_known(self): return self in KINDS

class Point(typing.NamedTuple):
    x: int
    def far(self): return self.x > 10

class Client:
    def __init__(self, url): self.url, self.lock = url, threading.Lock()
    def get(self): return self.url

class Times:
    def __init__(self, function, by): self.by = by; functools.update_wrapper(self, function)

@functools.singledispatch
def size(value): return 0
size.register(str, lambda text: len(text) + 11)

KINDS, POINT, CLIENT, TIMES = {Kind.A, Kind.B}, Point(1), Client("host-a"), Times(len, 12)
FIXED, COUNTS = types.MappingProxyType({"limit": 13}), collections.defaultdict(lambda: 14)
arguments = argparse.Namespace(limit=15, shard=0)

def more():
    from package import late_part
    values = KINDS, POINT, CLIENT.get(), TIMES, FIXED, COUNTS, size, arguments.limit
    return values, getattr(passed, "NAMED"), late_part.VALUE, package.inner.relative()

def step(least=7):
    import late
    more()
    return [Scale().of(helpers.used(word)) for word in WORDS if PATTERN.match(word) and even(late.LIMIT)]

print(fingerprint(step))
"""


def test_a_functions_hash_follows_what_it_names_and_nothing_else():
    files = {
        "main.py": CODE,
        "helpers.py": "def used(n): return n + 4\ndef spare(): return 5",
        "late.py": "LIMIT = 6",
        "passed.py": "NAMED = 16",
        "package/__init__.py": "",
        "package/late_part.py": "VALUE = 17",
        "package/inner.py": "def relative():\n    from .sibling import VALUE\n    return VALUE",
        "package/sibling.py": "VALUE, SPARE = 18, 19",
    }
    Path("package").mkdir()

    def hashed(old="", new=""):
        assert old in "".join(files.values())
        for name, text in files.items():
            Path(name).write_text(text.replace(old, new))
        return subprocess.run([sys.executable, "-B", "main.py"], check=True, capture_output=True).stdout

    usual = hashed()
    unread = [('x+"), 1', 'x+"), 2'), ("return 5", "return 6"), ("shard=0", "shard=1"), ("19", "20")]
    for change in [*unread, ("def other", "\n\n# A comment.\ndef another")]:
        assert hashed(*change) == usual, change
    changes = [('"c"', '"d"'), ("x+", "y+"), ("= 2", "= 3"), ("n * self", "n + self"), ("n - 1", "n - 2"), ("=7", "=8")]
    changes += [("n + 4", "n + 5"), ("= 6", "= 7"), ("second", "last"), ("host-a", "host-b")]
    for change in changes + [(str(number), "99") for number in range(10, 19)]:
        assert hashed(*change) != usual, change


def test_an_installed_function_follows_its_packages_files_and_a_librarys_is_the_same_in_each_process():
    package = Path("site-packages/mine")
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("from mine import rules\ndef step(): return rules.LIMIT")
    script = "import sys; sys.path.append('site-packages'); import mine, pandas, forebay._fingerprint as f\n"
    script += "print(f.fingerprint(mine.step), f.fingerprint(pandas.DataFrame.dropna))"

    def hashed(limit):
        (package / "rules.py").write_text(f"LIMIT = {limit}")
        return subprocess.run([sys.executable, "-B", "-c", script], check=True, capture_output=True).stdout.split()

    (before, library), (after, library_again) = hashed(1), hashed(2)
    assert before != after
    assert library == library_again


OFFSET = """
import helpers

def shift(batch): return {"n": batch["n"] + helpers.BY}
def step(rows): return rows.map_batches(shift)
"""


def test_each_file_of_steps_follows_its_own_neighbours_whatever_its_name(run):
    for folder, file in [("a", "steps.py"), ("b", "time.py")]:
        Path(folder).mkdir()
        Path(folder, file).write_text(OFFSET)
        Path(folder, "helpers.py").write_text("BY = 1")
    Path("pipeline.toml").write_text("""
        project = "p"
        steps.rows.sql = "SELECT 0 AS n"
        steps.a = { python = "a/steps.py:step", inputs = { rows = "rows" } }
        steps.b = { python = "b/time.py:step", inputs = { rows = "rows" } }
    """)
    run()
    Path("b/helpers.py").write_text("BY = 20")
    assert run() == ["b"]
    assert [fb.artifact(name).to_pandas()["n"].item() for name in "ab"] == [1, 20]


def test_a_project_sees_an_edit_of_a_steps_file(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    project = fb.Project("p")
    project.add("number", python="edited.py:number")
    for value, version in [(1, 1), (1, 1), (2, 2)]:
        Path("edited.py").write_text(f"import forebay as fb\ndef number(): return fb.sql('SELECT {value} AS n')")
        made = project.run()["number"]
        assert (made.version, made.to_pandas()["n"].item()) == (version, value)


def totals(source, *changes):
    """The version and the value of a step's output, at first and after each change of its input."""
    project = fb.Project("p")
    project.add("total", sql="SELECT sum(n) AS n FROM rows", inputs={"rows": source})
    for change in changes:
        change()
        made = project.run()["total"]
        yield made.version, made.to_pandas()["n"].item()


def test_a_step_follows_a_bucket(s3):
    changes = [lambda: s3.put({"a.csv": b"n\n1\n"}), lambda: None, lambda: s3.put({"a.csv": b"n\n2\n"})]
    assert list(totals(s3.url(), *changes)) == [(1, 1), (1, 1), (2, 2)]


def test_a_step_follows_an_iceberg_table():
    def append():
        fb.from_items([{"n": 1}]).write_iceberg("db.t", location="warehouse", append=True)

    assert list(totals("iceberg:warehouse/db.t", append, lambda: None, append)) == [(1, 1), (1, 1), (2, 2)]
