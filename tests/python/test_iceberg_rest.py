"""REST catalogs and S3 Tables, against a stand-in on loopback."""

import os
import subprocess
import sys

import pyarrow as pa
import pytest
from iceberg_rest import Refusal, RestCatalog, check_signature
from pyiceberg.catalog.sql import SqlCatalog

ARN = "arn:aws:s3tables:eu-west-1:111122223333:bucket/photos"


@pytest.fixture
def server(tmp_path):
    catalog = SqlCatalog("server", uri=f"sqlite:///{tmp_path}/server.db", warehouse=f"file://{tmp_path}/served")
    with RestCatalog(catalog) as server:
        yield server
        server.shutdown()


def ids(server, name="db.t"):
    return sorted(server.catalog.load_table(name).scan().to_arrow()["id"].to_pylist())


def test_a_table_is_created_appended_to_and_replaced(forebay, server):
    table = f"iceberg:{server.url}/db.t"
    forebay("sql", "SELECT 1 AS id, 'x' AS k", "-o", f"{table}?partition-by=k&sort-by=id desc&property.owner=me")
    forebay("sql", "SELECT 2 AS id, 'y' AS k", "-o", f"{table}?append")
    made = server.catalog.load_table("db.t")
    assert (ids(server), made.properties["owner"], made.spec().fields[0].name) == ([1, 2], "me", "k")
    assert forebay("sql", f"SELECT id FROM '{table}' WHERE k = 'y'").stdout == "id\n2\n"
    forebay("sql", "SELECT 0.5 AS score, 3 AS id", "-o", f"{table}?partition-by=bucket(2,id)", "--overwrite")
    assert made.refresh().scan().to_arrow().to_pylist() == [{"score": 0.5, "id": 3}]


def test_a_refused_commit_leaves_the_old_table_or_none(forebay, server, tmp_path):
    forebay("sql", "SELECT 1 AS id", "-o", f"iceberg:{server.url}/db.t")
    before = sorted((tmp_path / "served").rglob("*.*"))

    def refuse(_):
        raise Refusal(403, "you may only read")

    server.around_commit = refuse
    for table in ["db.t", "db.new"]:
        done = forebay("sql", "SELECT 'a' AS b", "-o", f"iceberg:{server.url}/{table}", "--overwrite", code=1)
        assert "403 Forbidden: you may only read" in done.stderr
    assert (ids(server), server.catalog.list_tables("db")) == ([1], [("db", "t")])
    assert sorted((tmp_path / "served").rglob("*.*")) == before


@pytest.mark.parametrize("trouble", ["a rival commits first", "the catalog is busy", "the answer is lost"])
def test_an_append_lands_exactly_once(forebay, server, trouble):
    forebay("sql", "SELECT 1 AS id", "-o", f"iceberg:{server.url}/db.t")

    def troubled(commit):
        server.around_commit = lambda commit: commit()
        if trouble == "a rival commits first":
            server.catalog.load_table("db.t").append(pa.table({"id": [2]}))
            return commit()
        if trouble == "the answer is lost":
            commit()
        raise Refusal(503, "try again")

    server.around_commit = troubled
    forebay("sql", "SELECT 3 AS id", "-o", f"iceberg:{server.url}/db.t?append")
    assert ids(server) == ([1, 2, 3] if trouble == "a rival commits first" else [1, 3])


@pytest.mark.parametrize("rows", ["fb.from_items([{'id': id}])", "fb.read_csv('in.csv')"])
@pytest.mark.parametrize("landed", [True, False])
def test_an_append_that_is_killed_in_its_commit_lands_once_when_run_again(server, tmp_path, rows, landed):
    script = f"import forebay as fb, sys; id = int(sys.argv[1]); {rows}.write_iceberg('db.t', location='{server.url}', append=True)"
    source, environment = tmp_path / "in.csv", os.environ | {"XDG_CACHE_HOME": str(tmp_path / ".cache")}

    def append(value, killed=False):
        if not source.exists() or source.read_text() != f"id\n{value}\n":
            source.write_text(f"id\n{value}\n")

        def die(commit):
            answer = commit() if landed else None
            job.kill()
            job.wait()
            return answer

        server.around_commit = die if killed else lambda commit: commit()
        job = subprocess.Popen([sys.executable, "-c", script, str(value)], cwd=tmp_path, env=environment)
        assert job.wait() == (-9 if killed else 0)

    append(1, killed=True)
    append(1)
    assert ids(server) == [1]
    append(1)
    assert ids(server) == [1, 1]
    # Other rows are another job.
    append(2, killed=True)
    append(3)
    assert ids(server) == ([1, 1, 2, 3] if landed else [1, 1, 3])


