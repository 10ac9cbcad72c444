"""The steps that run a model, and the jobs that finish their work. Arguments are the command's flags."""

from __future__ import annotations

import dataclasses
import json
import os
import pathlib
import tempfile
from collections.abc import Mapping
from html import escape
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from forebay import _arguments, _native
from forebay._arguments import Names, Path, Paths
from forebay._base import Base
from forebay._plan import Plan
from forebay._run import Run
from forebay._stats import Stats, record

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from forebay._dataset import Dataset


class ModelOptions(TypedDict, total=False):
    """What every model takes. The defaults need no tuning."""

    device: str
    """`auto`, `cpu`, `cuda`, or a list such as `cuda:0,1`."""
    precision: Literal["auto", "f32", "bf16", "int8"]
    actors: int
    """Model workers on each device."""
    batch_size: int
    """Rows that each actor works on at once."""
    prefix: str
    """Put before the name of each added column."""
    max_errors: int | str
    """Stops the job when more rows than this have failed: a number, or a share such as `"1%"`."""
    backend: Literal["tuned", "reference"]
    simd: str


@dataclasses.dataclass(frozen=True)
class FitResult:
    """What `fit` trained on, and its accuracy on the rows that it held out."""

    classes: list[str]
    rows: int
    skipped_rows: int
    held_out_rows: int
    accuracy: float | None


@dataclasses.dataclass(frozen=True)
class Report:
    """A report's page, which a notebook shows, and its main figures."""

    rows: int
    failed_rows: int
    accuracy: float | None
    classes: list[dict[str, Any]]
    """For each class: `class`, `precision`, `recall`, `f1` and `support`."""
    html: str = dataclasses.field(repr=False)

    def _repr_html_(self) -> str:
        return f'<iframe sandbox srcdoc="{escape(self.html)}" style="width: 100%; height: 40em; border: 0"></iframe>'


class Models(Base):
    def classify(
        self,
        model: Path | None = None,
        *,
        image_column: str | None = None,
        top_k: int = 1,
        labels: Names | bool | None = None,
        label_template: str | None = None,
        keep_image: bool = False,
        **options: Unpack[ModelOptions],
    ) -> Dataset:
        """Labels each row's photo. It adds `label`, `label_id`, `score`, `top_k` (if that is above 1) and `error`.

        Args:
            model: A Hugging Face name, `NAME@REVISION`, or a folder, such as one that `fit` saved.
            image_column: The column of paths, URLs or bytes, if the rows are not from `read_images`.
            top_k: How many of the likeliest labels to list.
            labels: Your own labels, for a model such as SigLIP. `True` takes the input files' `class` values.
            label_template: The sentence that each label is put in, such as `"A photo of a {}."`.
            keep_image: Whether the column `image` stays.
        """
        task = _arguments.given(
            model=_optional_path(model),
            image_column=image_column,
            top_k=_arguments.whole("top_k", top_k, 1),
            labels=[] if labels is True else _listed("labels", None if labels is False else labels),
            label_template=label_template,
            options=_model_options(options),
        )
        return self._then("classify", {"task": task, "keep_image": keep_image})

    def embed(
        self,
        model: Path | None = None,
        *,
        image_column: str | None = None,
        text_column: str | None = None,
        keep_image: bool = False,
        **options: Unpack[ModelOptions],
    ) -> Dataset:
        """Adds the `embedding` of each row's photo, or of its `text_column`, and `error`. Embeddings have length 1."""
        task = _arguments.given(
            model=_optional_path(model),
            image_column=image_column,
            text_column=text_column,
            options=_model_options(options),
        )
        return self._then("embed", {"task": task, "keep_image": keep_image})

    def generate(
        self,
        prompt: str | None = None,
        *,
        model: Path | None = None,
        prompt_file: Path | None = None,
        examples: Path | None = None,
        system: str | None = None,
        max_tokens: int | None = None,
        temperature: float | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Names | None = None,
        raw: bool = False,
        choices: Names | None = None,
        json_schema: Mapping[str, Any] | Path | type | None = None,
        kv_cache: int | str | None = None,
        **options: Unpack[ModelOptions],
    ) -> Dataset:
        """Has a language model answer a prompt for each row.

        It adds `response`, `finish_reason`, `prompt_tokens`, `output_tokens` and `error`.

        Args:
            prompt: Names columns as `str.format` does: `"{state}"`, `"{amount:.2f}"`. It is not an f-string.
            model: A Hugging Face name, `NAME@REVISION`, or a folder.
            prompt_file: A file that holds the prompt.
            examples: A table file. Each row is shown to the model first, as the prompt and its `response` column.
            system: The system message.
            max_tokens: The most tokens in an answer.
            temperature: Above 0, tokens are drawn at random, by `seed` and the row.
            top_p: Draws only from the likeliest tokens that hold this much of the probability.
            stop: An answer ends before any of these.
            raw: Leaves out the chat template.
            choices: The answer is exactly one of these, and gets a `score`.
            json_schema: A dict, a file or a pydantic class. The answer follows it, and its fields become columns.
            kv_cache: The KV cache of each actor, in bytes or as `"2GB"`.
        """
        if (prompt is None) == (prompt_file is None):
            raise TypeError("generate takes either prompt or prompt_file")
        if not isinstance(prompt, str | None):
            raise TypeError(f"the prompt is a string, not {prompt!r}; a file goes in prompt_file")
        task = _arguments.given(
            model=_optional_path(model),
            prompt=prompt if prompt_file is None else _native.read_prompt(_arguments.path(prompt_file)),
            examples=_optional_path(examples),
            system=system,
            max_tokens=None if max_tokens is None else _arguments.whole("max_tokens", max_tokens, 1),
            temperature=None if temperature is None else _parse("temperature", temperature),
            top_p=None if top_p is None else _parse("top_p", top_p),
            seed=None if seed is None else _arguments.whole("seed", seed),
            stop=_arguments.names(stop),
            raw=raw,
            choices=_listed("choices", choices),
            json_schema=_json_schema(json_schema),
            kv_cache_bytes=None if kv_cache is None else _parse("kv_cache", kv_cache),
            options=_model_options(options),
        )
        return self._then("generate", task)

    def search(
        self,
        text: str | None = None,
        *,
        image: Path | None = None,
        top_k: int = 10,
        embedding_column: str | None = None,
        model: Path | None = None,
        **options: Unpack[ModelOptions],
    ) -> Dataset:
        """The rows whose embeddings are nearest to a sentence or a photo, nearest first, with their cosine `score`.

        The query is embedded now, by the model that the embeddings record. Filter before searching.
        """
        from forebay._dataset import Dataset

        query = _arguments.given(
            text=text,
            image=_optional_path(image),
            top_k=_arguments.whole("top_k", top_k, 1),
            embedding_column=embedding_column,
            model=_optional_path(model),
            options=_model_options(options),
        )
        # The plan keeps its input, so that it still tells whether showing the rows would run a model.
        return Dataset(Plan("search", None, (self._plan,), self._call("search", query)))

    def fit(
        self,
        path: Path,
        *,
        class_column: str | None = None,
        embedding_column: str | None = None,
        model: Path | None = None,
        holdout: float | None = None,
        regularization: float | None = None,
        overwrite: bool = False,
    ) -> FitResult:
        """Trains a linear classifier on the embeddings and their `class`, and saves a folder that `classify` takes.

        `holdout` is the share of the rows that accuracy is measured on.
        """
        how = _arguments.given(
            class_column=class_column,
            embedding_column=embedding_column,
            model=_optional_path(model),
            holdout=holdout,
            regularization=regularization,
        )
        return record(FitResult, self._call("fit", [_arguments.path(path), how], overwrite=overwrite))

    def report(
        self,
        path: Path | None = None,
        *,
        title: str | None = None,
        stats: Stats | Path | None = None,
        class_column: str | None = None,
        image_column: str | None = None,
        prefix: str = "",
        overwrite: bool = False,
    ) -> Report:
        """Sums up labels or generated text on one HTML page, and saves it if `path` is given.

        `stats`, from the job that made the rows, adds a chart of where its time went.
        """
        with tempfile.NamedTemporaryFile("w", suffix=".json") as figures:
            if isinstance(stats, Stats):
                json.dump(dataclasses.asdict(stats), figures)
                figures.flush()
                stats = figures.name
            how = _arguments.given(
                title=title,
                stats=_optional_path(stats),
                class_column=class_column,
                image_column=image_column,
                prefix=prefix,
            )
            report, html = self._call("report", [_optional_path(path), how], overwrite=overwrite)
        return record(Report, report | {"html": html})


