"""Iceberg tables in a local folder, written and read by forebay and by PyIceberg in turn."""

import csv
import io
import json
import random
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import EqualTo
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table.sorting import SortDirection, SortField, SortOrder
from pyiceberg.transforms import BucketTransform, DayTransform, IdentityTransform, MonthTransform
from pyiceberg.typedef import Record
from pyiceberg.types import DecimalType, LongType, StringType
from support import CHECKPOINTS, PHOTOS

import forebay as fb

TABLE = "iceberg:lake/db.t"


class Lake:
    """The folder `lake`, from both sides."""

    def __init__(self, forebay, folder):
        self.forebay, self.folder = forebay, folder

    def catalog(self, name="default"):
        (self.folder / "lake").mkdir(exist_ok=True)
        return SqlCatalog(name, uri=f"sqlite:///{self.folder}/lake/catalog.db", warehouse=f"file://{self.folder}/lake")

    def table(self):
        return self.catalog().load_table("db.t")

    def create(self, schema, name="default", **arguments):
        catalog = self.catalog(name)
        catalog.create_namespace("db")
        return catalog.create_table("db.t", schema, **arguments)

    def write(self, rows, options="", *flags, code=0):
        source = self.folder / f"{uuid.uuid4()}.parquet"
        pq.write_table(pa.table(rows), source)
        return self.forebay("sql", f"SELECT * FROM '{source}'", "-o", f"{TABLE}?{options}", *flags, code=code).stderr

    def read(self, rest="", columns="*", table=TABLE):
        self.forebay("sql", f"SELECT {columns} FROM '{table}' {rest}", "-o", "read.parquet", "--overwrite")
        return pq.read_table(self.folder / "read.parquet")

    def files(self, pattern="*.parquet"):
        return sorted((self.folder / "lake").rglob(pattern))


@pytest.fixture
def lake(forebay, tmp_path):
    return Lake(forebay, tmp_path)


def by_id(rows):
    return sorted(rows.to_pylist(), key=lambda row: row["id"])


def sales(count=300, seed=1):
    """Times on both sides of 1970, and nulls in every column but the first."""
    rng = random.Random(seed)

    def column(make):
        return [make() if rng.random() > 0.1 else None for _ in range(count)]

    return pa.table(
        {
            "id": range(count),
            "state": column(lambda: rng.choice(["Ohio", "Oregon", "Texas", "Utah", ""])),
            "ts": column(lambda: datetime(1969, 10, 1) + timedelta(hours=12 * rng.randrange(360))),
            "day": column(lambda: date(1969, 12, 28) + timedelta(days=rng.randrange(8))),
            "units": column(lambda: rng.randrange(-25, 25)),
            "price": pa.array(column(lambda: Decimal(rng.randrange(-300, 300)) / 100), pa.decimal128(9, 2)),
            "ratio": column(lambda: rng.choice([float("nan"), -1.5, 0.0, 2.5])),
            "paid": column(lambda: rng.random() < 0.5),
        }
    )


EVERY_TYPE = pa.table(
    {
        "id": pa.array([1, 2, 3], pa.int32()),
        "flag": [True, None, False],
        "long": [2**62, None, -(2**63)],
        "float": pa.array([1.5, None, float("inf")], pa.float32()),
        "money": pa.array([Decimal("-1.25"), None, Decimal("1E+20")], pa.decimal128(30, 2)),
        "day": [date(1969, 12, 31), None, date(2024, 2, 29)],
        "time": [time(1, 2, 3, 4), None, time(0)],
        "naive": [datetime(1900, 1, 1, 0, 0, 0, 1), None, datetime(2024, 1, 1)],
        "aware": [datetime(2024, 1, 1, 12, tzinfo=UTC), None, datetime(1969, 1, 1, tzinfo=UTC)],
        "Text: (a.b)": ["é🙂", None, ""],
        "bytes": [b"\x00\xff", None, b""],
        "top_k": [[{"label": "cat", "score": 0.5}], [], []],  # PyIceberg takes a null list of structs for an empty one
        "vector": [[0.5, None], None, []],
        "place": [{"x": 1, "tags": ["a", None]}, None, {"x": None, "tags": None}],
        "counts": pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int64())),
    }
)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_pyiceberg_reads_every_type_that_forebay_writes(lake, version):
    lake.write(EVERY_TYPE, f"property.format-version={version}")
    lake.write(EVERY_TYPE, "append")
    assert lake.table().format_version == version
    assert lake.table().scan().to_arrow().to_pylist() == EVERY_TYPE.to_pylist() * 2
    assert lake.read().to_pylist() == EVERY_TYPE.to_pylist() * 2


