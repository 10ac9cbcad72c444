"""Writes made-up counts from a city's road sensors, laid out as Italian open data is: python make_data.py FILE"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

STREETS = ["Via Emilia", "Viale dell'Università", "Via San Donato", "Strada Maggiore", "Via Saffi"]
WEEKDAYS = ["Lunedì", "Martedì", "Mercoledì", "Giovedì", "Venerdì", "Sabato", "Domenica"]


def write_traffic(file: Path, sensors: int = 40, days: int = 60) -> None:
    """A row for each sensor and day, with a column for each hour. Some cells are empty, and sensors change state."""
    random = np.random.default_rng(0)
    rows = sensors * days
    sensor = np.concatenate([random.permutation(sensors) for _ in range(days)])
    dates = pd.date_range("2023-03-01", periods=days).repeat(sensors)
    table = pd.DataFrame({"data": dates.strftime("%d/%m/%Y"), "codice spira": [f"0.127 {n}.88 4 1" for n in sensor]})
    for hour in range(24):
        cars = random.poisson((5 + sensor % 40) * (1.2 - np.cos(hour / 24 * 2 * np.pi)))
        table[f"{hour:02}:00-{hour + 1:02}:00"] = pd.Series(cars, dtype="Int64").mask(random.random(rows) < 0.01)
    table["Nome via"] = np.array(STREETS)[sensor % len(STREETS)]
    table["direzione"] = pd.Series(np.array(["N", "NO", "SE"])[sensor % 3]).mask(random.random(rows) < 0.2)
    table["stato"] = random.choice(["A", "S"], rows)
    table["longitudine"] = (11.3 + sensor / 997).round(6)
    table["latitudine"] = (44.5 - sensor / 1499).round(6)
    table["giorno settimana"] = np.array(WEEKDAYS)[dates.day_of_week]
    file.parent.mkdir(parents=True, exist_ok=True)
    table.to_csv(file, sep=";", index=False)


if __name__ == "__main__":
    write_traffic(Path(sys.argv[1] if len(sys.argv) > 1 else "out/traffic.csv"))
