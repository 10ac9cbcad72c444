"""Embeddings of texts from ONNX Runtime, which is fastest with one single-threaded call for each core."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from harness.machine import CORES

MINILM_TOKENS = 256
SIGLIP_TOKENS = 64
# Texts are sorted by length, so batches of this many tokens have almost no padding. Larger ones are slower.
BATCH_TOKENS = 512


def one_thread_session(weights: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(weights, options)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def batches(lengths: list[int]) -> list[list[int]]:
    found: list[list[int]] = [[]]
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        if found[-1] and lengths[found[-1][0]] * (len(found[-1]) + 1) > BATCH_TOKENS:
            found.append([])
        found[-1].append(row)
    return found


class MiniLM:
    def __init__(self, weights: Path, tokenizer: Path) -> None:
        from tokenizers import Tokenizer

        self.session, self.tokenizer = one_thread_session(weights), Tokenizer.from_file(str(tokenizer))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MINILM_TOKENS)

    def embed(self, texts: list[str]) -> np.ndarray:
        tokens = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(texts)]

        def sums(rows: list[int]) -> np.ndarray:
            ids, mask = np.zeros((2, len(rows), len(tokens[rows[0]])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])], mask[place, : len(tokens[row])] = tokens[row], 1
            states = self.session.run(None, {"input_ids": ids, "attention_mask": mask})[0]
            return (mask[:, None].astype(np.float32) @ states)[:, 0]

        groups = batches(list(map(len, tokens)))
        with ThreadPoolExecutor(CORES) as pool:
            return unit(np.concatenate(list(pool.map(sums, groups)))[np.argsort(np.concatenate(groups))])


def siglip_texts(weights: Path, tokenizer_file: Path, texts: list[str]) -> np.ndarray:
    from tokenizers import Tokenizer

    session, tokenizer = one_thread_session(weights), Tokenizer.from_file(str(tokenizer_file))
    tokenizer.enable_padding(pad_id=tokenizer.token_to_id("</s>"), length=SIGLIP_TOKENS)

    def vector(text: str) -> np.ndarray:
        return session.run(None, {"input_ids": np.array([tokenizer.encode(text).ids])})[0]

    with ThreadPoolExecutor(CORES) as pool:
        return unit(np.concatenate(list(pool.map(vector, texts))))