@pytest.mark.parametrize("version", ["1", "2"])
def test_forebay_reads_and_appends_to_what_pyiceberg_writes(lake, version):
    table = lake.create(EVERY_TYPE.schema, name="their own name", properties={"format-version": version})
    assert lake.read().num_rows == 0
    table.append(EVERY_TYPE)
    assert lake.read().to_pylist() == EVERY_TYPE.to_pylist()
    lake.write(EVERY_TYPE, "append")
    assert table.refresh().scan().to_arrow().to_pylist() == EVERY_TYPE.to_pylist() * 2


def test_types_that_iceberg_lacks_become_the_nearest_that_holds_them(lake):
    moment = datetime(2024, 5, 6, 7, 8, 9)
    rows = pa.table(
        {unit: pa.array([moment], pa.timestamp(unit)) for unit in ["s", "ms", "ns"]}
        | {
            "zoned": pa.array([moment.replace(tzinfo=UTC)], pa.timestamp("ms", "Asia/Tokyo")),
            "small": pa.array([200], pa.uint8()),
            "unsigned": pa.array([2**63 - 1], pa.uint64()),
            "category": pa.array(["a"]).dictionary_encode(),
            "large": pa.array(["a"], pa.large_string()),
            "vector": pa.array([[0.5, 1.0]], pa.list_(pa.float32(), 2)),
            "nothing": pa.nulls(1),
        }
    )
    lake.write(rows)
    assert lake.table().scan().to_arrow().to_pylist() == rows.to_pylist()


@pytest.mark.parametrize("values", [pa.array([2**63], pa.uint64()), pa.array([1], pa.timestamp("ns"))])
def test_a_value_that_would_change_is_refused(lake, values):
    assert '"x" does not fit' in lake.write({"x": values}, code=1)
    assert lake.catalog().list_namespaces() == []


def test_a_filtered_read_opens_only_the_matching_partitions_files(lake):
    rows = sales()
    table = lake.create(rows.schema)
    with table.update_spec() as spec:
        spec.add_field("state", IdentityTransform(), "state")
        spec.add_field("ts", MonthTransform(), "month")
    table.append(rows)
    others = [file for file in lake.files() if not {"state=Texas", "month=1970-02"} <= set(file.parts)]
    assert len(others) == len(lake.files()) - 1 > 20
    for file in others:
        file.unlink()

    condition = "WHERE state = 'Texas' AND ts >= '1970-02-01' AND ts < '1970-03-01'"
    expected = duckdb.sql(f"SELECT id FROM rows {condition} ORDER BY id").fetchall()
    assert [(row["id"],) for row in by_id(lake.read(condition))] == expected != []
    assert "No such file" in lake.forebay("sql", f"SELECT * FROM '{TABLE}'", code=1).stderr


CONDITIONS = [
    "state = 'Ohio' OR state IS NULL",
    "state <> 'Texas' AND state > 'Oh'",
    "state IN ('', 'Utah', 'Oregon', 'Iowa')",
    "state NOT IN ('Utah', 'Ohio')",
    "ts <= '1969-12-31 12:00:00'",
    "ts > '1969-11-30 12:00:00' AND NOT paid",
    "year(ts) = 1970 AND paid",
    "day = '1969-12-31' OR units < -10",
    "units BETWEEN -11 AND 9 AND day IS NOT NULL",
    "units > 4.5 OR (price <= -1.01 AND ratio > 2)",
    "price > 1.005",
    "price < CAST(-0.5 AS DECIMAL(9, 2)) OR wide >= CAST(2.5 AS DECIMAL(24, 2))",
    "wide < CAST(-1 AS DECIMAL(24, 2))",
    "ratio > 3",
]


