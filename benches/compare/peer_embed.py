"""The peers of embeddings.py: ONNX Runtime embeds, and DuckDB searches. Each writes Parquet, and its seconds."""

import argparse
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pictures
import pyarrow as pa
import pyarrow.parquet as pq
import results
from cases import EMBEDDERS, MINILM

CORES = len(os.sched_getaffinity(0))
MOST_TOKENS = 256
# Texts are sorted by length, so batches of this many tokens have almost no padding. Larger ones are slower.
BATCH_TOKENS = 512


def export(name: str, folder: Path) -> None:
    """The text model also goes through ONNX Runtime's optimiser for transformers, which fuses its attention."""
    import torch
    from onnxruntime.transformers.optimizer import optimize_model
    from transformers import AutoModel

    model, path = AutoModel.from_pretrained(name, attn_implementation="eager").eval(), folder / "model.onnx"

    class Output(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = getattr(model, "vision_model", model)

        def forward(self, *inputs: Any) -> Any:
            output = self.model(*inputs)
            return output.last_hidden_state if name == MINILM else output.pooler_output

    if name != MINILM:
        torch.onnx.export(Output().eval(), (torch.zeros(1, 3, pictures.SIDE, pictures.SIDE),), path)
        return
    names, mask = ["input_ids", "attention_mask"], torch.tensor([[1, 1, 1], [1, 1, 0]])
    axes = {name: {0: "texts", 1: "tokens"} for name in names}
    torch.onnx.export(Output().eval(), (mask * 7, mask), path, input_names=names, dynamic_axes=axes, dynamo=False)
    optimize_model(str(path), "bert", num_heads=12, hidden_size=384).save_model_to_file(str(path))


def batches(lengths: list[int]) -> list[list[int]]:
    found: list[list[int]] = [[]]
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if found[-1] and lengths[found[-1][0]] * (len(found[-1]) + 1) > BATCH_TOKENS:
            found.append([])
        found[-1].append(row)
    return found


def embed(name: str, weights: Path, source: Path, output: Path) -> float:
    """One single-threaded call for each core."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from PIL import Image
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options)
    if name == MINILM:
        tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.enable_truncation(MOST_TOKENS)
    Image.preinit()
    results.load_writer()

    def of_photo(path: str) -> np.ndarray:
        pixels = pictures.normalize(pictures.load(path, EMBEDDERS[name], "f32")[None], EMBEDDERS[name])
        return session.run(None, {session.get_inputs()[0].name: pixels})[0]

    def of_texts(rows: list[int]) -> np.ndarray:
        ids, mask = np.zeros((2, len(rows), len(tokens[rows[0]])), np.int64)
        for place, row in enumerate(rows):
            ids[place, : len(tokens[row])], mask[place, : len(tokens[row])] = tokens[row], 1
        states = session.run(None, {"input_ids": ids, "attention_mask": mask})[0]
        return (mask[:, None].astype(np.float32) @ states)[:, 0]

    start = time.perf_counter()
    with ThreadPoolExecutor(CORES) as pool:
        if name == MINILM:
            texts = [json.loads(line)["text"] for line in source.read_text().splitlines()]
            tokens = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
            groups = batches([len(ids) for ids in tokens])
            vectors = np.concatenate(list(pool.map(of_texts, groups)))[np.argsort(np.concatenate(groups))]
        else:
            vectors = np.concatenate(list(pool.map(of_photo, pictures.list_photos(source))))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    results.write({"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])}, output)
    return time.perf_counter() - start


def search(table: Path, query: Path, output: Path) -> float:
    """DuckDB is given the query's vector, and takes the dot product, since it knows that all are of unit length."""
    import duckdb

    vector, connection = pq.read_table(query)["embedding"][0].as_py(), duckdb.connect()
    results.load_writer()
    start = time.perf_counter()
    text = "SELECT id, list_dot_product(embedding, $1::FLOAT[]) AS score FROM read_parquet($2) ORDER BY 2 DESC LIMIT 10"
    rows = connection.execute(text, [vector, str(table)]).fetchall()
    results.write({"id": [row[0] for row in rows]}, output)
    return time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["export", "embed", "search"])
    parser.add_argument("model")
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--stats", type=Path)
    args = parser.parse_args()
    if args.job == "export":
        export(args.model, *args.paths)
    else:
        seconds = embed(args.model, *args.paths) if args.job == "embed" else search(*args.paths)
        args.stats.write_text(json.dumps({"seconds": seconds}))
