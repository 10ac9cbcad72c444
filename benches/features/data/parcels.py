"""A courier's log of parcels, in the order of their scans, and a table of the products in them."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

CSV_FILES = 8
SYLLABLES = ["ash", "bur", "cot", "den", "el", "fen", "gar", "holm", "ing", "kirk", "ley", "mar", "nor", "wick"]


def names(random: np.random.Generator, count: int) -> pl.Series:
    """Distinct names of places."""
    found: dict[str, None] = {}
    while len(found) < count:
        found["".join(random.choice(SYLLABLES, random.integers(2, 5))).title()] = None
    return pl.Series(list(found))


def skewed(random: np.random.Generator, values: int, rows: int) -> np.ndarray:
    """A tenth of the values get about a third of the rows."""
    return (random.random(rows) ** 2 * values).astype(int)


def product_ids(count: int) -> np.ndarray:
    return np.random.default_rng(71).choice(10**9, count, replace=False)


@lru_cache(1)
def parcels(rows: int) -> pl.DataFrame:
    """There are 48 depots and a customer for about six parcels. Some prices, and some products' details, are missing."""
    random, products = np.random.default_rng(72), product_ids(rows // 20)
    milliseconds = 1_767_225_600_000 + np.cumsum(1 + random.exponential(8000, rows).astype(int))
    customers = pl.Series([f"C-{number:09X}" for number in random.choice(16**9, rows // 6, replace=False)])
    roads = names(random, 3000) + pl.Series(random.choice([" Lane", " Road", " Close", " High Street"], 3000))
    houses = pl.Series(random.geometric(0.02, rows)).cast(pl.String)
    columns = {
        "parcel": 10**11 + random.permutation(rows) * 1009 + random.integers(0, 1009, rows),
        "scanned": pl.Series(milliseconds * 1000).cast(pl.Datetime("us")),
        "customer": customers.gather(skewed(random, len(customers), rows)),
        "depot": names(random, 48).gather(skewed(random, 48, rows)),
        "street": houses + " " + roads.gather(random.integers(0, len(roads), rows)),
        "product": products[skewed(random, len(products), rows)],
        "grams": (50 + random.weibull(0.9, rows) * 1500).astype(int),
        "km": random.negative_binomial(2, 0.03, rows),
        "price": pl.Series((3 + random.pareto(2.5, rows) * 9).round(2)).set(
            pl.Series(random.random(rows) < 0.03), None
        ),
        "fragile": random.random(rows) < 0.15,
    }
    return pl.DataFrame(columns)


def write_products(path: Path, rows: int) -> None:
    random = np.random.default_rng(73)
    ids = random.permutation(product_ids(rows // 20))[: rows // 21]
    brands = names(random, 400).gather(random.integers(0, 400, len(ids)))
    write(pl.DataFrame({"product": ids, "brand": brands, "stock": random.poisson(30, len(ids))}), path)


def write_parcels(path: Path, rows: int) -> None:
    write(parcels(rows), path)


def write_parcels_folder(folder: Path, rows: int) -> None:
    folder.mkdir()
    for number, part in enumerate(parcels(rows).iter_slices(rows // CSV_FILES)):
        write(part, folder / f"{number}.csv")


def write(frame: pl.DataFrame, path: Path) -> None:
    """Parquet is written by pyarrow, which is not the fastest peer, with Snappy and row groups of 250,000."""
    match path.suffix:
        case ".parquet":
            table = frame.to_arrow(compat_level=pl.CompatLevel.oldest())
            pq.write_table(table, path, row_group_size=250_000, store_schema=False)
        case ".csv":
            frame.write_csv(path, datetime_format="%F %T%.3f")
        case ".jsonl":
            frame.write_ndjson(path)
        case ".arrow":
            frame.write_ipc(path, compat_level=pl.CompatLevel.oldest())
        case ".xlsx":
            frame.write_excel(path)