@pytest.mark.parametrize(
    "fields",
    ["state,month(ts)", "day(ts)", "truncate(10,units),truncate(2,state)", "bucket(3,state),day,paid", "ratio"],
)
def test_skipping_files_never_changes_a_filters_rows(lake, fields):
    rows = sales()
    rows = rows.append_column("wide", rows["price"].cast(pa.decimal128(24, 2)))
    lake.write(rows[:200], f"partition-by={fields}")
    # PyIceberg cannot partition by NaN.
    if fields == "ratio":
        lake.write(rows[200:], "append")
    else:
        lake.table().append(rows[200:])
    query = " UNION ALL ".join(f"SELECT {n} AS n, id FROM t WHERE {where}" for n, where in enumerate(CONDITIONS))
    expected = duckdb.sql(f"WITH t AS (SELECT * FROM rows), u AS ({query}) SELECT * FROM u ORDER BY n, id").fetchall()
    found = lake.forebay("sql", query.replace("FROM t", f"FROM '{TABLE}'")).stdout
    assert sorted((int(row["n"]), int(row["id"])) for row in csv.DictReader(io.StringIO(found))) == expected


def test_each_file_holds_one_partition_in_the_sort_order(lake):
    rows = sales()
    lake.write(rows, "partition-by=bucket(3, state),month(ts)&sort-by=units desc nulls first,id")
    table = lake.table()
    assert [field.transform for field in table.spec().fields] == [BucketTransform(3), MonthTransform()]
    assert [str(field) for field in table.sort_order().fields] == ["5 DESC NULLS FIRST", "1 ASC NULLS LAST"]
    bucket = BucketTransform(3).transform(StringType())

    def partition(row):
        return bucket(row["state"]), row["ts"] and (row["ts"].year - 1970) * 12 + row["ts"].month - 1

    files = [task.file for task in table.scan().plan_files()]
    assert len(files) == len({partition(row) for row in rows.to_pylist()})
    for file in files:
        expected = [row for row in rows.to_pylist() if partition(row) == (file.partition[0], file.partition[1])]
        expected.sort(key=lambda row: (row["units"] is not None, -(row["units"] or 0)))
        assert pq.read_table(file.file_path, partitioning=None)["id"].to_pylist() == [row["id"] for row in expected]


def test_partition_names_and_values_may_hold_anything(lake):
    values = ["a/b", "../..", "50% #1?", "x=y z+", "é" * 200, "", "null", None]
    rows = pa.table({"id": range(len(values)), "Card Type": values})
    lake.write(rows, "partition-by=Card Type")
    assert {file.parent.parent for file in lake.files()} == {lake.folder / "lake/db/t/data"}
    assert by_id(lake.table().scan().to_arrow()) == by_id(lake.read()) == rows.to_pylist()
    assert lake.table().scan(EqualTo("Card Type", "a/b")).to_arrow()["id"].to_pylist() == [0]


def test_an_append_follows_a_partition_spec_that_pyiceberg_made(lake):
    rows = sales(40).select(["id", "state", "ts"]).rename_columns(["id", "the state", "ts"])
    table = lake.create(rows.schema)
    with table.update_spec() as spec:
        spec.add_identity("the state")
    table.append(rows[:10])
    with table.update_spec() as spec:
        spec.add_field("ts", DayTransform())
    table.append(rows[10:20])
    lake.write(rows[20:], "append")
    assert by_id(table.refresh().scan().to_arrow()) == by_id(lake.read()) == rows.to_pylist()
    assert by_id(lake.read("WHERE \"the state\" = 'Ohio'")) == [r for r in rows.to_pylist() if r["the state"] == "Ohio"]


def test_long_text_does_not_narrow_a_files_bounds(lake):
    texts = ["m"] * 9000 + ["z" * 100] * 9000
    lake.write({"text": texts}, "property.write.parquet.row-group-size-bytes=1")
    assert pq.ParquetFile(lake.files()[0]).num_row_groups > 1
    assert lake.table().scan(EqualTo("text", texts[-1])).to_arrow().num_rows == 9000


