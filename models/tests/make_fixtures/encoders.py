"""Tiny embedding models. Beside each, expected.json holds what transformers or sentence-transformers makes of the
example photos (whose prepared pixels are in pixels.png), of some texts, and of some labels."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from classifiers import COLOURS, photos
from common import TESTS, empty_folder, randomize
from PIL import Image
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import (
    AutoModel,
    AutoProcessor,
    BertConfig,
    BitImageProcessorPil,
    CLIPConfig,
    CLIPImageProcessorPil,
    Dinov2Config,
    DistilBertConfig,
    PreTrainedTokenizerFast,
    SiglipConfig,
    SiglipImageProcessorPil,
    XLMRobertaConfig,
)

LABELS = ["cat", "cup of coffee", "person", "rocket"]
PROMPTS = [f"This is a photo of {label}." for label in LABELS]
TEXTS = [
    "A cat.",
    "a",
    "Zoë paid $5.40 for two espressos, and/or a CAKE!",
    "",
    "the rocket left the launch pad at dawn",
    "the person with a camera took a photo of the cat on the table " * 40,
]
SHAPE: dict[str, Any] = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
VOCABULARY = 100


def tokenizer(model: Any, trainer: Any, template: str, pad: str, **trained: Any) -> PreTrainedTokenizerFast:
    specials = list(dict.fromkeys([*(part for part in template.split() if part != "$A"), pad, "<unk>"]))
    if pad == "<pad>":
        specials.insert(1, specials.pop(specials.index(pad)))
    inner = Tokenizer(model)
    inner.normalizer = normalizers.BertNormalizer()
    is_unigram = isinstance(model, models.Unigram)
    inner.pre_tokenizer = pre_tokenizers.Metaspace() if is_unigram else pre_tokenizers.BertPreTokenizer()
    corpus = [*TEXTS[:-1], TEXTS[-1][:70], *PROMPTS, "< / > [ ] s"] * 3
    inner.train_from_iterator(corpus, trainer(vocab_size=VOCABULARY, special_tokens=specials, **trained))
    numbered = [(token, inner.token_to_id(token)) for token in specials]
    inner.post_processor = processors.TemplateProcessing(single=template, special_tokens=numbered)
    return PreTrainedTokenizerFast(tokenizer_object=inner, pad_token=pad, unk_token="<unk>")


def word_pieces() -> PreTrainedTokenizerFast:
    return tokenizer(models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer, "[CLS] $A [SEP]", "[PAD]")


def unigrams(template: str, pad: str) -> PreTrainedTokenizerFast:
    return tokenizer(models.Unigram(), trainers.UnigramTrainer, template, pad, unk_token="<unk>")


def rounded(rows: Any) -> list[list[float]]:
    return [[round(value, 6) for value in row] for row in rows.tolist()]


def unit(rows: torch.Tensor) -> list[list[float]]:
    return rounded(torch.nn.functional.normalize(rows))


def write_json(path: Path, parts: dict[str, Any]) -> None:
    path.write_text("{\n" + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in parts.items()) + "\n}\n")


def answers(model: Any, processor: Any, words: Any) -> dict[str, Any]:
    pixels = processor(photos(), return_tensors="pt").pixel_values
    if words is None:
        return {"photos": unit(model(pixels).pooler_output)}
    is_siglip = model.config.model_type == "siglip"
    limit = model.config.text_config.max_position_embeddings

    def run(texts: list[str]) -> Any:
        ids = words(texts, padding="max_length", truncation=True, max_length=limit, return_tensors="pt").input_ids
        return model(input_ids=ids, pixel_values=pixels)

    embedded, logits = run(TEXTS), run(PROMPTS).logits_per_image
    return {
        "photos": unit(embedded.image_embeds),
        "texts": list(zip(TEXTS, unit(embedded.text_embeds), strict=True)),
        "labels": LABELS,
        "scores": (logits.sigmoid() if is_siglip else logits.softmax(1)).tolist(),
    }


def sentences(model: SentenceTransformer) -> dict[str, Any]:
    return {"texts": list(zip(TEXTS, unit(model.encode(TEXTS, convert_to_tensor=True)), strict=True))}


def for_photos(name: str, config: Any, processor: Any, words: Any = None) -> None:
    folder = empty_folder(f"checkpoints/{name}")
    model = AutoModel.from_config(config).eval()
    randomize(model, seed=0)
    if words is not None:
        model.logit_scale.fill_(2.0)
        words.save_pretrained(folder)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    crops = processor(photos(), do_rescale=False, do_normalize=False).pixel_values
    Image.fromarray(np.concatenate([np.asarray(crop).transpose(1, 2, 0) for crop in crops])).save(folder / "pixels.png")
    write_json(folder / "expected.json", answers(model, processor, words))


def for_texts(name: str, config: Any, words: Any, pooling: str, **settings: Any) -> None:
    folder = empty_folder(f"checkpoints/{name}")
    encoder = AutoModel.from_config(config).eval()
    randomize(encoder, seed=0)
    with tempfile.TemporaryDirectory() as plain:
        encoder.save_pretrained(plain)
        words.save_pretrained(plain)
        modules = [Transformer(plain, max_seq_length=36), Pooling(SHAPE["hidden_size"], pooling), Normalize()]
        SentenceTransformer(modules=modules, **settings).save(str(folder), create_model_card=False)
    write_json(folder / "expected.json", sentences(SentenceTransformer(str(folder))))


@torch.no_grad()
def write() -> None:
    tower = SHAPE | {"intermediate_size": 40}
    vision, text = tower | {"image_size": 24, "patch_size": 8}, tower | {"vocab_size": VOCABULARY}
    for_photos(
        "siglip",
        SiglipConfig(vision_config=vision, text_config=text | {"max_position_embeddings": 36}),
        SiglipImageProcessorPil(size={"height": 24, "width": 24}, **COLOURS),
        unigrams("$A </s>", "</s>"),
    )
    for_photos(
        "clip",
        CLIPConfig(
            vision_config=vision,
            text_config=text | {"max_position_embeddings": 37, "bos_token_id": 0, "eos_token_id": 1},
            projection_dim=20,
        ),
        CLIPImageProcessorPil(size={"shortest_edge": 24}, crop_size={"height": 24, "width": 24}),
        tokenizer(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, "<|start|> $A <|end|>", "<|end|>"),
    )
    for name, side, swiglu in (("dinov2", 49, False), ("dinov2-swiglu", 14, True)):
        for_photos(
            name,
            Dinov2Config(image_size=side, patch_size=7, mlp_ratio=2, use_swiglu_ffn=swiglu, **SHAPE),
            BitImageProcessorPil(size={"shortest_edge": 32}, crop_size={"height": 28, "width": 21}, **COLOURS),
        )

    text |= {"max_position_embeddings": 40}
    for_texts("bert", BertConfig(**text), word_pieces(), "mean")
    prompt = {"prompts": {"query": "the photo "}, "default_prompt_name": "query"}
    roberta = XLMRobertaConfig(type_vocab_size=1, **text)
    for_texts("xlm-roberta", roberta, unigrams("<s> $A </s>", "<pad>"), "cls", **prompt)
    sizes: dict[str, Any] = {"dim": 32, "n_heads": 2, "n_layers": 1, "hidden_dim": 40, "max_position_embeddings": 40}
    for_texts("distilbert", DistilBertConfig(vocab_size=VOCABULARY, **sizes), word_pieces(), "mean")


@torch.no_grad()
def write_published() -> None:
    def path(name: str) -> Path:
        return TESTS / "published" / f"{name.replace('/', '--')}.json"

    name = "google/siglip-base-patch16-224"
    both = AutoProcessor.from_pretrained(name)
    write_json(path(name), answers(AutoModel.from_pretrained(name).eval(), both.image_processor, both.tokenizer))
    name = "facebook/dinov2-small"
    write_json(path(name), answers(AutoModel.from_pretrained(name).eval(), AutoProcessor.from_pretrained(name), None))
    name = "sentence-transformers/all-MiniLM-L6-v2"
    write_json(path(name), sentences(SentenceTransformer(name)))