def test_an_append_stops_if_the_columns_change_under_it(forebay, server):
    forebay("sql", "SELECT 1 AS id, 2 AS old", "-o", f"iceberg:{server.url}/db.t")

    def rival(commit):
        server.catalog.load_table("db.t").update_schema().delete_column("old").commit()
        return commit()

    server.around_commit = rival
    done = forebay("sql", "SELECT 3 AS id, 4 AS old", "-o", f"iceberg:{server.url}/db.t?append", code=1)
    assert "were changed while this job ran" in done.stderr
    assert ids(server) == [1]


def test_a_configured_catalogs_secrets_go_only_to_that_catalog(forebay, server, tmp_path):
    tokens = set()
    server.authorize = lambda request: tokens.add(request.headers.get("Authorization"))
    (tmp_path / ".pyiceberg.yaml").write_text(
        f"catalog:\n  default:\n    uri: {server.url}\n    credential: me:s&cret\n"
    )
    env = {"PYICEBERG_HOME": str(tmp_path)}
    variables = {"PYICEBERG_CATALOG__PROD__URI": server.url, "PYICEBERG_CATALOG__PROD__TOKEN": "fixed"}
    for address, token in [
        ("db.t?append", "Bearer granted"),
        ("db.t?append&catalog=prod", "Bearer fixed"),
        (f"{server.url}/db.t?append", None),
    ]:
        tokens.clear()
        forebay("sql", "SELECT 1 AS id", "-o", f"iceberg:{address}", env=env | variables)
        assert tokens == {token}
    wrong = env | {"PYICEBERG_CATALOG__DEFAULT__CREDENTIAL": "me:hunter2"}
    message = forebay("sql", "SELECT * FROM 'iceberg:db.t'", env=wrong, code=1).stderr
    assert "401" in message and "hunter2" not in message


@pytest.fixture
def s3_tables(server):
    """The environment of a user of S3 Tables, which checks signatures and cannot stage a table."""
    server.can_stage = False
    server.authorize = lambda request: check_signature(request, "made-up", "also/made+up", "eu-west-1", "s3tables")
    keys = {"AWS_ACCESS_KEY_ID": "made-up", "AWS_SECRET_ACCESS_KEY": "also/made+up", "AWS_SESSION_TOKEN": "session"}
    return keys | {"AWS_ENDPOINT_URL_S3TABLES": server.url}


def test_s3_tables_is_reached_by_its_arn_with_signed_requests(forebay, server, s3_tables):
    table = f"iceberg:{ARN}/db.t"
    forebay("sql", "SELECT 1 AS id", "-o", table, env=s3_tables)
    forebay("sql", "SELECT 2 AS id", "-o", table, "--overwrite", env=s3_tables)
    assert forebay("sql", f"SELECT * FROM '{table}'", env=s3_tables).stdout == "id\n2\n"
    assert ids(server) == [2]
    wrong = s3_tables | {"AWS_SECRET_ACCESS_KEY": "wrong"}
    assert "signature does not match" in forebay("sql", f"SELECT * FROM '{table}'", env=wrong, code=1).stderr


def test_a_failed_job_takes_back_the_table_that_it_had_to_create_first(forebay, server, s3_tables):
    too_fine = "SELECT arrow_cast(1, 'Timestamp(ns)') AS ts"
    assert "does not fit" in forebay("sql", too_fine, "-o", f"iceberg:{ARN}/db.t", env=s3_tables, code=1).stderr
    assert server.catalog.list_tables("db") == []
