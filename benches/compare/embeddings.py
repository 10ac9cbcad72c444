"""Time forebay's embed beside ONNX Runtime at f32, and its search beside DuckDB, and check their answers."""

import argparse
import csv
import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

import build
import launch
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from cases import DINOV2, EMBEDDERS, MINILM, SIGLIP
from huggingface_hub import hf_hub_download, snapshot_download
from inputs import TRANSACTIONS, Inputs
from peer_embed import MOST_TOKENS
from tokenizers import Tokenizer

PEER = [sys.executable, launch.HERE / "peer_embed.py"]
# Each case's model and rows.
CASES = {"siglip": (SIGLIP, 64), "dinov2": (DINOV2, 160), "minilm": (MINILM, 2000), "search": (SIGLIP, 1_000_000)}
WIDTH = 768
# As many rows as forebay puts in a row group.
GROUP_ROWS = 5000


def write_texts(path: Path, rows: int) -> float:
    """Mostly a sentence or two, and some past the model's limit. Returns the GFLOP of their tokens."""
    table = csv.DictReader((TRANSACTIONS / "expected-descriptions.csv").read_text().splitlines())
    words, rng = [word for row in table for word in row["response"].split()], random.Random(0)
    texts = [" ".join(rng.choices(words, k=round(rng.lognormvariate(3.1, 0.9)) + 1)) for _ in range(rows)]
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MOST_TOKENS)
    lengths = np.array([len(encoding) for encoding in tokenizer.encode_batch(texts)])
    print(f"Texts have {lengths.min()} to {lengths.max()} tokens, and {lengths.mean():.0f} on average", file=sys.stderr)
    return float(6 * (24 * 384**2 * lengths + 4 * 384 * lengths**2).sum() / 1e9)


def write_vectors(path: Path, rows: int) -> None:
    """As forebay writes embeddings: with no dictionary and no compression."""
    rng, schema = np.random.default_rng(0), pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32())})
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for first in range(0, rows, GROUP_ROWS):
            vectors = rng.random((min(GROUP_ROWS, rows - first), WIDTH), np.float32) - 0.5
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            lists = pa.ListArray.from_arrays(np.arange(0, vectors.size + 1, WIDTH, np.int32), vectors.ravel())
            writer.write_table(pa.table([np.arange(first, first + len(vectors)), lists], schema))


def fastest(command: list[Any], folder: Path, repeats: int) -> float:
    def once() -> float:
        launch.isolated([*command, "--stats", folder / "stats.json"])
        return json.loads((folder / "stats.json").read_text())["seconds"]

    return min(once() for _ in range(repeats))


def embed(model: str, rows: int, folder: Path, args: argparse.Namespace) -> tuple[str, bool]:
    ours, theirs = folder / "ours.parquet", folder / "theirs.parquet"
    if model == MINILM:
        source, flags = folder / "texts.jsonl", ["--text-column", "text"]
        gflop = write_texts(source, rows)
    else:
        source, flags = Inputs(folder, args.photos).jpegs(folder / "photos", rows).path, []
        gflop = rows * EMBEDDERS[model].gflop
    weights = launch.exported(f"{model.replace('/', '--')}.onnx", [*PEER, "export", model]) / "model.onnx"
    job = [args.forebay, "embed", source, *flags, "-m", model, "--device", "cpu", "--precision", "f32"]
    seconds = fastest([*job, "-o", ours, "--overwrite"], folder, args.repeats)
    peer = fastest([*PEER, "embed", model, weights, source, theirs], folder, args.repeats)
    found, expected = (np.array(pq.read_table(path)["embedding"].to_pylist()) for path in (ours, theirs))
    cosine = (found * expected).sum(axis=1).min()
    return (
        f"{rows / seconds:.1f} rows/s, {gflop / seconds / args.peak['f32']:.0%} of the limit"
        f" | ONNX Runtime {rows / peer:.1f} rows/s | {peer / seconds:.2f}× | lowest cosine {cosine:.5f}"
    ), cosine >= 0.999


def search(model: str, rows: int, folder: Path, args: argparse.Namespace) -> tuple[str, bool]:
    """forebay's time is its whole process, in which it also loads SigLIP and embeds the query."""
    table, query, ours, theirs = (folder / f"{name}.parquet" for name in ("table", "query", "ours", "theirs"))
    write_vectors(table, rows)
    text, flags = "a dog in the snow", ["-m", model, "--device", "cpu", "--overwrite"]
    (folder / "query.jsonl").write_text(json.dumps({"text": text}))
    launch.isolated([args.forebay, "embed", folder / "query.jsonl", "--text-column", "text", *flags, "-o", query])
    job = [args.forebay, "search", table, "--text", text, *flags, "-o", ours]
    seconds = min(launch.isolated(job) for _ in range(args.repeats))
    peer = fastest([*PEER, "search", model, table, query, theirs], folder, args.repeats)
    same = pq.read_table(ours)["id"].to_pylist() == pq.read_table(theirs)["id"].to_pylist()
    return (
        f"{seconds:.2f} s | DuckDB {peer:.2f} s | {peer / seconds:.2f}× | {'the same' if same else 'OTHER'} rows",
        same,
    )


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("benches/run embeddings", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--forebay", type=Path, metavar="BINARY", help="by default, cargo builds it")
    parser.add_argument("--peak", type=json.loads, metavar="JSON", help="as for benches/run")
    parser.add_argument("--photos", type=Path, metavar="DIR", help="JPEGs to use; by default made from examples/")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the row counts")
    parser.add_argument("--repeats", type=int, default=2, help="run each engine this often and keep its fastest run")
    args = parser.parse_args(arguments)
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"no case {unknown.pop()}")
    args.forebay, args.peak = args.forebay.resolve() if args.forebay else build.forebay(), args.peak or build.peak()
    print("| Case | forebay | Peer | Ratio | Answers |\n| --- | --- | --- | ---: | --- |")
    agreed = True
    for case in args.cases or CASES:
        model, rows = CASES[case]
        snapshot_download(
            model, allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["onnx/*", "openvino/*"]
        )
        with tempfile.TemporaryDirectory(prefix="forebay-bench-") as folder:
            line, agrees = (search if case == "search" else embed)(model, round(rows * args.scale), Path(folder), args)
        print(f"| `{case}` | {line} |", flush=True)
        agreed &= agrees
    return 0 if agreed else 1
