"""pandas' way of working, on a lazy dataset: set columns, apply functions, group, sort, and save to Iceberg.

It needs PyIceberg, for the objects that describe a table's layout.
"""

import argparse
from pathlib import Path

import pandas as pd
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.sorting import SortField, SortOrder
from pyiceberg.transforms import IdentityTransform

import forebay as fb

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default="out/dataframe")
out = parser.parse_args().out
out.mkdir(parents=True, exist_ok=True)

frame = pd.DataFrame(
    {
        "kennel": ["North", "South", "North", "East"] * 3,
        "breed": ["Beagle", "Pug ", "Collie", "Boxer", "Pug ", "Beagle"] * 2,
        "age": pd.array([1, 4, 2, 7, 3, None] * 2, "Int64"),
        "kilos": [9.5, 8.0, 21.0, 30.5, 7.5, 11.0, 10.0, 8.5, 19.5, 28.0, 7.0, 12.5],
    }
)
dogs = fb.from_pandas(frame)
print(dogs.head(2))

# A function of each row, or of each partition, gives a lazy column.
pounds = dogs.apply(lambda dog, factor: dog["kilos"] * factor, axis=1, args=(2.2,))
squares = dogs.map_partitions(lambda part: part.kilos * part.kilos)
print(pounds, squares, sep="\n")

# Assigning changes `dogs`, and still runs nothing.
dogs["pounds"] = pounds
dogs["breed"] = dogs["breed"].str.strip().str.lower()
dogs["visits"] = 0
print(dogs["breed"])

# A null key is a group like any other, unless it is dropped.
totals = dogs.groupby(["kennel", "age"]).sum("kilos")
totals_of_known_age = dogs.groupby(["kennel", "age"], dropna=True).sum("kilos")
print(totals)

oldest_first = dogs.sort(["age", "kilos"], descending=[True, False], na_position="first")
print(oldest_first)

weights = dogs.groupby("breed").mean("kilos").plot(kind="bar", rot=0, legend=False, ylabel="Mean weight (kg)")
weights.figure.savefig(out / "weights.png")

dogs.write_parquet(out / "dogs.parquet", compression="gzip", row_group_size=4, overwrite=True)
from_parquet = fb.read_parquet(out / "dogs.parquet")

# A folder is catalog enough. Source ids count the columns from 1: partition by kennel, and sort by kilos.
dogs.write_iceberg(
    "dogs",
    location=out / "warehouse",
    partition_spec=PartitionSpec(PartitionField(1, 1001, IdentityTransform(), "kennel_part")),
    sort_order=SortOrder(SortField(source_id=4, transform=IdentityTransform())),
    properties={"owner": "examples"},
    overwrite=True,
)
table = fb.read_iceberg("dogs", location=out / "warehouse")
# This opens only the files of one partition.
north = table[table["kennel"] == "North"]
print(north)
