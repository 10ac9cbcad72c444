"""Embedding texts, and what follows embedding: search, fitting and a report."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from features.clock import setting_up
from features.feature import PARQUET, Feature
from features.jobs.photos import CPU_FLAGS, ON_CPU, embeddings
from harness.models import DINOV2, MINILM

MINILM_FILES = [f"onnx/{MINILM}", f"hub/{MINILM}"]
VECTORS, LABELS = "vectors.parquet", "labels.parquet"
QUERY = "a parcel that came late"
MODEL, PAGE = "out/model", "out/report.html"


def minilm(timed: bool) -> Any:
    """A search is timed with the loading of its model, which forebay does not tell apart."""
    with setting_up():
        import onnxruntime  # noqa: F401
        import tokenizers  # noqa: F401

        from peers import encoders, results

        results.load_writer()
    with nullcontext() if timed else setting_up():
        return encoders.MiniLM(Path(f"onnx/{MINILM}/model.onnx"), Path(f"hub/{MINILM}/tokenizer.json"))


def embed_in_onnxruntime(_: Any) -> None:
    encoder = minilm(timed=False)
    from peers import results

    texts = [json.loads(line)["text"] for line in Path("texts.jsonl").read_text().splitlines()]
    results.write({"text": texts, **embeddings(encoder.embed(texts))}, Path(PARQUET))


def read_vectors(path: str | Path) -> tuple[Any, Any]:
    """The table, and its embeddings as a matrix."""
    import pyarrow.parquet as pq

    table = pq.read_table(path)
    return table, table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def search_in_duckdb(db: Any) -> Any:
    """It takes the dot product, since it knows that all are of unit length."""
    query = minilm(timed=True).embed([QUERY])[0].tolist()
    score = f"list_dot_product(embedding, {query}::FLOAT[])"
    return db.sql(f"SELECT id, class, {score} AS score FROM '{VECTORS}' ORDER BY score DESC LIMIT 10")


def fit_in_forebay(fb: Any) -> None:
    fb.read_parquet(VECTORS).fit(MODEL, model=DINOV2)


def fit_in_sklearn(_: Any) -> None:
    """As forebay does, it scales the rows, scores a model of four fifths, and goes on to one of them all."""
    with setting_up():
        import numpy as np
        from sklearn.linear_model import LogisticRegression
        from threadpoolctl import threadpool_limits

        from peers import results

        results.load_writer()
        # Its pools of threads get in each other's way, so that one thread is over twice as fast as two.
        threadpool_limits(1)
    table, vectors = read_vectors(VECTORS)
    classes = np.unique(table["class"].to_numpy(), return_inverse=True)[1]
    mean, scale = vectors.mean(axis=0), np.sqrt(vectors.var(axis=0).mean())
    rows, held = (vectors - mean) / scale, np.arange(len(classes)) % 5 == 4
    model = LogisticRegression(max_iter=1000, warm_start=True)
    model.fit(rows[~held], classes[~held]).score(rows[held], classes[held])
    weight = model.fit(rows, classes).coef_ / scale
    Path(MODEL).mkdir()
    head = {"weight": weight.tolist(), "bias": (model.intercept_ - weight @ mean).tolist()}
    Path(MODEL, "config.json").write_text(json.dumps(head))


def report_in_forebay(fb: Any) -> None:
    print(json.dumps({"accuracy": fb.read_parquet(LABELS).report(PAGE).accuracy}))


def report_in_sklearn(_: Any) -> None:
    """It works out the figures, and makes no page."""
    with setting_up():
        import numpy as np
        import pandas as pd
        from sklearn import metrics
    rows = pd.read_parquet(LABELS, columns=["class", "label", "score"])
    # scikit-learn is many times quicker on numbers than on names.
    truth, given = np.split(pd.factorize(pd.concat([rows["class"], rows["label"]]))[0], 2)
    metrics.precision_recall_fscore_support(truth, given, zero_division=0)
    metrics.confusion_matrix(truth, given)
    rows["score"].nsmallest(18), rows["score"][truth != given].nlargest(18)
    print(json.dumps({"accuracy": metrics.accuracy_score(truth, given)}))


FEATURES = [
    Feature(
        "embed-text",
        "Embed texts, MiniLM",
        (8, 500),
        ["texts.jsonl", *MINILM_FILES],
        ["embed", "texts.jsonl", "--text-column", "text", *CPU_FLAGS, "-o", PARQUET],
        lambda fb: fb.read_json("texts.jsonl").embed(text_column="text", **ON_CPU),
        {"ONNX Runtime": embed_in_onnxruntime},
        output=PARQUET,
        compared=["embedding"],
    ),
    Feature(
        "search",
        "Search embeddings",
        (2000, 400_000),
        [VECTORS, *MINILM_FILES],
        ["search", VECTORS, "--text", QUERY, "-m", MINILM, *CPU_FLAGS, "-o", PARQUET],
        lambda fb: fb.read_parquet(VECTORS).search(QUERY, model=MINILM, **ON_CPU),
        {"DuckDB": search_in_duckdb},
        output=PARQUET,
        compared=["id"],
    ),
    Feature(
        "fit",
        "Fit a classifier",
        (600, 30_000),
        [VECTORS, f"hub/{DINOV2}"],
        ["fit", VECTORS, "-m", DINOV2, "-o", MODEL],
        fit_in_forebay,
        {"scikit-learn": fit_in_sklearn},
        output=MODEL,
        agreement=0.98,
    ),
    Feature(
        "report",
        "Report on labels",
        (1000, 2_000_000),
        [LABELS],
        ["report", LABELS, "--json", "-o", PAGE],
        report_in_forebay,
        {"scikit-learn": report_in_sklearn},
        output=PAGE,
    ),
]
