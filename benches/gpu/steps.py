"""The checks and the timings. Each returns what it found, or raises Failed or Skipped."""

import json
import shutil
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from node import ANSWER_TOKENS, FOREBAY, PHOTOS, PROMPT_FLAGS, ROOT, SMOLLM, Failed, Node, Skipped

# Each tiny checkpoint, with what transformers, timm or sentence-transformers gave for it.
SAVED = {path.parent: json.loads(path.read_text()) for path in sorted(ROOT.glob("checkpoints/*/expected.json"))}
ENCODERS = [model for model, saved in SAVED.items() if isinstance(saved, dict)]
DECODERS = [model for model in SAVED if (model / "generation_config.json").exists()]
CLASSIFIERS = [model for model in SAVED if model not in ENCODERS + DECODERS]
# Rows for forebay and for PyTorch on a GPU, and for either in a rehearsal.
PHOTO_ROWS = (65_536, 16_384, 8)
TEXT_ROWS = (65_536, 2048, 4)


def require(holds: bool, finding: str) -> str:
    if not holds:
        raise Failed(finding)
    return finding


def ops(node: Node) -> str:
    test = "every_op_on_a_gpu" if node.has_gpu else "every_kernel_runs_on_the_host"
    output = node.run(ROOT / "bin/ops", test)
    require("SKIPPED" not in output.stderr and " 1 passed" in output.stdout, "the test did not run")
    return "every op matches the reference at f32 and bf16" + ("" if node.has_gpu else ", on the host shim")


def scores(node: Node, model: Path, precision: str, labels: int) -> np.ndarray:
    rows = node.forebay("classify", PHOTOS, "-m", model, "--precision", precision, "--top-k", labels)
    return np.array([[guess["score"] for guess in sorted(row["top_k"], key=lambda g: g["label_id"])] for row in rows])


def tiny_image_models(node: Node) -> str:
    errors = {}
    for model in CLASSIFIERS:
        expected = np.array(SAVED[model])
        errors[model.name] = np.abs(scores(node, model, "f32", expected.shape[1]) - expected).max()
    worst = max(errors, key=errors.__getitem__)
    return require(errors[worst] < 0.01, f"{len(errors)} models; scores are within {errors[worst]:.4f} ({worst})")


def tiny_encoders(node: Node) -> str:
    cosines, table = {}, node.work / "texts.jsonl"

    def compare(name: str, expected: list[list[float]], *arguments: object) -> None:
        found = [row["embedding"] for row in node.forebay("embed", *arguments, "--precision", "f32")]
        cosines[name] = (np.array(found) * expected).sum(axis=1).min()

    for model in ENCODERS:
        if pictures := SAVED[model].get("photos"):
            compare(f"{model.name}, photos", pictures, PHOTOS, "-m", model)
        if texts := [(text, row) for text, row in SAVED[model].get("texts", []) if text.strip()]:
            table.write_text("".join(json.dumps({"text": text}) + "\n" for text, _ in texts))
            compare(f"{model.name}, texts", [row for _, row in texts], table, "-m", model, "--text-column", "text")
    worst = min(cosines, key=cosines.__getitem__)
    return require(
        cosines[worst] > 0.999, f"{len(cosines)} encoders; the least cosine is {cosines[worst]:.5f} ({worst})"
    )


def tiny_decoders(node: Node) -> str:
    wrong, count, table = [], 0, node.work / "prompts.jsonl"
    for model in DECODERS:
        cases = [case for case in SAVED[model] if not (case["system"] or case["examples"] or case["raw"])]
        table.write_text("".join(json.dumps({"text": case["prompt"]}) + "\n" for case in cases))
        flags = ["--prompt", "{text}", "--max-tokens", cases[0]["max_tokens"], "--precision", "f32"]
        rows = node.forebay("generate", table, "-m", model, *flags)
        wrong += [model.name for row, case in zip(rows, cases, strict=True) if row["response"] != case["response"]]
        count += len(cases)
    return require(not wrong, f"{count - len(wrong)} of {count} answers are equal {' '.join(sorted(set(wrong)))}")


def pytorch_answers(node: Node) -> Any:
    saved = node.work / "answers.json"
    if not saved.exists():
        table = inputs.transactions(node.work / "checked.csv", 256 if node.has_gpu else 4)
        saved.write_text(json.dumps(node.pytorch("answers", node.work, table)))
    return json.loads(saved.read_text())