def batch(
    requests: Paths,
    output: Path,
    *,
    model: Path | None = None,
    embedding_model: Path | None = None,
    max_tokens: int | None = None,
    seed: int | None = None,
    encoding: str | None = None,
    shard: str | None = None,
    kv_cache: int | str | None = None,
    overwrite: bool = False,
    **options: Unpack[ModelOptions],
) -> Stats:
    """Answers a file of requests in OpenAI's batch format, and writes a `.jsonl` file in its result format.

    The models are by default those that the requests name. `max_tokens` and `seed` are for requests that give none.
    With `shard="3/8"`, only that eighth of the requests is answered, into a folder that the other shards write too.
    """
    how = _arguments.given(
        model=_optional_path(model),
        embedding_model=_optional_path(embedding_model),
        max_tokens=None if max_tokens is None else _arguments.whole("max_tokens", max_tokens, 1),
        seed=None if seed is None else _arguments.whole("seed", seed),
        encoding=encoding,
        shard=shard,
        kv_cache_bytes=None if kv_cache is None else _parse("kv_cache", kv_cache),
        options=_model_options(options),
    )
    arguments = [_arguments.paths(requests), _arguments.path(output), how]
    return Stats._from_engine(Run(None, "batch", arguments, overwrite=overwrite).result())


def pull(model: str) -> pathlib.Path:
    """Downloads a model into the cache, for nodes with no network, and returns its folder."""
    return pathlib.Path(Run(None, "pull", model).result())


def _model_options(options: Mapping[str, Any]) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for name, value in _arguments.given(**options).items():
        if name not in ModelOptions.__annotations__:
            raise TypeError(
                f"there is no argument {name!r}; every model takes {', '.join(ModelOptions.__annotations__)}"
            )
        if name in ("actors", "batch_size"):
            parsed[name] = _arguments.whole(name, value, 1)
        elif (name, value) != ("precision", "auto"):
            parsed[name] = value if name == "prefix" else _parse(name, value)
    return parsed


def _parse(name: str, value: object) -> Any:
    return json.loads(_native.parse(name, str(value)))


def _optional_path(value: Path | None) -> str | None:
    return None if value is None else _arguments.path(value)


def _listed(name: str, values: Any) -> list[str] | None:
    """A list, or one string with commas as on the command line."""
    if values is None:
        return None
    listed = [value.strip() for value in values.split(",")] if isinstance(values, str) else _arguments.names(values)
    if not listed:
        raise ValueError(f"{name} is empty")
    return listed


def _json_schema(schema: Any) -> Any:
    if isinstance(schema, str | os.PathLike):
        return json.loads(_native.read_json_schema(_arguments.path(schema)))
    return schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema
