"""From folders of photos to a classifier of your own: read, embed, fit, label and evaluate."""

import argparse
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

import forebay as fb
from forebay import col

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--train", default=Path(__file__).parent / "photos", help="a folder or URL of class folders")
parser.add_argument("--test", help="more of them, to evaluate on; by default the training photos")
parser.add_argument("--classifier", help="an ImageNet model, to compare with")
parser.add_argument("--embedder", help="the model that embeds photos")
parser.add_argument("--out", type=Path, default="out/doggos")
arguments = parser.parse_args()
out = arguments.out
out.mkdir(parents=True, exist_ok=True)

# The photos lie in order of class, so shuffle them. Nothing is read until take() asks for a row.
photos = fb.read_images(arguments.train, include_paths=True, shuffle="files")
(first,) = photos.take(1)
print(first["path"], first["image"].shape)


# read_images has set `class` like this already; a function of your own can take it from anywhere.
# This one never looks at row["image"], so no photo is decoded for it.
def add_class(row: dict[str, Any]) -> dict[str, Any]:
    row["class"] = row["path"].rsplit("/", 3)[-2]
    return row


photos = photos.map(add_class, num_cpus=1, num_gpus=0, concurrency=2).materialize()
per_class = photos.groupby("class").count()
print(per_class)

# What a ready-made classifier makes of a few of them.
sample = photos.limit(4).classify(arguments.classifier, keep_image=True).take_all()
figure, panels = plt.subplots(1, len(sample), figsize=(12, 3.5), squeeze=False)
for panel, row in zip(panels[0], sample, strict=True):
    panel.imshow(row["image"])
    panel.set(title=f"{row['class']}\n{row['label']} ({row['score']:.0%})", xticks=[], yticks=[])
figure.savefig(out / "sample.png")

# Its labels are ImageNet's. To get yours, embed each photo once and fit a linear head on the embeddings.
photos.embed(arguments.embedder).write_parquet(out / "embeddings.parquet", overwrite=True)
embeddings = fb.read_parquet(out / "embeddings.parquet")
print(embeddings.fit(out / "model", overwrite=True))

test_photos = fb.read_images(arguments.test or arguments.train)
stats = test_photos.classify(out / "model").write_parquet(out / "labels.parquet", overwrite=True)
labels = fb.read_parquet(out / "labels.parquet")
report = labels.report(out / "report.html", stats=stats, overwrite=True)
print(f"Accuracy {report.accuracy:.0%}; see {out / 'report.html'}")

recall = labels.with_column("right", (col("label") == col("class")).cast(int)).groupby("class").mean("right")
recall.plot(kind="barh", title="Share labelled rightly", legend=False).figure.savefig(out / "recall.png")

# The embeddings also find the photos that are most like a given one.
alike = embeddings.search(image=first["path"], top_k=3).select_columns(["path", "score"]).to_pandas()
print(alike)
