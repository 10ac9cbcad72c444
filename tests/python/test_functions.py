"""Users' functions as stages, against the same functions on pandas frames and Pillow's pixels."""

import datetime
import linecache
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from PIL import Image
from support import CHECKPOINTS, PHOTOS, assert_same

import forebay as fb

RESNET = CHECKPOINTS / "resnet-basic"


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    rows = 3000
    return pd.DataFrame({"n": range(rows), "x": random.normal(size=rows), "k": random.choice(list("abc"), rows)})


def test_functions_of_rows_give_pandas_values(frame):
    rows = fb.from_pandas(frame)
    assert_same(rows.map(lambda row, by: row | {"y": row["x"] * by}, fn_args=[2]), frame.assign(y=frame.x * 2))
    assert_same(rows.filter(lambda row: row["x"] > 1), frame[frame.x > 1])
    repeated = rows.flat_map(lambda row: [row] * (row["n"] % 3))
    assert_same(repeated, frame.loc[frame.index.repeat(frame.n % 3)])
    rows["z"] = rows.apply(lambda row, end: f"{row['k']}{row.n}{end}", axis=1, end="!")
    assert_same(rows, frame.assign(z=frame.k + frame.n.astype(str) + "!"))


def test_a_row_or_batch_that_is_changed_and_given_again_gives_each_of_its_states():
    def words(row):
        for word in row["text"].split():
            row["word"] = word
            yield row

    assert fb.from_items([{"text": "a b c"}]).flat_map(words)["word"].to_list() == ["a", "b", "c"]

    def tenfold(batch):
        for _ in range(2):
            batch["item"] *= 10
            yield batch

    assert fb.from_items([1, 2]).map_batches(tenfold)["item"].to_list() == [10, 20, 100, 200]
    shared = {}
    assert fb.from_items(range(500)).map(lambda row: shared.update(row) or shared)["item"].to_list() == [*range(500)]


def test_nanoseconds_and_nested_ids_pass_through_unrounded():
    big = 2**62 + 1
    table = pa.table(
        {
            "time": pa.array([big, None], pa.timestamp("ns", "UTC")),
            "span": pa.array([1234, None], pa.duration("ns")),
            "user": [{"id": big}, {"id": None}],
        }
    )
    rows = fb.from_arrow(table)
    assert rows.flat_map(lambda row: [row, row]).to_arrow().take([0, 2]).equals(table)
    for batch_format in ("numpy", "pandas"):
        assert rows.map_batches(lambda batch: batch, batch_format=batch_format).to_arrow().equals(table)


def test_batches_come_in_each_format_and_size(frame):
    def in_numpy(batch):
        batch["x"] += 1
        return batch

    def in_arrow(table):
        yield table.set_column(1, "x", pa.array(table["x"].to_numpy() + 1))

    rows, expected = fb.from_pandas(frame), frame.assign(x=frame.x + 1)
    assert_same(rows.map_batches(in_numpy), expected)
    assert_same(rows.map_batches(in_arrow, batch_format="pyarrow"), expected)
    assert_same(rows.map_batches(lambda batch: batch.assign(x=batch.x + 1), batch_format="pandas"), expected)
    assert_same(rows.add_column("x", lambda batch: batch.x + 1), expected)
    sizes = rows.map_batches(lambda batch: {"size": [len(batch["n"])]}, batch_size=700)
    assert sizes.to_pandas()["size"].tolist() == [700, 700, 700, 700, 200]


def test_partitions_and_groups_arrive_whole(frame):
    parts = [frame[:1000], frame[1000:2000], frame[2000:]]
    rows = fb.from_pandas(frame).repartition(3)
    means = rows.map_partitions(lambda part: part.x.mean()).to_pandas()
    assert means["value"].tolist() == pytest.approx([part.x.mean() for part in parts])
    rows["rank"] = rows.map_partitions(lambda part: part.x.sort_values().rank())
    assert_same(rows, frame.assign(rank=pd.concat(part.x.rank() for part in parts)))
    largest = fb.from_pandas(frame).groupby("k").map_groups(lambda group: group.nlargest(2, "x"), batch_format="pandas")
    assert_same(largest, pd.concat(group.nlargest(2, "x") for _, group in frame.groupby("k")))


def test_an_index_is_kept_unless_it_only_numbers_the_rows(frame):
    rows, numbers = fb.from_pandas(frame), frame[["n", "x"]]
    assert_same(rows.map_partitions(lambda part: part[["n", "x"]].sum()), numbers.sum().reset_index(name="value"))
    assert_same(rows.map_partitions(lambda part: part.describe()), frame.describe().reset_index())
    assert_same(rows.map_partitions(lambda part: part.nlargest(2, "x")), frame.nlargest(2, "x"))
    assert_same(fb.from_pandas(numbers[:2].stack().to_frame("v")), numbers[:2].stack().reset_index(1, name="v"))
    assert_same(fb.from_pandas(frame.set_index("k", drop=False)), frame)
    sizes = frame.groupby("k")[["k"]].count()
    assert_same(fb.from_pandas(sizes), sizes.reset_index(names="k_index"))
    days = pd.DataFrame({"x": [1, 2]}, pd.date_range("2024", periods=2, tz="Europe/Rome"))
    assert_same(fb.from_pandas(days), days.reset_index())


