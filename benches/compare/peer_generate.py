"""Answer tokenized prompts greedily with one peer, in the fastest way that we know for it, and write Parquet."""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import results
from cases import PRECISIONS, TEXT_PEERS
from tokenizers import Tokenizer

BATCH = 64
# A shared start shorter than this is not worth running one row alone for.
WORTH_CACHING = 100
Rows = list[list[int]]


def openvino_engine(args: argparse.Namespace, end: int) -> Callable[[Rows], Rows]:
    import openvino
    import openvino_genai

    scheduler = openvino_genai.SchedulerConfig()
    scheduler.enable_prefix_caching = True
    scheduler.max_num_seqs = BATCH
    scheduler.max_num_batched_tokens = 512
    scheduler.cache_size = 4  # GB
    # int8 weights take OpenVINO's int8 products only from f32 activations, which it quantizes as it goes.
    floats = "bf16" if args.precision == "bf16" else "f32"
    settings: dict[str, object] = {"INFERENCE_PRECISION_HINT": floats}
    if args.precision != "int8":
        settings |= {"KV_CACHE_PRECISION": floats, "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}
    elif "ONEDNN_MAX_CPU_ISA" in os.environ:
        # Under this limit OpenVINO finds no kernel for quantized activations, and throws.
        settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
    pipeline = openvino_genai.ContinuousBatchingPipeline(args.weights, scheduler, "CPU", settings)
    greedy = openvino_genai.GenerationConfig(max_new_tokens=args.max_tokens, stop_token_ids={end})
    if args.json_schema:
        greedy.structured_output_config = openvino_genai.StructuredOutputConfig(
            json_schema=args.json_schema.read_text()
        )

    def submit(prompts: Rows) -> Rows:
        tensors = [openvino.Tensor(np.array([prompt], np.int64)) for prompt in prompts]
        return [list(result.m_generation_ids[0]) for result in pipeline.generate(tensors, [greedy] * len(prompts))]

    def generate(prompts: Rows) -> Rows:
        # Rows that arrive together each compute the shared start, so it is put in the cache first.
        shared = list(os.path.commonprefix(prompts))
        if len(prompts) > 1 and len(shared) >= WORTH_CACHING:
            one_token = openvino_genai.GenerationConfig(max_new_tokens=1)
            pipeline.generate([openvino.Tensor(np.array([prompts[0]], np.int64))], [one_token])
        return submit(prompts)

    return generate


def transformers_engine(args: argparse.Namespace, end: int) -> Callable[[Rows], Rows]:
    import torch
    import transformers

    dtype = torch.bfloat16 if args.precision == "bf16" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(args.weights, dtype=dtype)

    def padded(prompts: Rows) -> Rows:
        width = max(map(len, prompts))
        ids = torch.tensor([[end] * (width - len(prompt)) + prompt for prompt in prompts])
        mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
        output = model.generate(ids, attention_mask=mask, max_new_tokens=args.max_tokens, do_sample=False)
        return output[:, width:].tolist()

    return lambda prompts: [row for at in range(0, len(prompts), BATCH) for row in padded(prompts[at : at + BATCH])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=TEXT_PEERS)
    parser.add_argument("weights", type=Path)
    parser.add_argument("prompts", type=Path, help="a JSON list of lists of token ids")
    parser.add_argument("max_tokens", type=int)
    parser.add_argument("--json-schema", type=Path, help="for OpenVINO")
    parser.add_argument("--precision", choices=PRECISIONS, required=True)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--stats", type=Path, required=True)
    args = parser.parse_args()

    prompts = json.loads(args.prompts.read_text())
    tokenizer = Tokenizer.from_file(str(args.weights / "tokenizer.json"))
    end = json.loads((args.weights / "config.json").read_text())["eos_token_id"]
    generate = (openvino_engine if args.peer == "openvino" else transformers_engine)(args, end)
    results.load_writer()
    start = time.perf_counter()
    answers = [answer[: answer.index(end)] if end in answer else answer for answer in generate(prompts)]
    columns = {"response": tokenizer.decode_batch(answers), "output_tokens": list(map(len, answers))}
    results.write(columns, args.output)
    args.stats.write_text(json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
