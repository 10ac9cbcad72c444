"""The inputs that features name. Those of one length share a folder, and each is made once."""

import os
import runpy
import shutil
from collections.abc import Callable
from pathlib import Path

from features.data import notes, parcels, photos
from features.feature import Feature
from features.jobs.formats import FORMATS
from features.jobs.iceberg import write_with_pyiceberg
from features.jobs.tables import PARCELS
from harness import exports, hub
from harness.machine import ROOT

TRAFFIC = ROOT / "examples/traffic"
TRAFFIC_DAYS = 250

# An input such as onnx/MODEL is a link to that form of the model.
MODEL_FORMS: dict[str, Callable[[str], Path]] = {
    "hub": hub.folder,
    "onnx": exports.onnx,
    "text-tower": exports.text_tower,
    "decoder": exports.decoder,
}


def write_traffic(path: Path, rows: int) -> None:
    runpy.run_path(str(TRAFFIC / "make_data.py"))["write_traffic"](path, rows // TRAFFIC_DAYS, TRAFFIC_DAYS)


WRITERS: dict[str, Callable[[Path, int], object]] = {
    **{f"parcels.{kind}": parcels.write_parcels for kind in FORMATS},
    "parcels": parcels.write_parcels_folder,
    "products.parquet": parcels.write_products,
    "warehouse": lambda path, _: write_with_pyiceberg(path.parent / PARCELS, path, []),
    "warehouse-partitioned": lambda path, _: write_with_pyiceberg(path.parent / PARCELS, path, ["depot"]),
    **dict.fromkeys(notes.TASKS, notes.write_task),
    "texts.jsonl": notes.write_texts,
    "photos": photos.write_photos,
    "vectors.parquet": photos.write_vectors,
    "labels.parquet": photos.write_labels,
    "traffic": lambda path, _: path.symlink_to(TRAFFIC),
    "traffic.csv": write_traffic,
}


def models(feature: Feature) -> list[str]:
    return [name.partition("/")[2] for name in feature.inputs if name not in WRITERS]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def prepare(feature: Feature, rows: int, root: Path) -> Path:
    folder = root / str(rows)
    folder.mkdir(parents=True, exist_ok=True)
    for name in feature.inputs:
        # Iceberg's paths are absolute, so an input is marked when it is whole, and not moved into place.
        path, mark = folder / name, folder / f".{name.replace('/', '-')}.done"
        if not (mark.exists() and path.exists()):
            remove(path)
            if name in WRITERS:
                WRITERS[name](path, rows)
            else:
                form, _, model = name.partition("/")
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(MODEL_FORMS[form](model))
            mark.touch()
            # Or else the first side to sync its output would wait for the input too.
            os.sync()
    return folder