def test_rows_come_back_in_the_order_they_were_written(lake):
    lake.write({"id": range(90_000)}, "property.write.target-file-size-bytes=1")
    lake.write({"id": range(90_000, 90_010)}, "append")
    assert len(lake.files()) > 2
    assert lake.read()["id"].to_pylist() == list(range(90_010))
    assert lake.read(columns="count(*) AS n").to_pylist() == [{"n": 90_010}]


def test_properties_reach_the_table_and_the_snapshot(lake):
    lake.write({"id": [1, 2]}, "property.owner=me&property.write.parquet.compression-codec=gzip")
    lake.write({"id": [3]}, "append&snapshot-property.model=resnet")
    table = lake.table()
    summary = table.current_snapshot().summary
    assert table.properties["owner"] == "me"
    assert (summary["model"], summary["added-records"], summary["total-records"]) == ("resnet", "1", "3")
    assert {pq.read_metadata(file).row_group(0).column(0).compression for file in lake.files()} == {"GZIP"}


def test_a_table_is_replaced_only_when_asked_and_keeps_its_history(lake):
    lake.write({"id": [1, 2], "state": ["Ohio", "Utah"], "old": [1, 2]}, "partition-by=state,bucket(2,old)&sort-by=old")
    first = lake.table().current_snapshot().snapshot_id
    new = pa.table({"state": ["Iowa"], "id": ["three"], "new": [0.5]})
    assert "already exists" in lake.write(new, code=1)
    lake.write(new, "", "--overwrite")

    table = lake.table()
    assert table.scan().to_arrow().to_pylist() == lake.read().to_pylist() == new.to_pylist()
    assert [field.name for field in table.spec().fields] == ["state"]
    assert table.scan(snapshot_id=first).to_arrow().num_rows == 2
    assert by_id(lake.read(table=f"{TABLE}?snapshot={first}"))[1] == {"id": 2, "state": "Utah", "old": 2}
    table.append(new)
    assert lake.read().num_rows == 2

    lake.write(new[:0], "", "--overwrite")
    assert lake.table().scan().to_arrow().num_rows == lake.read().num_rows == 0


def test_a_failed_replace_leaves_the_old_table_and_no_files(lake):
    lake.write({"id": [1, 2]})
    before = lake.files("*.*")
    late_fault = pa.array([*range(30_000), 2**63], pa.uint64())
    assert "does not fit" in lake.write(
        {"x": late_fault}, "property.write.target-file-size-bytes=1", "--overwrite", code=1
    )
    assert lake.table().scan().to_arrow().to_pylist() == [{"id": 1}, {"id": 2}]
    assert lake.files("*.*") == before


def test_an_input_is_never_replaced(lake):
    lake.write({"id": [1]})
    assert "is an input" in lake.forebay("sql", f"SELECT * FROM '{TABLE}'", "-o", TABLE, "--overwrite", code=1).stderr


def test_an_append_matches_columns_by_name_and_converts_them_exactly(lake):
    schema = pa.schema([pa.field("id", pa.int32(), False), ("price", pa.decimal128(9, 2)), ("n", pa.float64())])
    lake.create(schema.append(pa.field("note", pa.string())))
    (lake.folder / "new.csv").write_text("price,n,id\n12.34,,1\n7,,2\n")
    lake.forebay("sql", "SELECT * FROM 'new.csv'", "-o", f"{TABLE}?append")
    for rows, reason in [
        ({"id": [3], "price": [0.125]}, '"price" does not fit'),
        ({"id": [2**40]}, '"id" does not fit'),
        ({"id": [3], "colour": ["red"]}, 'no column "colour"'),
        ({"id": ["three"]}, "but the table has Int32"),
        ({"price": [1.0]}, 'requires the column "id"'),
        ({"id": [3, None]}, "requires a value"),
    ]:
        assert reason in lake.write(rows, "append", code=1)
    assert "another partition spec" in lake.write({"id": [3]}, "append&partition-by=id", code=1)
    found = lake.table().scan().to_arrow().to_pydict()
    assert found == {"id": [1, 2], "price": [Decimal("12.34"), Decimal(7)], "n": [None] * 2, "note": [None] * 2}


