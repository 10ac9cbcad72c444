"""Users' own functions, a pipeline, and starting up."""

from pathlib import Path
from typing import Any

import tomllib

from features.clock import setting_up
from features.feature import PARQUET, Feature
from features.jobs.tables import PARCELS, sql
from harness.machine import CORES
from peers.cluster import start_ray

TRAFFIC = Path("traffic")
STORE = "out/store"
SENSOR = "codice spira"


def with_address(batch: Any) -> Any:
    """It goes row by row, as such functions often do."""
    batch["house"] = batch["street"].map(lambda street: int(street.split()[0]))
    batch["weekday"] = batch["scanned"].map(lambda time: time.weekday())
    return batch[batch["weekday"] < 5]


def heaviest(group: Any) -> Any:
    return group.sort_values(["grams", "parcel"])[["depot", "parcel", "house"]].tail(3)


def with_functions(engine: Any) -> Any:
    """forebay and Ray Data run the very same lines."""
    parcels = engine.read_parquet(PARCELS).map_batches(with_address, batch_format="pandas")
    return parcels.groupby("depot").map_groups(heaviest, batch_format="pandas")


def functions_in_forebay(fb: Any) -> Any:
    with setting_up():
        import pandas  # noqa: F401
    return with_functions(fb)


def functions_in_ray(data: Any) -> Any:
    with setting_up():
        start_ray(CORES)
        # With few cores, this is quicker than starting the actors of its default.
        data.DataContext.get_current().shuffle_strategy = data.context.ShuffleStrategy.SORT_SHUFFLE_PULL_BASED
    return with_functions(data).to_pandas()


def functions_in_pandas(pd: Any) -> Any:
    groups = with_address(pd.read_parquet(PARCELS)).groupby("depot")
    return pd.concat((heaviest(group) for _, group in groups), ignore_index=True)


def traffic_in_forebay(fb: Any) -> None:
    steps = tomllib.loads((TRAFFIC / "pipeline.toml").read_text())["steps"]
    steps["readings"]["params"], steps["busiest"]["params"] = {"file": "traffic.csv"}, {"top": 3}
    steps["measures"]["python"] = str(TRAFFIC / steps["measures"]["python"])
    project = fb.Project("traffic")
    for name, keys in steps.items():
        project.add(name, **keys)
    project.run()


def traffic_in_pandas(pd: Any) -> None:
    """It writes each step's table where the store would."""
    readings = pd.read_csv("traffic.csv", sep=";", parse_dates=["data"], date_format="%d/%m/%Y")
    details = ["Nome via", "direzione", "stato", "longitudine", "latitudine"]
    sensors = readings.groupby(SENSOR, as_index=False)[details].first()
    hours = {name: int(name[:2]) for name in readings.columns if ":" in name}
    long = readings.rename(columns=hours).melt(["data", SENSOR], list(hours.values()), var_name="hour")
    long["time"] = long["data"] + long["hour"].to_numpy("int64").astype("timedelta64[h]")
    measures = long[["time", SENSOR, "value"]]
    cars = measures.merge(sensors[[SENSOR, "Nome via"]]).groupby("Nome via")["value"].sum()
    busiest = cars.nlargest(3).reset_index()
    for name, frame in {"readings": readings, "sensors": sensors, "measures": measures, "busiest": busiest}.items():
        (folder := Path(STORE, "datasets/traffic", name, "1")).mkdir(parents=True)
        frame.to_parquet(folder / "data.parquet")


FEATURES = [
    Feature(
        "functions",
        "pandas functions as stages",
        (10_000, 1_000_000),
        [PARCELS],
        None,
        functions_in_forebay,
        {"Ray Data": functions_in_ray},
        others={"pandas": functions_in_pandas},
        rust=False,
        output=PARQUET,
        keys=["parcel"],
    ),
    Feature(
        "pipeline",
        "The traffic pipeline",
        (1000, 150_000),
        ["traffic", "traffic.csv"],
        ["run", str(TRAFFIC / "pipeline.toml"), "--param", "file=traffic.csv"],
        traffic_in_forebay,
        {"pandas": traffic_in_pandas},
        output=STORE,
    ),
    Feature(
        "start-up",
        "Start and write one row",
        (1,),
        [],
        sql("SELECT 6 * 7"),
        lambda fb: fb.sql("SELECT 6 * 7"),
        {"Polars": lambda pl: pl.select(pl.lit(6) * 7).lazy(), "DuckDB": lambda db: db.sql("SELECT 6 * 7")},
        output=PARQUET,
        whole_process=True,
    ),
]
