"""Record what Python's format() gives, for the prompt tests: make_formats.py [RANDOM_SPECS] > formats.jsonl.

Each line holds a column's type and cells, or a spec and its result for each of those cells (null if Python refuses).
"""

import json
import random
import sys
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

COMMON = ["", ".2f", ",.2f", ".0f", "08.3f", "+,", "010,", ".1%", ".3", ".3g", "#g", ".2e", "z.1f", "d", "#010_x", "^9"]
CLOCK = ["", "%B %-d, %Y", "%a %A %b %d %e %j %m %y %U %w", "%H:%M:%S.%f %-I %p", "%c|%x|%X", "%z %Z 100%% %%f"]
FLOATS = [0.0, -0.04, 2.5, 2.675, 40.118346, -1234567.891, 999.9996, 1e16, 1.5e-5, float("inf"), float("nan")]
MOMENTS = [datetime(2016, 10, 4, 4, 33, 42), datetime(1969, 7, 31, 23, 0, 0, 250000)]


def random_specs(count: int) -> list[str]:
    choose = random.Random(1).choice
    parts = [
        ["", "", "", "<", ">", "^", "=", "*>", "0=", "é^"],
        ["", "", "", "", "+", "-", " "],
        [""] * 9 + ["z"],
        [""] * 5 + ["#"],
        ["", "", "0"],
        ["", "7", "12"],
        ["", "", "", ",", "_"],
        ["", "", "", ".0", ".1", ".4", ".17"],
        ["", "", "", *"bdeEfFgGnosxX%"],
    ]
    return ["".join(map(choose, parts)) for _ in range(count)]


def record(kind: str, values: Sequence[object], specs: Sequence[str]) -> None:
    print(json.dumps({"type": kind, "cells": [str(value) for value in values]}, ensure_ascii=False))
    for spec in specs:
        try:
            results = [format(value, spec) for value in values]
        except ValueError:
            results = None
        print(json.dumps({"spec": spec, "results": results}, ensure_ascii=False))


def main() -> None:
    specs = COMMON + random_specs(int(sys.argv[1]) if len(sys.argv) > 1 else 60)
    record("Float64", FLOATS, specs)
    record("Int64", [0, 7, -1234, 445000000, 2**63 - 1], specs)
    record("Utf8", ["Ohio", "naïve café au lait"], specs)
    record("Boolean", [True, False], ["", "d", ">5", ".1f"])
    decimals = [Decimal(text) for text in ["2.675", "2.665", "-0.004", "12345678901234567890.500"]]
    record("Decimal128(30, 3)", decimals, ["", "f", ".2f", ",.0f", "+012.5f", ">9", "z.1f", "d"])
    record("Date32", [date(2024, 2, 9)], CLOCK)
    record("Time64(µs)", [time(4, 5), time(16, 5, 9, 120)], CLOCK)
    record("Timestamp(µs)", MOMENTS, CLOCK)
    for name, zone in [("+05:30", timezone(timedelta(minutes=330))), ("Europe/Oslo", ZoneInfo("Europe/Oslo"))]:
        record(f'Timestamp(ns, "{name}")', [moment.replace(tzinfo=zone) for moment in MOMENTS], CLOCK)


if __name__ == "__main__":
    main()
