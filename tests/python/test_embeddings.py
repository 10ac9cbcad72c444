"""`forebay fit` against scikit-learn, and `forebay search` against NumPy, on the digits and a tiny encoder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

import forebay as fb

CHECKPOINTS = Path(__file__).parents[2] / "models/tests/checkpoints"
PHOTOS = Path(__file__).parents[2] / "examples/photos"


def regression(vectors, classes):
    """scikit-learn's probabilities, after the scaling that docs/embeddings.md states."""
    mean = vectors.mean(axis=0)
    spread = (vectors - mean).std()
    model = LogisticRegression(tol=1e-7, max_iter=10_000).fit((vectors - mean) / spread, classes)
    return lambda rows: model.predict_proba((rows - mean) / spread)


def test_fit_gives_scikit_learns_accuracy_and_probabilities(forebay, tmp_path):
    digits = load_digits()
    for row, (pixels, digit) in enumerate(zip(digits.images[:600], digits.target, strict=False)):
        (tmp_path / f"digits/{digit}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 255 / 16).astype(np.uint8)).save(tmp_path / f"digits/{digit}/{row:04}.png")
    (tmp_path / "digits/9/broken.png").write_bytes(b"")
    forebay("embed", "digits", "-m", CHECKPOINTS / "siglip", "--precision", "f32", "-o", "e.parquet", code=3)
    report = json.loads(forebay("fit", "e.parquet", "-o", "head", "--json").stdout)
    forebay("classify", "digits", "-m", "head", "--precision", "f32", "-o", "labels.parquet", code=3)

    table = pd.read_parquet(tmp_path / "e.parquet").dropna(subset="embedding")
    vectors, classes = np.stack(table["embedding"]).astype(float), table["class"].astype(int).to_numpy()
    held_out = (table.groupby("class").cumcount() % 5 == 4).to_numpy()
    guesses = regression(vectors[~held_out], classes[~held_out])(vectors[held_out]).argmax(axis=1)
    assert (report["rows"], report["skipped_rows"], report["held_out_rows"]) == (600, 1, held_out.sum())
    assert report["accuracy"] == pytest.approx((guesses == classes[held_out]).mean(), abs=0.01)

    labels = pd.read_parquet(tmp_path / "labels.parquet").dropna(subset="label")
    expected = regression(vectors, classes)(vectors)
    assert (labels["label"].astype(int) == expected.argmax(axis=1)).mean() > 0.99
    assert np.abs(labels["score"] - expected.max(axis=1)).mean() < 0.01

    figures = json.loads(forebay("report", "labels.parquet", "--json").stdout)
    assert (figures["failed_rows"], figures["accuracy"]) == (1, accuracy_score(labels["class"], labels["label"]))
    scores = precision_recall_fscore_support(labels["class"], labels["label"], zero_division=0)
    for name, values in zip(["precision", "recall", "f1", "support"], scores, strict=True):
        assert [row[name] for row in figures["classes"]] == pytest.approx(values, abs=1e-12)


@pytest.mark.parametrize("kind", [pa.list_(pa.float32()), pa.large_list(pa.float64())])
@pytest.mark.parametrize("count", [1, 40, 9000])
def test_search_gives_numpys_nearest_rows_with_ties_in_order(forebay, tmp_path, kind, count):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(300, 32)).astype(np.float32)[rng.integers(0, 300, 5000)]
    rows = [None if row % 7 == 0 else vector.tolist() for row, vector in enumerate(vectors)]
    rows[1], rows[2], rows[3] = [0.0] * 32, [float("nan")] * 32, [None] + [1.0] * 31
    table = pa.table({"id": range(5000), "embedding": pa.array(rows, kind)})
    pq.write_table(table, tmp_path / "e.parquet", row_group_size=300)
    text, query = json.loads((CHECKPOINTS / "bert/expected.json").read_text())["texts"][0]
    model = ["-m", CHECKPOINTS / "bert", "--precision", "f32"]
    forebay("search", "e.parquet", "--text", text, *model, "--top-k", count, "-o", "found.parquet")

    cosines = (vectors * np.array(query)).sum(axis=1) / np.linalg.norm(vectors, axis=1)
    nearest = [row for row in np.argsort(-cosines, kind="stable") if row % 7 and row > 3][:count]
    found = pd.read_parquet(tmp_path / "found.parquet")
    assert found["id"].tolist() == nearest
    assert found["score"].to_numpy() == pytest.approx(cosines[nearest], abs=1e-5)


