"""What the writers make, as other tools read it, and the reverse."""

import datetime as dt
import decimal

import duckdb
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from support import assert_same

import forebay as fb
from forebay import col

ROWS = pd.DataFrame({"id": range(10), "name": list("abcdefghij"), "amount": [0.5, None] * 5})
KEYS = ["Texas", "a/b", "a=b", "50% off", "é ü", "..", " ", "NULL", None, "007", "__HIVE_DEFAULT_PARTITION__x"]


@pytest.mark.parametrize("codec", [None, "snappy", "gzip", "brotli", "zstd"])
def test_parquet_has_the_codec_and_the_row_groups_that_were_asked_for(tmp_path, codec):
    fb.from_pandas(ROWS).write_parquet(tmp_path / "t.parquet", compression=codec, row_group_size=4)
    footer = pq.read_metadata(tmp_path / "t.parquet")
    assert [footer.row_group(index).num_rows for index in range(footer.num_row_groups)] == [4, 4, 2]
    assert footer.row_group(0).column(1).compression == (codec or "uncompressed").upper()
    assert_same(pd.read_parquet(tmp_path / "t.parquet"), ROWS)
    assert_same(fb.read_parquet(tmp_path / "t.parquet"), ROWS)


def test_any_key_of_a_partition_comes_back_as_it_was_written(tmp_path):
    table = pa.table({"id": range(22), "key": KEYS * 2, "year": pa.array([1970, 1971] * 11, pa.int16())})
    fb.from_arrow(table).write_parquet(tmp_path / "out", partition_cols=["key", "year"])
    assert fb.read_parquet(tmp_path / "out").sort("id").to_arrow() == table
    assert ds.dataset(tmp_path / "out", partitioning="hive").to_table().sort_by("id").to_pylist() == table.to_pylist()
    theirs = duckdb.execute("FROM read_parquet(?) ORDER BY id", [f"{tmp_path}/out/**/*.parquet"]).fetchall()
    assert theirs == [tuple(row.values()) for row in table.to_pylist()]
    one = fb.read_parquet(tmp_path / "out/key=007").to_pandas()
    assert (sorted(one.id), set(one.key)) == ([9, 20], {"007"})


@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_the_partitions_of_other_tools_become_columns(tmp_path, format):
    days = [dt.date(2024, 1, 1 + row % 2) for row in range(22)]
    table = pa.table({"id": range(22), "key": KEYS * 2, "year": [1970, None] * 11, "day": days})
    ds.write_dataset(table, tmp_path, format=format, partitioning=["key", "year", "day"], partitioning_flavor="hive")
    ds.write_dataset(table, tmp_path / "_temporary/0", format=format)
    rows = getattr(fb, f"read_{format}")(tmp_path)
    assert rows.sort("id").to_arrow() == table
    assert [row["id"] for row in rows.filter((col("key") == "a/b") & (col("year") == 1970)).take_all()] == [12]