def test_jobs_that_append_at_once_all_land(lake):
    with ThreadPoolExecutor(6) as jobs:
        list(jobs.map(lambda n: lake.write({"id": [n]}, "append&partition-by=bucket(2,id)"), range(6)))
    assert sorted(lake.table().scan().to_arrow()["id"].to_pylist()) == list(range(6))


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_read_sees_columns_that_were_renamed_moved_widened_and_added(lake, partitioned):
    rows = pa.table({"a": [1], "b": [2], "c": pa.array([3], pa.int32()), "gone": [4], "d": [Decimal("1.5")]})
    table = lake.create(rows.schema)
    if partitioned:
        table.update_spec().add_identity("c").commit()
    table.append(rows)
    with table.update_schema() as schema:
        schema.rename_column("a", "x").move_first("b").update_column("c", LongType()).delete_column("gone")
        schema.update_column("d", DecimalType(9, 1)).add_column("added", LongType())
    assert lake.read().to_pylist() == [{"b": 2, "x": 1, "c": 3, "d": Decimal("1.5"), "added": None}]
    assert lake.read(columns="b, x").to_pylist() == [{"b": 2, "x": 1}]
    too_wide = "c > 1 AND c < 5000000000 AND c >= -5000000000 AND c <> 4000000000 AND c IN (3, 6000000000, 7, 8)"
    assert lake.read(f"WHERE {too_wide} AND d < 1000 AND d > -1000 AND added IS NULL AND x = 1").num_rows == 1


def test_deleted_rows_and_imported_files_are_read_as_pyiceberg_reads_them(lake):
    rows = sales(60).select(["id", "state"])
    table = lake.create(rows.schema)
    pq.write_table(rows[:30], lake.folder / "imported.parquet")
    table.add_files([str(lake.folder / "imported.parquet")])
    table.append(rows[30:])
    table.delete("id >= 50")
    assert by_id(lake.read("WHERE id > 5")) == rows[6:50].to_pylist()


def test_a_metadata_file_is_read_with_no_catalog(lake):
    lake.write({"id": [1]})
    file = lake.table().metadata_location
    (lake.folder / "lake/catalog.db").unlink()
    assert lake.read(table=f"iceberg:{file}").to_pylist() == [{"id": 1}]


def test_a_folder_may_have_any_name_and_reading_creates_nothing(forebay, tmp_path):
    table = "iceberg:my lake #1 100%/t"
    assert "no table default.t" in forebay("sql", f"SELECT * FROM '{table}'", code=1).stderr
    assert not (tmp_path / "my lake #1 100%").exists()
    forebay("sql", "SELECT 7 AS id", "-o", table)
    assert forebay("sql", f"SELECT * FROM '{table}'").stdout == "id\n7\n"


def test_a_model_reads_from_a_table_and_writes_to_one(lake):
    shutil.copytree(PHOTOS, lake.folder / "photos")
    model = ["-m", CHECKPOINTS / "resnet-basic", "--top-k", "2"]
    lake.forebay("classify", "photos", *model, "-o", f"{TABLE}?partition-by=class")
    again = ["--image-column", "path", "--prefix", "new_", "--where", "class = 'person'", "-o", "again.jsonl"]
    assert "--image-column" in lake.forebay("classify", TABLE, *model, code=1).stderr
    lake.forebay("classify", TABLE, *model, *again)
    rows = [json.loads(line) for line in (lake.folder / "again.jsonl").read_text().splitlines()]
    assert [row["new_label"] for row in rows] == [row["label"] for row in rows]
    assert len(rows) == lake.table().scan(EqualTo("class", "person")).to_arrow().num_rows == 2
    zero_shot = ["-m", CHECKPOINTS / "siglip", "--labels", "--top-k", "9", "--overwrite"]
    lake.forebay("classify", TABLE, *zero_shot, *again)
    guesses = json.loads((lake.folder / "again.jsonl").read_text().splitlines()[0])["new_top_k"]
    assert sorted(guess["label"] for guess in guesses) == ["cat", "coffee", "person", "rocket"]