STEPS = {
    "as written": lambda rows: rows,
    "filtered": lambda rows: rows.filter(fb.col("class") != "cat").select_columns(["class", "embedding"]),
    "sorted": lambda rows: rows.sort("path", descending=True).limit(4),
    "renamed": lambda rows: rows.rename_columns({"embedding": "vector"}),
    "doubled": lambda rows: rows.union(rows),
    "materialized": lambda rows: rows.materialize(),
    "through Arrow": lambda rows: fb.from_arrow(rows.to_arrow()),
}


@pytest.mark.parametrize("step", STEPS)
def test_embeddings_keep_the_record_of_their_model_through_table_steps(tmp_path, step):
    embedded = fb.read_images(PHOTOS).embed(CHECKPOINTS / "siglip")
    embedded.write_parquet(tmp_path / "e.parquet")
    STEPS[step](embedded).write_parquet(tmp_path / "direct.parquet")
    rocket = next((PHOTOS / "rocket").iterdir())
    for rows in (STEPS[step](fb.read_parquet(tmp_path / "e.parquet")), fb.read_parquet(tmp_path / "direct.parquet")):
        [nearest] = rows.search(image=rocket, top_k=1).take_all()
        assert (nearest["class"], nearest["score"]) == ("rocket", pytest.approx(1, abs=1e-3))
    [record] = [field.metadata for field in pq.read_schema(tmp_path / "direct.parquet") if field.metadata]
    assert "fingerprint" in json.loads(record[b"forebay.embedding"])


def test_a_union_can_be_searched_only_if_one_model_made_all_of_it(tmp_path):
    same, other = (fb.read_images(PHOTOS).embed(CHECKPOINTS / name) for name in ("siglip", "dinov2"))
    same.write_parquet(tmp_path / "old.parquet")
    old, rocket = fb.read_parquet(tmp_path / "old.parquet"), next((PHOTOS / "rocket").iterdir())
    old.union(same).write_parquet(tmp_path / "more.parquet")
    found = fb.read_parquet(tmp_path / "more.parquet").search(image=rocket, top_k=2).take_all()
    assert [row["class"] for row in found] == ["rocket", "rocket"]

    other.write_parquet(tmp_path / "other.parquet")
    in_sql = f"SELECT * FROM '{tmp_path}/old.parquet' UNION ALL SELECT * FROM '{tmp_path}/other.parquet'"
    for mixed in (old.union(other), other.union(old).union(old), fb.sql(in_sql)):
        mixed.write_parquet(tmp_path / "mixed.parquet", overwrite=True)
        for rows in (mixed, fb.read_parquet(tmp_path / "mixed.parquet")):
            with pytest.raises(ValueError, match="same model"):
                rows.search(image=rocket)


CLIP = str(CHECKPOINTS / "clip")
FOLDERS = sorted(path.name for path in PHOTOS.iterdir() if path.is_dir())
SHOUTED = [f"{name}!" for name in FOLDERS]


def shouted(rows):
    return rows.with_column("class", "class || '!'")


def labels_of(rows):
    """The labels that the first row chose among, by their ids."""
    return [guess["label"] for guess in sorted(rows[0]["top_k"], key=lambda guess: guess["label_id"])]