def test_each_partition_gets_a_named_file_and_a_rerun_leaves_none_of_the_last(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/day-mine.csv").write_text("mine")
    names = lambda: sorted(path.name for path in (tmp_path / "out").glob("[!.]*"))
    fb.from_pandas(ROWS).repartition(3).write_csv(tmp_path / "out/day-*.csv", name_function="xyz".__getitem__)
    assert names() == ["day-mine.csv", "day-x.csv", "day-y.csv", "day-z.csv"]
    assert_same(pd.concat(pd.read_csv(tmp_path / f"out/day-{name}.csv") for name in "xyz"), ROWS)

    two = fb.from_pandas(ROWS).repartition(2).filter(col("id") < 3)
    with pytest.raises(fb.Error, match="already exists"):
        two.write_csv(tmp_path / "out/day-*.csv")
    two.write_csv(tmp_path / "out/day-*.csv", overwrite=True)
    assert names() == ["day-000000.csv", "day-000001.csv", "day-mine.csv"]
    assert (tmp_path / "out/day-000001.csv").read_text() == "id,name,amount\n"


def test_a_workbook_has_typed_cells_and_no_formula_or_link(tmp_path):
    cells = {
        "=name": ["=1+1", "https://host/", "@SUM(A1)", "a\x01b_x0041_"],
        "whole": [1, -7, 1234567890123456789, None],
        "float": pa.array([0.1, float("nan"), float("inf"), 1e30], pa.float32()),
        "money": [decimal.Decimal("12.50"), None, None, None],
        "truth": [True, False, None, None],
        "day": [dt.date(2024, 1, 31), dt.date(1899, 1, 1), None, None],
        "time": [dt.datetime(2024, 1, 31, 16, 5, 9), None, None, None],
        "list": [[1, 2], None, None, None],
    }
    fb.from_arrow(pa.table(cells)).write_excel(tmp_path / "t.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert not any(cell.data_type == "f" or cell.hyperlink for row in sheet for cell in row)
    found = {name: list(values) for name, *values in sheet.iter_cols(values_only=True)}
    assert found.pop("=name")[:3] == cells["=name"][:3]
    assert found == {
        "whole": [1, -7, "1234567890123456789", None],
        "float": [0.1, "NaN", "inf", 1e30],
        "money": [12.5, None, None, None],
        "truth": [True, False, None, None],
        "day": [dt.datetime(2024, 1, 31), "1899-01-01", None, None],
        "time": cells["time"],
        "list": ["[1,2]", None, None, None],
    }
    back = fb.read_excel(tmp_path / "t.xlsx").to_arrow()
    assert all(back[name].to_pylist() == cells[name] for name in ("=name", "whole", "truth", "day", "time"))


def test_text_that_a_cell_cannot_hold_is_an_error_and_leaves_no_workbook(tmp_path):
    with pytest.raises(fb.Error, match='row 2 of "item" has more than the 32,767 characters'):
        fb.from_items(["a", "x" * 40_000]).write_excel(tmp_path / "t.xlsx")
    assert not list(tmp_path.iterdir())


def test_a_sheet_is_read_below_its_title_with_its_types(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["first"])
    book.active.append(["sheet"])
    sheet = book.create_sheet("Sales")
    sheet["B1"] = "Sales in 2024"
    rows = [
        ["zip", "amount", "at", "note"],
        ["02134", 12, dt.datetime(2024, 1, 31), 'say "hi",\nthen go'],
        ["90210", 1234.5, dt.datetime(2024, 2, 1, 16, 5), None],
    ]
    for line, row in enumerate(rows, 3):
        for place, value in enumerate(row, 2):
            sheet.cell(line, place, value)
    book.save(tmp_path / "t.xlsx")
    found = fb.read_excel(tmp_path / "t.xlsx", "Sales").to_arrow().to_pylist()
    assert found == [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    assert fb.read_excel(tmp_path / "t.xlsx").take_all() == [{"first": "sheet"}]
    with pytest.raises(fb.Error, match='no sheet "sales"; found Sheet, Sales'):
        fb.read_excel(tmp_path / "t.xlsx", "sales").count()


def test_batches_with_dictionaries_of_their_own_go_into_one_arrow_file(tmp_path):
    words = [pa.array([word]).dictionary_encode() for word in "ab"]
    lists = [pa.ListArray.from_arrays([0, 1], word) for word in words]
    table = pa.table({"word": pa.chunked_array(words), "list": pa.chunked_array(lists)})
    fb.from_arrow(table).write_arrow(tmp_path / "t.arrow")
    assert pa.ipc.open_file(tmp_path / "t.arrow").read_all().to_pylist() == table.to_pylist()


@pytest.mark.parametrize("kind", ["csv", "json", "arrow"])
def test_a_folder_holds_parts_of_any_format(tmp_path, kind):
    getattr(fb.from_pandas(ROWS), f"write_{kind}")(tmp_path / "out", partition_cols="name")
    assert len(list((tmp_path / "out").glob("name=*/part-*"))) == 10
    assert_same(getattr(fb, f"read_{kind}")(tmp_path / "out").select_columns(list(ROWS)), ROWS)
