"""Two months of readings, a file a day: partitions, filters, statistics, resampling, rolling windows and plots."""

import argparse
from pathlib import Path

import pandas as pd
from sample_data import write_readings

import forebay as fb
from forebay import col

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--every", default="10s", help="the time between the made-up readings")
parser.add_argument("--out", type=Path, default="out/timeseries")
arguments = parser.parse_args()
out = arguments.out
write_readings(out / "input", arguments.every)

fb.init(memory_limit="750MB")

# The files' own header has no name for the first column, so skip it and give names. Inputs are a glob or a list.
names = ["date", "A", "B", "C", "D", "E", "Type"]
january = fb.read_csv(out / "input/2021-01-*.csv", names=names, skiprows=1, parse_dates=["date"])
february = fb.read_csv(sorted(out.glob("input/2021-02-*.csv")), names=names, skiprows=1, parse_dates=["date"])
print(january.schema(), january.head(), january.tail(), sep="\n")

# There is no index. A dataset remembers the column that it is sorted by, and time operations default to it.
by_date = january.sort("date")

# Each file starts as a partition, and the rows can be cut again in any of these ways.
second_day = january.partitions[1]
fifty = january.repartition(50)
weekly = by_date.repartition(divisions=pd.to_datetime([f"2021-01-{day:02}" for day in (1, 8, 15, 22, 29, 31)]))
hourly = by_date.repartition(freq="1h")
blocks = [dataset.num_blocks() for dataset in (january, fifty, weekly, hourly)]
print(f"{blocks} partitions", second_day.head(), sep="\n")

fifty.write_csv(out / "numbered/*.csv", overwrite=True)
weekly.write_csv(out / "named/*.csv", name_function=lambda number: f"week-{number + 1}", overwrite=True)
reloaded = fb.read_csv(out / "numbered/*.csv")

daily_b = january.map_partitions(lambda day: day["B"].mean()).to_pandas()
print(daily_b.head())

# Rows and columns.
new_year = january[january["date"] < "2021-01-02"]
new_year_a_b = by_date.filter(col("date").during("2021-01-01"))[["date", "A", "B"]]
high = january[january["A"] > 0.99]
class_1 = january[january["Type"] == "Class1"]
class_3_or_4 = january[january["Type"].is_in(["Class3", "Class4"])]
print(f"{new_year.count()} readings on 1 January; {high.count()} with A above 0.99")

changed = january[names]
changed["F"] = changed["B"] + changed["C"]
changed["A"] = changed["A"] * 10
print(changed.head())

# Statistics.
smallest, largest, means, spreads = january.min(), january.max(), january.mean(), january.std()
smallest_a, mean_a = january["A"].min(), january["A"].mean()
correlations = february.corr()
print(means, correlations, sep="\n")

# Time.
each_hour = by_date.resample("1h").mean()
each_90_minutes = january.resample("1h30min", on="date").mean()
last_three = by_date.rolling(3).mean()
last_three_minutes = by_date.resample("1min").mean().rolling(3).mean()
print(each_90_minutes.head(), last_three.head(), sep="\n")

# Groups.
by_type = january.groupby("Type")
type_means = by_type.mean()
type_means_a = by_type["A"].mean()
type_means_a_c = by_type[["A", "C"]].mean()
type_counts = by_type.count().rename_columns({"count()": "Count"})
print(type_means_a_c, type_counts, sep="\n")

# plot() puts the sorted column, or the key, along the x axis.
lines = by_date.resample("1D").mean().plot(title="Daily means")
lines.figure.savefig(out / "daily.png")
bars = by_type[list("ABCDE")].min().plot(kind="bar", rot=0, title="The smallest reading of each type")
bars.figure.savefig(out / "smallest.png")

fb.shutdown()
