"""Card payments: columns from functions and from expressions, groups, a plot, and descriptions by a language model."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sample_data import write_transactions

import forebay as fb
from forebay import col

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", type=int, default=1_200_000, help="how many payments to make up")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--out", type=Path, default="out/transactions")
arguments = parser.parse_args()
out = arguments.out
write_transactions(out / "input", arguments.rows)

fb.init()
resources = fb.cluster_resources()
print(f"{resources['CPU']:.0f} cores, {resources.get('GPU', 0):.0f} GPUs, {resources['memory'] / 1e9:.1f} GB")

# Steps are lazy. materialize() runs them and keeps the rows, so that what follows does not parse the files again.
payments = fb.read_csv(out / "input").limit(1e6).repartition(int(resources["CPU"])).materialize()
print(f"{payments.count():,} rows of {payments.columns()}")
print(f"{payments.size_bytes() / 1e6:.0f} MB in {payments.num_blocks()} blocks")
print(payments.drop_columns(["unix_timestamp"]).take_batch(5, batch_format="pandas"))


# Any pandas code can be a step.
def add_date_parts(batch: pd.DataFrame) -> pd.DataFrame:
    when = batch["human_readable_ts"].dt
    batch["year"], batch["month"], batch["day"] = when.year, when.month, when.day
    batch["is_leap"] = (batch["month"] == 2) & (batch["day"] == 29)
    return batch


def without_leap_days(batch: pd.DataFrame) -> pd.DataFrame:
    return batch[~batch["is_leap"]]


def in_1970(batch: pd.DataFrame, category: str) -> pd.DataFrame:
    return batch[(batch["transaction_category"] == category) & (batch["year"] == 1970)]


dated = payments.add_column("dollars", lambda batch: batch["transaction_amount"].map(int))
dated = dated.map_batches(add_date_parts, batch_format="pandas")
kept = dated.map_batches(without_leap_days, batch_format="pandas").materialize()
on_leap_days = dated.count() - kept.count()
print(f"{on_leap_days} payments fell on a 29 February")
fuel = pd.DataFrame(kept.map_batches(in_1970, batch_format="pandas", fn_args=["Gas Station"]).take_all())
print(fuel.head())

# Expressions give the same rows without calling Python.
when = col("human_readable_ts").dt
kept_by_expressions = (
    payments.with_column("dollars", col("transaction_amount").cast(int))
    .with_column("year", when.year())
    .with_column("month", when.month())
    .with_column("day", when.day())
    .with_column("is_leap", (col("month") == 2) & (col("day") == 29))
    .filter(~col("is_leap"))
)
print(kept_by_expressions.head())

counts = pd.DataFrame(kept.groupby(key=["state", "year"]).count().take_all())
figure, axes = plt.subplots()
for state in ["Texas", "Wisconsin", "Georgia"]:
    axes.plot("year", "count()", data=counts[counts["state"] == state], label=state)
axes.set(title="Payments each year", xlabel="Year", ylabel="Payments")
axes.legend()
figure.savefig(out / "payments.png")


def earliest(group: pd.DataFrame) -> pd.DataFrame:
    group.sort_values(by="unix_timestamp", inplace=True)
    return group.iloc[:1, :]


firsts = kept.groupby(key=["year", "transaction_category"]).map_groups(earliest, batch_format="pandas").to_pandas()
print(firsts.head())

# One question with expressions, and one with SQL.
texas = (col("state") == "Texas") & (col("transaction_category") == "Restaurant") & (col("year") == 1970)
texas_restaurants = kept.filter(texas).sum("transaction_amount")
ohio = "state = 'Ohio' AND transaction_category = 'Gas Station' AND year = 1971"
(ohio_fuel,) = fb.sql(f"SELECT stddev(transaction_amount) AS std FROM kept WHERE {ohio}", kept=kept).take_all()
print(f"Texas restaurants took {texas_restaurants} in 1970; Ohio's fuel varied by {ohio_fuel['std']} in 1971")

# The limit applies before the model, so only five rows reach it.
prompts = Path(__file__).parent / "transactions"
described = kept.generate(
    prompt_file=prompts / "describe.prompt",
    examples=prompts / "describe-examples.csv",
    model=arguments.model,
    max_tokens=48,
).limit(5)
described.write_csv(out / "described.csv", overwrite=True)
print(*fb.read_csv(out / "described.csv")["response"], sep="\n")

fb.shutdown()