def test_rows_that_are_at_hand_take_few_calls():
    sizes = fb.from_arrow({"n": np.arange(10**6)}).map_batches(lambda batch: {"size": [len(batch["n"])]}, concurrency=2)
    sizes = sizes["size"].to_list()
    assert (sum(sizes), sizes[0], max(sizes)) == (10**6, 32, 65_536)
    assert len(sizes) < 50


SHARDED = """
import argparse, sys, forebay as fb, helpers

arguments = argparse.Namespace(shard=sys.argv[1], by=2)

class Scale:
    def __init__(self, add): self.add = add
    def __call__(self, row): return {"n": helpers.shift(row["item"] * arguments.by) + self.add}

fb.from_items(range(4)).map(Scale, fn_constructor_args=[10]).write_parquet("out/", shard=arguments.shard)
"""


def test_shards_of_a_function_whose_code_or_values_have_changed_are_refused(tmp_path):
    def write(shard, old="", new=""):
        for name, text in [("job.py", SHARDED), ("helpers.py", "def shift(n): return n + 100")]:
            (tmp_path / name).write_text(text.replace(old, new))
        command = [sys.executable, "job.py", shard]
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        ).stderr

    write("0/2")
    assert "finished already" in write("0/2", "class Scale", "# A comment.\nclass Scale")
    for shard, *change in [("0/2", "+ self", "- self"), ("0/2", "[10]", "[11]"), ("1/2", "by=2", "by=3")]:
        assert "different settings, models or functions" in write(shard, *change)
    assert "different settings, models or functions" in write("0/2", "+ 100", "+ 200")
    write("1/2")
    assert fb.read_parquet(tmp_path / "out")["n"].to_list() == [110, 112, 114, 116]


def test_columns_that_pass_through_keep_their_types_and_values():
    table = pa.table(
        {
            "gaps": [1, None],
            "large": [2**60 + 1, None],
            "single": pa.array([0.1, None], pa.float32()),
            "zoned": pa.array([0, None], pa.timestamp("us", "Europe/Paris")),
            "day": [datetime.date(2024, 2, 29), None],
            "vector": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32())),
            "nothing": pa.array([None, None], pa.string()),
            "record": [{"a": 1}, None],
        }
    )
    rows = fb.from_arrow(table)
    assert rows.map(lambda row: row).to_arrow() == table
    for batch_format in ("numpy", "pandas", "pyarrow"):
        assert rows.map_batches(lambda batch: batch, batch_format=batch_format).to_arrow() == table


def test_types_come_from_the_first_rows_or_are_declared(frame):
    rows = fb.from_pandas(frame)
    early = rows.map(lambda row: {"y": [None, 1, 0.5][min(row["n"], 2)], "tags": ["a"] * (row["n"] % 2)})
    assert early.take(3) == [{"y": None, "tags": []}, {"y": 1.0, "tags": ["a"]}, {"y": 0.5, "tags": []}]

    def late(row):
        return {"y": 0 if row["n"] < 2900 else 0.5}

    with pytest.raises(ValueError, match='map.late.: the column "y" holds Int64, .* declare the schema'):
        rows.map(late).take_all()
    assert rows.map(late, schema={"y": pa.float64()}).sum("y") == 50


def test_arrays_in_rows_reach_a_batch_stacked(frame):
    tensors = fb.from_pandas(frame[:5]).map(lambda row: {"tensor": np.full((2, 3), row["n"], np.float32)})
    sums = tensors.map_batches(lambda batch: {"sum": batch["tensor"].sum(axis=(1, 2))}, batch_size=5)
    assert sums.to_pandas()["sum"].tolist() == [0, 6, 12, 18, 24]


def test_a_class_is_built_once_in_each_of_its_processes(frame, tmp_path):
    class Model:
        def __init__(self, log):
            with open(log, "a") as file:
                print(os.getpid(), file=file)
            # Neither worker can answer until the other runs too.
            while len(log.read_text().split()) < 2:
                time.sleep(0.01)

        def __call__(self, batch):
            return {"worker": [os.getpid()] * len(batch["n"])}

    log = tmp_path / "built"
    workers = fb.from_pandas(frame).map_batches(Model, fn_constructor_args=[log], concurrency=2, batch_size=10)
    answered = set(workers.to_pandas()["worker"])
    assert sorted(answered) == sorted(map(int, log.read_text().split()))
    assert len(answered) == 2
    assert not any(map(is_running, answered))


def test_workers_get_their_own_gpus_and_threads(frame, monkeypatch):
    def resources(batch):
        time.sleep(0.05)
        return {"gpu": [os.environ["CUDA_VISIBLE_DEVICES"]], "threads": [os.environ["OMP_NUM_THREADS"]]}

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    rows = fb.from_pandas(frame[:8])
    seen = rows.map_batches(resources, num_gpus=1, num_cpus=0.1, concurrency=5, batch_size=1).to_pandas()
    assert (set(seen.gpu), set(seen.threads)) == ({"4", "6"}, {"1"})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(ValueError, match="there is no GPU"):
        rows.map_batches(resources, num_gpus=1).take()


