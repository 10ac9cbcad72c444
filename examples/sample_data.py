"""Seeded, made-up tables for the examples."""

from pathlib import Path

import numpy as np
import pandas as pd

STATES = ["Alabama", "California", "Georgia", "Maryland", "New York", "Ohio", "Oregon", "Texas", "Utah", "Wisconsin"]
CATEGORIES = ["Bar", "Electronics", "Gas Station", "Restaurant", "Supermarket", "Utilities"]


def write_transactions(folder: Path, rows: int, files: int = 4) -> None:
    """Card payments from 1970 to 2024."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for part, ids in enumerate(np.array_split(np.arange(rows), files)):
        seconds = random.integers(0, int(pd.Timestamp("2025").timestamp()), len(ids))
        payments = {
            "human_readable_ts": pd.to_datetime(seconds, unit="s"),
            "id": 445_000_000 + ids,
            "state": random.choice(STATES, len(ids)),
            "transaction_amount": random.gamma(6, 11, len(ids)).round(2),
            "transaction_category": random.choice(CATEGORIES, len(ids)),
            "unix_timestamp": seconds,
        }
        pd.DataFrame(payments).to_csv(folder / f"part-{part}.csv", index=False)


def write_readings(folder: Path, every: str) -> None:
    """Five measurements and a type, in a file for each day of January and February 2021."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for day in pd.date_range("2021-01-01", "2021-02-28"):
        times = pd.date_range(day, day + pd.Timedelta(days=1), freq=every, inclusive="left")
        readings = pd.DataFrame(random.random((len(times), 5)).round(6), index=times, columns=list("ABCDE"))
        readings["Type"] = random.choice([f"Class{number}" for number in range(1, 6)], len(times))
        readings.to_csv(folder / f"{day:%Y-%m-%d}.csv")
