"""Table operations and SQL. The peers are not asked to keep the rows' order or to sort their groups, as forebay does."""

from collections.abc import Callable, Sequence
from typing import Any

from features.clock import setting_up
from features.feature import PARQUET, Feature, Job
from harness.machine import CORES
from peers.cluster import start_ray

ROWS = (10_000, 2_000_000)
PARCELS, PRODUCTS = "parcels.parquet", "products.parquet"
MEASURES = ["grams", "km", "price"]
MEMORY_LIMIT = "250MB"


def sql(query: str, output: str = PARQUET) -> list[str]:
    return ["sql", query, "-o", output]


def operation(
    name: str,
    title: str,
    query: str,
    python: Callable[[Any, Any], Any],
    polars: Callable[[Any, Any], Any],
    keys: Sequence[str] = (),
    in_cli: bool = True,
) -> Feature:
    """The functions get their library and the parcels. DuckDB and the command line run the query."""
    peers: dict[str, Job] = {
        "Polars": lambda pl: polars(pl, pl.scan_parquet(PARCELS)),
        "DuckDB": lambda db: db.sql(query),
    }
    cli = sql(query) if in_cli else None
    return Feature(
        name, title, ROWS, [PARCELS, PRODUCTS], cli, lambda fb: python(fb, fb.read_parquet(PARCELS)), peers, keys=keys
    )


def filter_in_forebay(fb: Any, parcels: Any) -> Any:
    col = fb.col
    kept = parcels.filter((col("km") > 40) & ~col("fragile") & col("street").str.contains("Lane"))
    kept = kept.with_column("due", col("price") * 1.2 + col("km") / 50).with_column("hour", col("scanned").dt.hour())
    return kept.with_column("depot", col("depot").str.upper()).select_columns(["parcel", "due", "hour", "depot"])


def filter_in_polars(pl: Any, parcels: Any) -> Any:
    col = pl.col
    kept = parcels.filter(col("km") > 40, ~col("fragile"), col("street").str.contains("Lane", literal=True))
    due = col("price") * 1.2 + col("km") / 50
    return kept.select("parcel", due, col("scanned").dt.hour(), col("depot").str.to_uppercase())


def describe_in_polars(pl: Any) -> Any:
    summary = pl.scan_parquet(PARCELS).select(MEASURES).describe(interpolation="linear")
    return summary.lazy().filter(pl.col("statistic") != "null_count")


def sort_in_little_memory(fb: Any) -> Any:
    fb.init(memory_limit=MEMORY_LIMIT)
    return fb.read_parquet(PARCELS).sort("parcel")


def sort_in_duckdb(db: Any) -> Any:
    db.sql(f"SET memory_limit = '{MEMORY_LIMIT}'; SET temp_directory = 'out/spill'")
    return db.sql(f"FROM '{PARCELS}' ORDER BY parcel")


MONTHLY = """SELECT depot, month(scanned) AS month, count(*), avg(price) FROM 'parcels/*.csv'
    WHERE NOT fragile GROUP BY ALL"""


def with_times(pl: Any, rows: Any) -> Any:
    """Polars is twice as fast when it is told the format."""
    return rows.with_columns(pl.col("scanned").str.to_datetime("%Y-%m-%d %H:%M:%S%.f", cache=False))


def monthly_in_polars(pl: Any) -> Any:
    sturdy = with_times(pl, pl.scan_csv("parcels/*.csv").filter(~pl.col("fragile")))
    return sturdy.group_by("depot", month=pl.col("scanned").dt.month()).agg(pl.len(), pl.mean("price"))


def monthly_in_datafusion(datafusion: Any) -> Any:
    session = datafusion.SessionContext()
    session.register_csv("parcels", "parcels")
    query = (
        "SELECT depot, date_part('month', scanned), count(*), avg(price) FROM parcels WHERE NOT fragile GROUP BY 1, 2"
    )
    return session.sql(query).to_arrow_table()


def by_month(frame: Any) -> Any:
    """For a frame of pandas or Dask."""
    return frame.assign(month=frame["scanned"].dt.month)[~frame["fragile"]][["depot", "month", "price"]]


def monthly_in_dask(dd: Any) -> Any:
    rows = by_month(dd.read_csv("parcels/*.csv", parse_dates=["scanned"]))
    return rows.groupby(["depot", "month"])["price"].agg(["size", "mean"]).compute().reset_index()


def monthly_in_ray(data: Any) -> Any:
    with setting_up():
        from ray.data.aggregate import Count, Mean

        start_ray(CORES)
    rows = data.read_csv("parcels").map_batches(by_month, batch_format="pandas")
    return rows.groupby(["depot", "month"]).aggregate(Count(), Mean("price")).to_pandas()