def test_an_exception_arrives_with_its_traceback_and_writes_nothing(frame, tmp_path):
    def lookup(row):
        return row if row["n"] < 2500 else row["missing"]

    with pytest.raises(KeyError, match="missing") as caught:
        fb.from_pandas(frame).map(lookup).write_parquet(tmp_path / "out.parquet")
    assert 'in lookup\n    return row if row["n"] < 2500' in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == []


def test_a_traceback_shows_the_lines_of_a_notebooks_cell(monkeypatch):
    cell, names = "def halve(row):\n    return 1 / row['item']\n", {}
    monkeypatch.setitem(linecache.cache, "<cell 7>", (len(cell), None, cell.splitlines(True), "<cell 7>"))
    exec(compile(cell, "<cell 7>", "exec"), names)  # noqa: S102
    with pytest.raises(ZeroDivisionError) as caught:
        fb.from_items([0]).map(names["halve"]).take()
    assert "\"<cell 7>\", line 2, in halve\n    return 1 / row['item']" in str(caught.value.__cause__)


def test_common_mistakes_are_named(frame):
    rows, lock = fb.from_pandas(frame), threading.Lock()
    with pytest.raises(TypeError, match="Does the function return its row"):
        rows.map(lambda row: None).take()
    with pytest.raises(TypeError, match="cannot be sent to a worker"):
        rows.map(lambda row: lock)
    with pytest.raises(RuntimeError, match="was killed"):
        rows.map(lambda row: os.kill(os.getpid(), signal.SIGKILL)).take()
    with pytest.raises(RuntimeError, match="SystemExit"):
        rows.map(lambda row: sys.exit()).take()


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_workers_of_an_unguarded_script_end_with_it(tmp_path, stop):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, forebay as fb\n"
        "def spin(row):\n"
        "    print(os.getpid())\n"
        "    while True: pass\n"
        "fb.from_items([{'n': 1}]).map(spin).take_all()\n"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as program:
        worker = int(program.stdout.readline())
        program.send_signal(stop)
        # The pipes close only once every process that holds them has gone.
        _, errors = program.communicate(timeout=30)
    assert not is_running(worker)
    assert (b"KeyboardInterrupt" in errors) == (stop == signal.SIGINT)


def test_an_image_is_pillows_pixels_wherever_python_looks(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(pixels).save(tmp_path / "a.png", exif=turned)
    upright, photos = np.rot90(pixels, -1), fb.read_images(tmp_path)
    assert np.array_equal(photos.take(1)[0]["image"], upright)
    assert np.array_equal(photos.take_batch(1)["image"], [upright])
    assert np.array_equal(photos.to_pandas()["image"][0], upright)
    assert photos.map(lambda row: {"corner": int(row["image"][0, 0, 0])}).take() == [{"corner": upright[0, 0, 0]}]


def test_a_photo_that_nothing_looks_at_is_not_decoded(tmp_path):
    def add_class(row):
        row["class"] = Path(row["path"]).stem
        return row

    shutil.copy(PHOTOS / "cat/chelsea.jpg", tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_text("not a photo")
    photos = fb.read_images(tmp_path).map(add_class).map_batches(lambda batch: batch)
    photos = photos.map_batches(lambda batch: batch[batch["class"] != ""], batch_format="pandas")
    with pytest.warns(fb.JobWarning, match="1 of 2 rows failed"):
        labels = photos.classify(RESNET).to_pandas()
    assert labels["class"].tolist() == ["a", "b"]
    assert "image" not in labels
    assert "image" in photos.classify(RESNET, keep_image=True).columns()
    with pytest.raises(ValueError, match=r"b\.jpg: the file is not a JPEG"):
        photos.map(lambda row: {"height": len(row["image"])}).take_all()


def test_a_model_sees_the_pixels_that_a_function_changed(tmp_path):
    def invert(row):
        row["image"][:] = 255 - row["image"]
        return row

    for index, row in enumerate(fb.read_images(PHOTOS).take_all()):
        Image.fromarray(255 - row["image"]).save(tmp_path / f"{index}.png")
    changed, saved, plain = (
        photos.classify(RESNET, precision="f32").to_pandas()["score"].tolist()
        for photos in (fb.read_images(PHOTOS).map(invert), fb.read_images(tmp_path), fb.read_images(PHOTOS))
    )
    assert changed == pytest.approx(saved, rel=1e-5)
    assert changed != pytest.approx(plain, rel=1e-5)


def test_a_model_before_a_function_is_counted_and_leaves_no_journal(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    lengths = fb.read_images(PHOTOS).classify(RESNET).map(lambda row: {"length": len(row["label"])})
    stats = lengths.write_parquet(tmp_path / "out.parquet")
    assert (stats.rows, stats.device) == (5, "cpu")
    assert {"classify", "map(<lambda>)"} <= {stage.name for stage in stats.stages}
    assert not list(tmp_path.rglob("*.segment"))