def test_a_table_of_embeddings_records_its_model(lake):
    shutil.copytree(PHOTOS, lake.folder / "photos")
    lake.forebay("embed", "photos", "-m", CHECKPOINTS / "siglip", "-o", f"{TABLE}?append")
    lake.forebay("embed", "photos/cat", "-m", CHECKPOINTS / "siglip", "-o", f"{TABLE}?append")
    search = ["search", TABLE, "--image", "photos/rocket/launch.jpg", "--top-k", "1"]
    assert "photos/rocket/launch.jpg" in lake.forebay(*search).stdout
    lake.forebay("embed", "photos/cat", "-m", CHECKPOINTS / "clip", "-o", f"{TABLE}?append")
    assert "same model" in lake.forebay(*search, code=1).stderr


def test_the_flags_of_any_output_apply_or_are_refused(lake):
    lake.write({"id": [1, 2], "k": [1, 1]}, "", "--partition-by", "k,bucket(1, id)", "--compression", "none")
    assert [field.transform for field in lake.table().spec().fields] == [IdentityTransform(), BucketTransform(1)]
    assert pq.read_metadata(lake.files()[0]).row_group(0).column(0).compression == "UNCOMPRESSED"
    assert "no --output-format" in lake.write({"id": [3]}, "append", "--output-format", "csv", code=1)


def commit_deletes(table, rows, monkeypatch, content, **details):
    """PyIceberg writes no delete files, so its writer of manifests is told that it holds them."""
    path = f"{table.location().removeprefix('file://')}/data/{uuid.uuid4()}.parquet"
    pq.write_table(rows, path)
    size = {"record_count": rows.num_rows, "file_size_in_bytes": Path(path).stat().st_size}
    file = DataFile.from_args(
        content=content, file_path=path, file_format=FileFormat.PARQUET, partition=Record(), **size, **details
    )
    file.spec_id, meta = 0, ManifestWriterV2._meta.fget
    with monkeypatch.context() as patch:
        patch.setattr(ManifestWriterV2, "content", lambda _: ManifestContent.DELETES)
        patch.setattr(ManifestWriterV2, "_meta", property(lambda writer: meta(writer) | {"content": "deletes"}))
        with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
            append.append_data_file(file)


def test_delete_files_take_out_only_rows_that_came_before_them(lake, monkeypatch):
    def numbered(name, kind, number):
        return pa.field(name, kind, False, {"PARQUET:field_id": str(number)})

    lake.write({"id": range(10), "k": [0, 1, None, 3, 4] * 2})
    table = lake.table()
    schema = pa.schema([numbered("file_path", pa.string(), 2147483546), numbered("pos", pa.int64(), 2147483545)])
    places = pa.table([[str(lake.files()[0])] * 2, [0, 9]], schema=schema)
    commit_deletes(table, places, monkeypatch, DataFileContent.POSITION_DELETES)
    assert lake.read()["id"].to_pylist() == table.scan().to_arrow()["id"].to_pylist() == list(range(1, 9))

    values = pa.table([[1]], schema=pa.schema([numbered("k", pa.int64(), 2)]))
    commit_deletes(table, values, monkeypatch, DataFileContent.EQUALITY_DELETES, equality_ids=[2])
    lake.write({"id": [10], "k": [1]}, "append")
    assert lake.read(columns="id")["id"].to_pylist() == [2, 3, 4, 5, 7, 8, 10]
    assert lake.read("WHERE id > 4")["id"].to_pylist() == [5, 7, 8, 10]
    assert fb.read_iceberg("db.t", location=lake.folder / "lake").count() == 7