FEATURES = [
    Feature(
        "sql-csv",
        "Group CSV files in SQL",
        ROWS,
        ["parcels"],
        sql(MONTHLY),
        lambda fb: fb.sql(MONTHLY),
        {"Polars": monthly_in_polars, "DuckDB": lambda db: db.sql(MONTHLY), "DataFusion": monthly_in_datafusion},
        others={"Dask": monthly_in_dask, "Ray Data": monthly_in_ray},
        output=PARQUET,
        keys=["depot", "month"],
    ),
    operation(
        "filter",
        "Filter and compute columns",
        f"""SELECT parcel, price * 1.2 + km / 50 AS due, hour(scanned), upper(depot) FROM '{PARCELS}'
            WHERE km > 40 AND NOT fragile AND contains(street, 'Lane')""",
        filter_in_forebay,
        filter_in_polars,
    ),
    operation(
        "group-few",
        "Group, few keys",
        f"SELECT depot, count(*), avg(price), max(grams) FROM '{PARCELS}' GROUP BY 1",
        lambda fb, parcels: parcels.groupby("depot").aggregate(
            fb.aggregate.Count(), fb.aggregate.Mean("price"), fb.aggregate.Max("grams")
        ),
        lambda pl, parcels: parcels.group_by("depot").agg(pl.len(), pl.mean("price"), pl.max("grams")),
        keys=["depot"],
    ),
    operation(
        "group-many",
        "Group, many keys",
        f"SELECT customer, count(*), sum(km), avg(price) FROM '{PARCELS}' GROUP BY 1",
        lambda fb, parcels: parcels.groupby("customer").aggregate(
            fb.aggregate.Count(), fb.aggregate.Sum("km"), fb.aggregate.Mean("price")
        ),
        lambda pl, parcels: parcels.group_by("customer").agg(pl.len(), pl.sum("km"), pl.mean("price")),
        keys=["customer"],
    ),
    operation(
        "group-ends",
        "Group, first and last",
        f"SELECT customer, arg_min(depot, scanned), arg_max(grams, scanned) FROM '{PARCELS}' GROUP BY 1",
        lambda fb, parcels: parcels.groupby("customer").aggregate(
            fb.aggregate.First("depot"), fb.aggregate.Last("grams")
        ),
        lambda pl, parcels: parcels.group_by("customer").agg(pl.first("depot"), pl.last("grams")),
        keys=["customer"],
    ),
    operation(
        "join",
        "Join",
        f"SELECT a.*, brand, stock FROM '{PARCELS}' a LEFT JOIN '{PRODUCTS}' b ON a.product = b.product",
        lambda fb, parcels: parcels.join(fb.read_parquet(PRODUCTS), "left_outer", on="product"),
        lambda pl, parcels: parcels.join(pl.scan_parquet(PRODUCTS), on="product", how="left"),
        keys=["scanned"],
    ),
    operation(
        "sort-number",
        "Sort by a number",
        f"FROM '{PARCELS}' ORDER BY parcel",
        lambda _, parcels: parcels.sort("parcel"),
        lambda _, parcels: parcels.sort("parcel"),
    ),
    operation(
        "sort-text",
        "Sort by text",
        f"FROM '{PARCELS}' ORDER BY street, parcel",
        lambda _, parcels: parcels.sort(["street", "parcel"]),
        lambda _, parcels: parcels.sort("street", "parcel"),
    ),
    Feature(
        "sort-limited",
        f"Sort within {MEMORY_LIMIT}",
        (ROWS[0], 2 * ROWS[1]),
        [PARCELS],
        [*sql(f"FROM '{PARCELS}' ORDER BY parcel"), "--memory-limit", MEMORY_LIMIT, "--stats", "out/timing.json"],
        sort_in_little_memory,
        {"DuckDB": sort_in_duckdb},
        output=PARQUET,
        notes_memory=True,
    ),
    operation(
        "distinct",
        "Distinct",
        f"FROM '{PARCELS}' QUALIFY row_number() OVER (PARTITION BY customer, depot ORDER BY scanned) = 1",
        lambda _, parcels: parcels.drop_duplicates(["customer", "depot"]),
        lambda _, parcels: parcels.unique(["customer", "depot"], keep="first"),
        keys=["scanned"],
    ),
    operation(
        "melt",
        "Melt",
        f"UNPIVOT (SELECT parcel, grams, km FROM '{PARCELS}') ON grams, km",
        lambda _, parcels: parcels.melt("parcel", ["grams", "km"]),
        lambda _, parcels: parcels.unpivot(["grams", "km"], index="parcel"),
        keys=["parcel", "variable"],
        in_cli=False,
    ),
    operation(
        "resample",
        "Resample",
        f"SELECT date_trunc('hour', scanned), count(*), avg(price) FROM '{PARCELS}' GROUP BY 1",
        lambda fb, parcels: parcels.resample("1h", on="scanned").aggregate(
            fb.aggregate.Count(), fb.aggregate.Mean("price")
        ),
        lambda pl, parcels: parcels.group_by(pl.col("scanned").dt.truncate("1h")).agg(pl.len(), pl.mean("price")),
        keys=["scanned"],
    ),
    operation(
        "rolling",
        "Rolling mean",
        f"""SELECT scanned, avg(grams) OVER (ORDER BY scanned
            RANGE BETWEEN INTERVAL '599999 milliseconds' PRECEDING AND CURRENT ROW) FROM '{PARCELS}'""",
        lambda _, parcels: parcels.select_columns(["scanned", "grams"]).rolling("10min", on="scanned").mean("grams"),
        lambda pl, parcels: parcels.select("scanned", pl.col("grams").rolling_mean_by("scanned", "10m")),
        keys=["scanned"],
    ),
    Feature(
        "describe",
        "Describe",
        ROWS,
        [PARCELS],
        None,
        lambda fb: fb.read_parquet(PARCELS).select_columns(MEASURES).describe(),
        {
            "Polars": describe_in_polars,
            "pandas": lambda pd: pd.read_parquet(PARCELS, columns=MEASURES).describe().reset_index(),
        },
    ),
]
