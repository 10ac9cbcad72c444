"""The files, models and names that the examples of the manual take for granted."""

import re
import runpy
import shutil

import pandas as pd
import pydantic
from support import CHECKPOINTS, PHOTOS, ROOT

import forebay as fb

# A fenced block of Markdown: its language and its text.
BLOCK = re.compile(r"^```(\w*)\S*\n(.*?)^```", re.MULTILINE | re.DOTALL)

MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "qwen2",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "qwen2",
    "facebook/dinov2-small": "dinov2",
    "google/siglip-base-patch16-224": "siglip",
    "google/vit-base-patch16-224": "vit",
    "microsoft/resnet-50": "resnet-basic",
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
}


def fill_cache(cache):
    commit = "0" * 40
    for name, checkpoint in MODELS.items():
        model = cache / f"models--{name.replace('/', '--')}"
        shutil.copytree(CHECKPOINTS / checkpoint, model / "snapshots" / commit)
        (model / "refs").mkdir()
        (model / "refs/main").write_text(commit)


def shown(page, language):
    """The first file of that language which a page of the manual shows."""
    return next(text for kind, text in BLOCK.findall((ROOT / "docs" / page).read_text()) if kind == language)


def write_samples(folder):
    examples = shutil.copytree(ROOT / "examples", folder / "examples")
    payments = pd.read_csv(examples / "transactions/transactions.csv").head(6)
    payments.loc[:1, "state"] = "Texas"
    texts = ["Works well.", "It broke in a week.", "Two lamps at $30."]
    reviews = pd.DataFrame({"id": [1, 2, 3], "text": texts, "stars": [5, 1, 3]})
    reviews = reviews.assign(state="Ohio", posted="2024-05-01")
    files = {
        "daily/2024-03-01.csv": reviews,
        "daily/2024-03-02.csv": reviews,
        "describe-examples.csv": (examples / "transactions/describe-examples.csv").read_text(),
        "describe.prompt": (examples / "transactions/describe.prompt").read_text(),
        "examples/transactions/transactions.csv": payments,
        "order.json": shown("structured.md", "json"),
        "orders.csv": pd.DataFrame({"note": texts}),
        "payments.csv": payments,
        "pipeline.toml": shown("pipelines.md", "toml"),
        "products.csv": "name,photo,photo_url\nRex,rex.jpg,rex.jpg\n",
        "requests.jsonl": shown("batch.md", "json"),
        "reviews.csv": reviews,
        "rows.csv": reviews,
        "transactions/2024.csv": payments,
        "tx/2024.csv": payments.rename(columns={"human_readable_ts": "ts", "transaction_amount": "amount"}),
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else content.to_csv(index=False))
    runpy.run_path(examples / "traffic/make_data.py")["write_traffic"](folder / "out/traffic.csv", sensors=5, days=3)
    for name in ["photos", "train", "test", "new", "scans"]:
        shutil.copytree(PHOTOS, folder / name)
    shutil.copy(PHOTOS / "cat/chelsea.jpg", folder / "rex.jpg")
    shutil.copytree(CHECKPOINTS / "qwen2", folder / "my-finetune")
    fb.read_images(folder / "photos").embed(CHECKPOINTS / "siglip").write_parquet(folder / "photos.parquet")


class Order(pydantic.BaseModel):
    paid: bool


def names_in_python():
    photos, reviews = fb.read_images("photos"), fb.read_csv("reviews.csv")
    payments = fb.read_csv("tx/*.csv").with_column("year", fb.col("ts").dt.year())
    tables = {"payments": payments, "photos": photos, "reviews": reviews, "rows": photos.classify()}
    return {"fb": fb, "col": fb.col, "Order": Order} | tables