def full_image_model(node: Node, name: str) -> str:
    def logits(scores: Any) -> np.ndarray:
        return np.log(scores) - np.log(scores).mean(axis=1, keepdims=True)

    expected = logits(pytorch_answers(node)[name])
    f32, bf16 = (
        np.linalg.norm(logits(scores(node, node.work / name, precision, 1000)) - expected) / np.linalg.norm(expected)
        for precision in ("f32", "bf16")
    )
    return require(bool(f32 < 0.01 and bf16 < 0.1), f"logits are off by {f32:.2%} at f32 and {bf16:.2%} at bf16")


def full_decoder(node: Node) -> str:
    """Rounding soon turns a random model's answer, so at bf16 only its first token is compared."""
    expected = pytorch_answers(node)

    def responses(precision: str, tokens: int) -> list[str]:
        flags = ["-m", node.work / "smollm2-135m", "--precision", precision, "--max-tokens", tokens]
        return [row["response"] for row in node.forebay("generate", node.work / "checked.csv", *PROMPT_FLAGS, *flags)]

    equal = np.mean([a == b for a, b in zip(responses("f32", expected["tokens"]), expected["texts"], strict=True)])
    likely = np.mean([a in b for a, b in zip(responses("bf16", 1), expected["first tokens"], strict=True)])
    return require(bool(min(equal, likely) >= 0.95), f"{equal:.0%} equal at f32; {likely:.0%} in the top 5 at bf16")


def sanitizer(node: Node, tool: str) -> str:
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not node.has_gpu or not program:
        raise Skipped("needs a GPU and compute-sanitizer")
    # The libraries' own kernels are left out of the race check, which would take minutes on them.
    only_ours = ["--kernel-name", "regex=_(bf16|f32)_[18]$"] if tool == "racecheck" else []
    flags = ["--tool", tool, *only_ours, "--error-exitcode", 9, "--report-api-errors", "no"]
    prompts = [inputs.transactions(node.work / "few.csv", 4), "--prompt", "{state}", "--max-tokens", 4]
    for job, model in (
        (["classify", PHOTOS], "vit"),
        (["classify", PHOTOS], "resnet-basic"),
        (["generate", *prompts], "qwen3"),
    ):
        small = ["-m", ROOT / "checkpoints" / model, "--device", node.device, "--actors", 1, "--batch-size", 4]
        node.run(program, *flags, FOREBAY, *job, *small)
    return "no errors"


def bench(node: Node, rate: str, unit: str, *arguments: object) -> str:
    report = json.loads(node.run(FOREBAY, "bench", *arguments, "--device", node.device, "--json").stdout)
    busy = "" if report["gpu_busy"] is None else f", GPU busy {report['gpu_busy']:.0%}"
    return f"{report[rate]:,.0f} {unit}/s at {report['job']['precision']}{busy}, limited by {report['limited_by']}"


def photos(node: Node) -> Path:
    return inputs.photos(node.work / "photos", PHOTO_ROWS[0 if node.has_gpu else 2])


def transactions(node: Node) -> Path:
    return inputs.transactions(node.work / "transactions.csv", TEXT_ROWS[0 if node.has_gpu else 2])


def forebay_photos(node: Node, name: str) -> str:
    return bench(node, "rows_per_second", "photos", "classify", photos(node), "-m", f"random:{name}")


def pytorch_photos(node: Node, name: str, decode_on: str) -> str:
    rate = node.pytorch("photos", name, photos(node), PHOTO_ROWS[1 if node.has_gpu else 2], decode_on)
    return f"{rate:,.0f} photos/s"


def forebay_text(node: Node, *arguments: object) -> str:
    return bench(node, "output_tokens_per_second", "tokens", "generate", *arguments, "--max-tokens", ANSWER_TOKENS)


def forebay_transactions(node: Node) -> str:
    return forebay_text(node, transactions(node), *PROMPT_FLAGS, "-m", f"random:{SMOLLM}")


def forebay_large_decoder(node: Node, name: str, rows: int) -> str:
    if not node.has_gpu:
        raise Skipped("needs a GPU")
    return forebay_text(node, "-m", f"random:{name}", "--rows", rows)


def pytorch_transactions(node: Node) -> str:
    return f"{node.pytorch('tokens', transactions(node), TEXT_ROWS[1 if node.has_gpu else 2]):,.0f} tokens/s"
