"""Jobs on two Ray nodes on loopback, and forebay's models in Ray Data, against the same jobs on one machine."""

import contextlib
import os
import signal
import subprocess
import time
import traceback

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import CHECKPOINTS, ROOT, assert_same

import forebay as fb
from forebay import col
from forebay.aggregate import Count, Mean, Std, Sum

# Ray then uses loopback alone, and does not look for this machine's address.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
ray = pytest.importorskip("ray")

RESNET, QWEN = CHECKPOINTS / "resnet-basic", CHECKPOINTS / "qwen2"
NODE = {"num_cpus": 1, "object_store_memory": 80 << 20, "node_ip_address": "127.0.0.1"}


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """A head that runs no work, and two nodes that do."""
    from ray.cluster_utils import Cluster

    # Without this file, Ray's head asks the clouds' metadata services where it is, even with usage statistics off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        cluster = Cluster(initialize_head=True, head_node_args=NODE | {"num_cpus": 0, "include_dashboard": False})
        try:
            for _ in range(2):
                cluster.add_node(**NODE)
            ray.init(cluster.address, _node_ip_address="127.0.0.1")
            yield cluster
        finally:
            fb.shutdown()
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A folder of photos, and their labels on one machine."""
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for number in range(240):
        Image.fromarray(random.integers(0, 256, (2, 2, 3), np.uint8)).resize((40, 30)).save(folder / f"{number:03}.png")
    fb.shutdown()
    return folder, fb.read_images(folder).classify(RESNET, precision="f32").to_pandas()


@pytest.fixture
def on_ray(nodes, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    if fb._session.cluster is None:
        fb.init(ray="auto")


def assert_labels(found, expected):
    assert found[["path", "label"]].values.tolist() == expected[["path", "label"]].values.tolist()
    assert found["score"].tolist() == pytest.approx(expected["score"].tolist(), rel=1e-4)


def test_a_worker_that_is_killed_mid_job_costs_no_row(on_ray, photos, tmp_path):
    def kill_the_actor_once(batch):
        """It follows the model, so the actor that it kills has rows of both stages in hand."""
        if batch["path"].iloc[-1] >= str(folder / "060"):
            with contextlib.suppress(FileExistsError), open(tmp_path / "killed", "x"):
                # Its parent forks the workers, and that one's is the actor.
                actor = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getppid())])
                os.kill(int(actor), signal.SIGKILL)
        return batch

    folder, expected = photos
    labels = fb.read_images(folder).classify(RESNET, precision="f32")
    labels = labels.map_batches(kill_the_actor_once, batch_size=4, batch_format="pandas", schema=labels.schema())
    stats = labels.write_parquet(tmp_path / "out")
    assert (tmp_path / "killed").exists()
    assert_labels(pd.read_parquet(tmp_path / "out"), expected)
    assert (stats.rows, stats.failed_rows, stats.device) == (240, 0, "cpu")
    assert not list(tmp_path.rglob("*.segment"))


def test_functions_run_on_both_nodes_and_raise_their_own_exceptions(on_ray, tmp_path):
    def meet(row):
        node = os.environ["RAY_RAYLET_PID"]
        (tmp_path / f"node-{node}").touch()
        while len(list(tmp_path.glob("node-*"))) < 2:
            time.sleep(0.01)
        return row | {"node": node}

    def lookup(row):
        return row["missing"]

    rows = fb.from_items(range(50))
    found = rows.map(meet).to_pandas()
    assert (found["item"].tolist(), found["node"].nunique()) == (list(range(50)), 2)
    with pytest.raises(KeyError, match="missing") as caught:
        rows.map(lookup).take()
    assert "in lookup" in "".join(traceback.format_exception(caught.value))
    with pytest.raises(fb.Error, match="5 workers died on the same rows"):
        rows.map(lambda row: os.kill(os.getpid(), signal.SIGKILL)).take()
    with pytest.raises(fb.ModelError, match="config.json"):
        rows.generate("{item}", model=tmp_path).take()


def test_files_are_aggregated_on_the_workers_and_explain_says_where(on_ray, tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"key": random.choice(list("abc"), 900), "x": random.normal(1e6, 1, 900), "n": range(900)})
    (tmp_path / "in").mkdir()
    for part in range(3):
        frame[300 * part :][:300].to_parquet(tmp_path / f"in/{part}.parquet", index=False)
    groups = fb.read_parquet(tmp_path / "in").filter(col("n") > 9).groupby("key")
    totals = groups.aggregate(Count(), Sum("n"), Mean("x"), Std("x"))
    how = {"count()": ("n", "size"), "sum(n)": ("n", "sum"), "mean(x)": ("x", "mean"), "std(x)": ("x", "std")}
    assert_same(totals, frame[frame.n > 9].groupby("key").agg(**how).reset_index())
    places = [line.split()[0] for line in totals.explain().splitlines() if "AggregateExec" in line]
    assert places == ["[driver]", "[workers]"]


def test_the_job_goes_on_without_a_node_that_is_lost(on_ray, nodes, photos):
    folder, expected = photos
    labels = fb.read_images([folder] * 4).classify(RESNET, precision="f32")
    batches = labels.iter_batches(batch_size=None, batch_format="pandas")
    first = next(batches)
    nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
    assert_labels(pd.concat([first, *batches]), pd.concat([expected] * 4))


def test_a_model_is_a_class_in_ray_data(nodes, photos):
    from forebay.ray import Classify

    fb.shutdown()
    folder, expected = photos
    rows = ray.data.read_images(str(folder), include_paths=True, override_num_blocks=2, num_cpus=0)
    settings = {"model": RESNET, "precision": "f32"}
    labels = rows.map_batches(Classify, fn_constructor_kwargs=settings, batch_size=100, concurrency=1, num_cpus=0.5)
    assert_labels(pd.DataFrame(labels.take_all()).sort_values("path"), expected)


@pytest.mark.parametrize("batch_format", ["numpy", "pandas", "pyarrow"])
def test_the_classes_take_and_give_each_format(photos, batch_format):
    from forebay.ray import Classify, Generate

    fb.shutdown()
    _, expected = photos
    classify = Classify(RESNET, precision="f32")
    paths = fb.from_pandas(expected[["path"]][:10])
    labels = [classify(batch) for batch in paths.iter_batches(batch_size=6, batch_format=batch_format)]
    frames = [batch.to_pandas() if batch_format == "pyarrow" else pd.DataFrame(batch) for batch in labels]
    assert_labels(pd.concat(frames), expected[:10])

    settings = {"prompt": "Count to {item}", "model": QWEN, "max_tokens": 3, "precision": "f32"}
    generate = Generate(**settings)
    for numbers in ([1, 2], [2.5, 3.5]):
        rows = fb.from_items(numbers)
        found = generate(rows.take_batch(batch_format=batch_format))["response"]
        assert np.array(found).tolist() == rows.generate(**settings)["response"].to_list()


def test_shards_written_from_python_are_the_whole_dataset(photos, tmp_path):
    fb.shutdown()
    folder, _ = photos
    rows = fb.read_images(folder, shuffle="files", seed=1).map(lambda row: row | {"class": "x"}).classify(RESNET)
    for shard in range(3):
        rows.write_parquet(tmp_path / "out", shard=f"{shard}/3")
    assert_labels(fb.read_parquet(tmp_path / "out").to_pandas(), rows.to_pandas())
    assert_labels(pd.read_parquet(tmp_path / "out"), rows.to_pandas())
    with pytest.raises(fb.InvalidError, match="its sort needs all the rows"):
        rows.sort("score").write_parquet(tmp_path / "sorted", shard="0/3")


def test_the_slurm_example_writes_every_photo_once(photos, tmp_path):
    folder, expected = photos
    for task in range(8):
        command = ["bash", ROOT / "examples/slurm.sbatch", folder, tmp_path / "out", "-m", RESNET, "--precision", "f32"]
        subprocess.run(command, env=os.environ | {"SLURM_ARRAY_TASK_ID": str(task)}, check=True, capture_output=True)
    assert_labels(pd.read_parquet(tmp_path / "out"), expected)


def test_shards_share_a_folder_in_a_bucket_and_replace_its_old_output(s3):
    fb.shutdown()
    rows, out = fb.from_items(range(10)), s3.url("out/")
    rows.write_parquet(out)
    rows.write_parquet(out, shard="1/2", overwrite=True)
    with pytest.raises(fb.InvalidError, match="shard 0/2 is missing"):
        fb.read_parquet(out).count()
    assert rows.write_parquet(out, shard="0/2").rows == 5
    with pytest.warns(fb.JobWarning, match="finished already"):
        rows.write_parquet(out, shard="1/2")
    assert (fb.read_parquet(out)["item"].to_list(), len(s3.names())) == (list(range(10)), 4)
    rows.write_parquet(out, overwrite=True)
    assert (fb.read_parquet(out).count(), len(s3.names())) == (10, 2)
