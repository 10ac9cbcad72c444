"""Small tokenizers and chat templates, one for each way in which the supported families handle text."""

import json
from typing import Any

from common import EXAMPLES
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

WORDS = r"(?i:'s|'t)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"

# Holds the start token, trims each message, and relies on trim_blocks, lstrip_blocks and Python's methods.
HEADED = """\
{{ bos_token }}
{%- for message in messages %}
    {% if message.role.startswith('sys') and not loop.first %}
        {{ raise_exception('the system message comes first') }}
    {% endif %}
<|role|>{{ message.role.title() }}<|text|>

{{ message.content | trim }}{{ eos_token }}
{%- endfor %}
{% if add_generation_prompt and tools is none %}
<|role|>Assistant<|text|>

{% endif %}"""

# Has a default system message, and thinks unless told not to.
THINKING = """\
{% if messages[0].role != 'system' %}{{ '<|im_start|>system\\nAnswer briefly.<|im_end|>\\n' }}{% endif %}
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content.split('</think>')[-1] }}<|im_end|>
{% endfor %}
<|im_start|>assistant
{% if enable_thinking is defined and not enable_thinking %}{{ '<think>\\n\\n</think>\\n\\n' }}{% endif %}"""

# Folds the system message into the first turn. Its markers are plain text.
BRACKETED = """\
{% set turns = messages | rejectattr('role', 'equalto', 'system') | list %}
{{ bos_token }}{% for turn in turns %}
{% if turn.role == 'user' %}
[ASK] {{ messages[0].content + '\\n\\n' if loop.first and turns | length < messages | length }}{{ turn.content }} [/ASK]
{%- else %} {{ turn.content.strip() + eos_token }}{% endif %}
{% endfor %}"""


def corpus() -> list[str]:
    return (EXAMPLES / "transactions/expected-descriptions.csv").read_text().splitlines() + ["a  b    c\n\n"] * 99


def byte_level(specials: list[str], **settings: Any) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(**settings))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(corpus(), trainers.BpeTrainer(vocab_size=390, initial_alphabet=alphabet))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def starting_with(tokenizer: Tokenizer, start: str) -> Tokenizer:
    specials = [(start, tokenizer.token_to_id(start))]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{start} $A", special_tokens=specials)
    return tokenizer


def llama3() -> PreTrainedTokenizerFast:
    tokenizer = byte_level(["<|begin|>", "<|done|>", "<|role|>", "<|text|>"], ignore_merges=True)
    tokenizer = starting_with(tokenizer, "<|begin|>")
    names = {"bos_token": "<|begin|>", "eos_token": "<|done|>"}
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=HEADED, **names)


def qwen() -> PreTrainedTokenizerFast:
    tokenizer = byte_level(["<|im_start|>", "<|im_end|>"])
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("<think>", "</think>", "\t\t")])
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=THINKING, eos_token="<|im_end|>")


def sentencepiece(legacy: bool) -> PreTrainedTokenizerFast:
    """A legacy tokenizer puts a space after every special token; a newer one only at the very start."""
    specials = ["<unk>", "<s>", "</s>"]
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    trained.train_from_iterator(corpus(), trainers.BpeTrainer(vocab_size=140, initial_alphabet=list("<>/[]")))
    model = json.loads(trained.to_str())["model"]
    pieces = [*specials, *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"], "<s"]
    # The first two merges can spell the start token, as merges derived from a SentencePiece vocabulary may.
    merges = [("<", "s"), ("<s", ">"), *map(tuple, model["merges"])]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(specials)
    names = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    return PreTrainedTokenizerFast(tokenizer_object=starting_with(tokenizer, "<s>"), chat_template=BRACKETED, **names)
