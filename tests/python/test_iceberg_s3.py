"""Iceberg tables whose files are in a bucket."""

import pyarrow as pa
import s3 as s3_server
from iceberg_rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog

THIRTY = "SELECT value AS id, value % 3 AS k FROM range(30)"


def settings(s3):
    """They go past the proxy."""
    keys = {"s3.access-key-id": s3_server.KEY, "s3.secret-access-key": s3_server.SECRET}
    return keys | {"s3.endpoint": f"http://{s3_server.HOST}:{s3.proxy.upstream}", "s3.region": "us-east-1"}


def test_a_filtered_read_asks_only_for_the_matching_partitions_file(forebay, s3, tmp_path):
    s3.proxy.fault = lambda request: 503 if len(s3.proxy.requests) % 5 == 2 else None
    forebay("sql", THIRTY, "-o", f"iceberg:lake/db.t?warehouse={s3.url('lake')}&partition-by=k")
    assert s3.proxy.faults > 0
    s3.proxy.fault = lambda request: None
    table = SqlCatalog("default", uri=f"sqlite:///{tmp_path}/lake/catalog.db", **settings(s3)).load_table("db.t")
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == list(range(30))
    table.append(pa.table({"id": [30, 31], "k": [0, 1]}))

    s3.proxy.requests.clear()
    found = forebay("sql", "SELECT id FROM 'iceberg:lake/db.t' WHERE k = 1").stdout
    assert found.split()[1:] == [str(id) for id in range(1, 32, 3)]
    opened = {request.path.replace("%3D", "=") for request in s3.proxy.requests if ".parquet" in request.path}
    assert len(opened) == 2 and all("/k=1/" in path for path in opened)


def test_a_replace_that_the_bucket_refuses_leaves_the_old_table(forebay, s3):
    forebay("sql", "SELECT 7 AS id", "-o", f"iceberg:lake/db.t?warehouse={s3.url('lake')}")
    before = s3.names()
    s3.proxy.fault = lambda request: 403 if request.method == "PUT" and "-0000001-" in request.path else None
    assert "403" in forebay("sql", THIRTY, "-o", "iceberg:lake/db.t?partition-by=k", "--overwrite", code=1).stderr
    assert (forebay("sql", "SELECT * FROM 'iceberg:lake/db.t'").stdout, s3.names()) == ("id\n7\n", before)


def test_a_rest_catalog_hands_out_the_buckets_credentials(forebay, s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    catalog = SqlCatalog("server", uri=f"sqlite:///{tmp_path}/server.db", warehouse=s3.url("lake"), **settings(s3))
    with RestCatalog(catalog) as server:
        server.table_config = settings(s3)
        forebay("sql", THIRTY, "-o", f"iceberg:{server.url}/db.t")
        assert forebay("sql", f"SELECT sum(id) AS n FROM 'iceberg:{server.url}/db.t'").stdout == "n\n435\n"
        server.shutdown()


def test_a_public_table_is_read_with_no_credentials(forebay, s3, s3_port, monkeypatch):
    with s3_server.Bucket(s3_port, s3_server.PUBLIC) as public:
        forebay("sql", "SELECT 7 AS id", "-o", f"iceberg:lake/db.t?warehouse={public.url('lake')}")
        (metadata,) = [name for name in public.names() if name.endswith(".metadata.json")]
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        assert forebay("sql", f"SELECT * FROM 'iceberg:{public.url(metadata)}'").stdout == "id\n7\n"