CLASSES = {
    "computed": (shouted, SHOUTED),
    "filtered": (lambda rows: shouted(rows.filter("class = 'cat'").limit(1)), SHOUTED),
    "in memory": (lambda rows: fb.from_arrow(shouted(rows).to_arrow()), SHOUTED),
    "after a function": (lambda rows: shouted(shouted(rows).map(lambda row: row)), [f"{name}!" for name in SHOUTED]),
    "after a model": (lambda rows: shouted(rows.embed(model=CLIP, prefix="e_")), SHOUTED),
    "dropped": (lambda rows: rows.select_columns(["path"]), FOLDERS),
    "united": (lambda rows: rows.with_column("class", "'b'").union(rows.with_column("class", "'a'")), ["a", "b"]),
    "joined": (
        lambda rows: (
            rows.rename_columns({"class": "folder"})
            .join(fb.from_items([{"folder": "cat", "kind": "pet"}]), "left_outer", on=("folder",))
            .with_column("class", "coalesce(kind, 'other')")
        ),
        ["other", "pet"],
    ),
}


@pytest.mark.parametrize("case", CLASSES)
def test_labels_with_no_list_are_the_classes_as_the_model_is_given_them(case):
    steps, expected = CLASSES[case]
    assert labels_of(steps(fb.read_images(PHOTOS)).classify(model=CLIP, labels=True, top_k=9).take(1)) == expected


def test_computed_classes_are_those_of_the_whole_input_in_a_shard_and_in_a_query(tmp_path):
    job = shouted(fb.read_images(PHOTOS)).classify(model=CLIP, labels=True, top_k=9)
    job.write_parquet(f"{tmp_path}/parts/", shard="1/4")
    assert labels_of(pq.read_table(next(tmp_path.glob("parts/*.parquet"))).to_pylist()) == SHOUTED
    photos = f"SELECT path, class || '!' AS class FROM read_images('{PHOTOS}') p WHERE p.class = 'cat'"
    query = f"FROM classify(({photos}), model => '{CLIP}', labels => true, top_k => 9)"
    assert labels_of(fb.sql(query).take(1)) == SHOUTED


def test_classes_that_a_function_makes_must_be_materialized():
    rows = fb.read_images(PHOTOS).add_column("class", lambda batch: batch["class"] + "!")
    with pytest.raises(fb.Error, match="materialized"):
        rows.classify(model=CLIP, labels=True).take(1)
    assert labels_of(rows.materialize().classify(model=CLIP, labels=True, top_k=9).take(1)) == SHOUTED


def test_each_command_takes_addresses_in_the_store(forebay, tmp_path):
    table, head = "store://datasets/p/photos", "store://models/p/head"
    forebay("embed", PHOTOS, "-m", CLIP, "-o", table)
    forebay("search", table, "--image", PHOTOS / "cat/chelsea.jpg", "--top-k", 1, "-o", "store://datasets/p/nearest")
    assert forebay("sql", "SELECT class FROM 'store://datasets/p/nearest'").stdout.split() == ["class", "cat"]
    forebay("fit", table, "-o", head)
    assert Path(forebay("pull", head).stdout.strip(), "config.json").is_file()

    job = ["classify", table, "--image-column", "path", "-m", head, "--prefix", "c_"]
    forebay(*job, "-o", "store://datasets/p/labels")
    forebay("report", "store://datasets/p/labels", "--prefix", "c_", "-o", "store://reports/p/page")
    forebay(*job, "-o", "parts/", "--shard", "0/2")
    forebay("fit", table, "-o", head, "--regularization", 5)
    assert "different settings" in forebay(*job, "-o", "parts/", "--shard", "1/2", code=1).stderr

    examples = "SELECT 'cat' AS class, 'A pet.' AS response"
    job = ["generate", table, "-m", CHECKPOINTS / "qwen2", "--prompt", "{class}", "--max-tokens", 4, "--examples"]
    for target in ["examples.csv", "store://datasets/p/examples"]:
        forebay("sql", examples, "-o", target)
    answers = [
        forebay(*job, target, "--prefix", "g_").stdout for target in ["examples.csv", "store://datasets/p/examples"]
    ]
    assert answers[0] == answers[1]