def test_python_takes_pyicebergs_partition_spec_and_sort_order(lake):
    rows, place = sales(50).select(["id", "state", "units"]), {"location": lake.folder / "lake"}
    spec = PartitionSpec(PartitionField(2, 1001, IdentityTransform(), "state_part"))
    order = SortOrder(SortField(3, IdentityTransform(), SortDirection.DESC), SortField(1, IdentityTransform()))
    layout = {"partition_spec": spec, "sort_order": order, "properties": {"tidy": True}}
    assert fb.from_arrow(rows).write_iceberg("db.t", **place, **layout, snapshot_properties={"run": 1}).rows == 50

    table = lake.table()
    assert [(field.source_id, field.name) for field in table.spec().fields] == [(2, "state_part")]
    assert table.sort_order().fields == order.fields
    assert (table.properties["tidy"], table.current_snapshot().summary["run"]) == ("true", "1")
    expected = duckdb.sql("SELECT * FROM rows WHERE state = 'Ohio' ORDER BY units DESC NULLS LAST, id").fetchall()
    ohio = fb.read_iceberg("db.t", **place).filter(fb.col("state") == "Ohio").take_all()
    assert [tuple(row.values()) for row in ohio] == expected

    with pytest.raises(fb.Error, match="already exists"):
        fb.from_arrow(rows).write_iceberg("db.t", **place)
    catalog = {"catalog_properties": {"uri": f"sqlite:///{lake.folder}/lake/catalog.db"}}
    fb.from_arrow(rows).write_iceberg("db.t", **catalog, append=True)
    assert fb.read_iceberg("db.t", **catalog).count() == 100
    fb.from_arrow(rows[:3]).write_iceberg("db.t", **place, overwrite=True)
    assert by_id(lake.table().scan().to_arrow()) == rows[:3].to_pylist()
    assert fb.read_iceberg("db.t", **place, snapshot_id=table.current_snapshot().snapshot_id).count() == 50


def test_a_large_file_is_read_in_parts_that_keep_their_order(lake):
    noise = np.random.default_rng(0).integers(0, 2**63, (4, 400_000))
    rows = pa.table({"id": np.arange(400_000)} | {f"noise {index}": values for index, values in enumerate(noise)})
    lake.write(rows, "property.write.parquet.compression-codec=snappy")
    assert [file.stat().st_size > 12 << 20 for file in lake.files()] == [True]
    assert lake.read().equals(rows)
    assert lake.read("WHERE id > 131000 AND id % 1000 = 0")["id"].to_pylist() == list(range(132_000, 400_000, 1000))


def test_a_manifest_has_each_columns_bounds_and_counts(lake):
    columns = {
        "int": pa.array([-7, 300, None], pa.int32()),
        "float": [2.5, -1.0, float("nan")],
        "text": ["Łódź", "Oslo", None],
        "day": [date(1969, 1, 1), date(2030, 5, 6), None],
        **{
            f"decimal {size}": pa.array([Decimal("-2.56"), Decimal("1.28"), None], pa.decimal128(size, 2))
            for size in (5, 15, 30)
        },
    }
    lake.write(columns)
    [found] = lake.table().inspect.files()["readable_metrics"].to_pylist()
    for name, values in pa.table(columns).to_pydict().items():
        bounds = (found[name]["lower_bound"], found[name]["upper_bound"])
        counts = (found[name]["value_count"], found[name]["null_value_count"], found[name]["nan_value_count"])
        assert bounds == (min(values[:2]), max(values[:2])), name
        assert counts == ((3, 0, 1) if name == "float" else (3, 1, None)), name


def test_a_missing_delete_file_stops_the_job_whichever_part_of_a_file_asks_for_it(lake, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 2**63, (4, 400_000))
    lake.write({f"noise {index}": values for index, values in enumerate(noise)})
    [data] = lake.files()
    key = pa.field("noise 0", pa.int64(), False, {"PARQUET:field_id": "1"})
    deleted = pa.table([noise[0, :1]], schema=pa.schema([key]))
    commit_deletes(lake.table(), deleted, monkeypatch, DataFileContent.EQUALITY_DELETES, equality_ids=[1])
    [deletes] = set(lake.files()) - {data}
    deletes.unlink()
    for _ in range(8):
        assert deletes.name in lake.forebay("sql", f"SELECT max(\"noise 1\") FROM '{TABLE}'", code=1).stderr
