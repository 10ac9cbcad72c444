"""Buckets, against a real S3 server. pyarrow's client is the second opinion on what they hold."""

import io
import itertools
import json
import os
import random
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar
from urllib.parse import parse_qsl, unquote, urlsplit

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import s3 as s3_server
from PIL import Image
from support import CHECKPOINTS, assert_same

import forebay as fb
from forebay import col

CLASSIFY = ["classify", "-m", CHECKPOINTS / "resnet-basic", "--precision", "f32", "--stats", "stats.json"]
ROWS = pd.DataFrame({"id": range(30), "state": ["Ohio", "Texas", "New York"] * 10, "amount": [0.5, 1.25] * 15})


def photo(seed):
    file = io.BytesIO()
    Image.frombytes("RGB", (3, 3), random.Random(seed).randbytes(27)).resize((48, 48)).save(file, "JPEG")
    return file.getvalue()


def parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(pa.table(table), file, **options)
    return file.getvalue()


def at_random(share, fault=503):
    """Fails that share of the requests, but none so often that its retries could run out."""
    chance, failed = random.Random(6), []

    def choose(request):
        if chance.random() < share and failed.count(request[:2]) < 2:
            failed.append(request[:2])
            return fault

    return choose


def downloads(s3):
    return [request for request in s3.proxy.requests if request.method == "GET" and "list-type" not in request.path]


def labels(forebay, *arguments, **how):
    return pd.read_csv(io.StringIO(forebay(*CLASSIFY, *arguments, **how).stdout))


def stat(tmp_path, name):
    return json.loads((tmp_path / "stats.json").read_text())[name]


def test_more_photos_than_a_page_of_the_listing_are_labelled_through_503s(forebay, s3, tmp_path):
    photos = {f"photos/{number % 7}/{number:04}.jpg": photo(number) for number in range(1050)}
    s3.put(photos | {"photos/notes.txt": b"no photo", "photos-too/a.jpg": photo(0)})
    for name, content in photos.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    expected = labels(forebay, "photos")

    first_tries, sometimes = set(), at_random(0.1)

    def fault(request):
        if "list-type" in request.path and request.path not in first_tries:
            first_tries.add(request.path)
            return 503
        return sometimes(request)

    s3.proxy.fault = fault
    forebay(*CLASSIFY, s3.url("photos"), "-o", s3.url("labels.parquet"), "--journal", "kept")
    found = pd.read_parquet(io.BytesIO(s3.get("labels.parquet")))
    assert list(found.path) == [s3.url(name) for name in sorted(photos)]
    assert list(found.label) == list(expected.label) and found.error.isna().all()
    assert list(found.score) == pytest.approx(list(expected.score), rel=1e-4)
    assert found.score.nunique() > 1000 and stat(tmp_path, "skipped_files") == 1
    assert s3.proxy.faults > 80 and any("continuation-token" in path for path in first_tries)
    assert len(s3.proxy.requests) - s3.proxy.faults < len(photos) + 15

    s3.put({"photos/0/0007.jpg": photo(5000)})
    s3.proxy.fault, s3.proxy.requests = lambda request: None, []
    forebay(*CLASSIFY, s3.url("photos"), "--journal", "kept")
    assert stat(tmp_path, "reused_rows") == 1049
    assert [request.path for request in downloads(s3)] == [f"/{s3.folder}/photos/0/0007.jpg"]


def test_a_column_of_urls_is_fetched_and_a_404_is_a_failed_row(forebay, s3, tmp_path):
    odd = "set [1]/a #1 100%20? é+.jpg"
    s3.put({odd: photo(1), "broken.jpg": b"no photo"})
    (tmp_path / "here.jpg").write_bytes(photo(1))
    urls = [s3.url(odd), s3.url("absent.jpg"), "here.jpg", s3.url("broken.jpg")]
    pd.DataFrame({"url": urls}).to_csv(tmp_path / "in.csv", index=False)
    for reused in (0, 2):
        found = labels(forebay, "in.csv", "--image-column", "url", code=3)
        assert list(found.error.notna()) == [False, True, False, True] and "404" in found.error[1]
        assert found.score[0] == pytest.approx(found.score[2]) and stat(tmp_path, "reused_rows") == reused
    for input in (s3.url(odd), s3.url("set [1]"), s3.url("set [1]/*.jpg"), s3.url("s*/*.jpg")):
        assert list(labels(forebay, input).path) == [s3.url(odd)]


def test_photos_in_a_bucket_are_embedded(s3, tmp_path):
    s3.put({"a.jpg": photo(1)})
    (tmp_path / "a.jpg").write_bytes(photo(1))
    there, here = (fb.read_images(at).embed(model=CHECKPOINTS / "clip").take_all() for at in (s3.url(), tmp_path))
    assert list(there[0]["embedding"]) == list(here[0]["embedding"])


def test_a_failing_service_stops_the_job_and_the_same_command_resumes(forebay, s3, tmp_path):
    s3.put({f"in/{number}.jpg": photo(number) for number in range(4)})
    job = [*CLASSIFY, s3.url("in/"), "-o", s3.url("out/")]
    s3.proxy.fault = lambda request: 400 if request.method == "PUT" and "part-" in request.path else None
    assert "400 Bad Request: Not now" in forebay(*job, code=1).stderr
    s3.put({"in/4.jpg": photo(4)})
    s3.proxy.fault = lambda request: 400 if request.path.endswith("4.jpg") else None
    assert "cannot read " + s3.url("in/4.jpg") in forebay(*job, code=1).stderr
    assert not [name for name in s3.names() if name.startswith("out/")]
    s3.proxy.fault = lambda request: None
    forebay(*job)
    assert (stat(tmp_path, "reused_rows"), fb.read_parquet(s3.url("out")).count()) == (4, 5)


@pytest.mark.parametrize("fault", [503, "lost", "cut"])
def test_every_format_goes_to_a_bucket_and_back_through_passing_failures(s3, fault):
    sometimes = at_random(0.25, fault)
    s3.proxy.fault = lambda request: sometimes(request) if fault != "cut" or "?" not in request.path else None
    rows = fb.from_pandas(ROWS)
    for kind, name, second_opinion in [
        ("csv", "t.csv", pd.read_csv),
        ("csv", "t.csv.gz", lambda file: pd.read_csv(file, compression="gzip")),
        ("json", "t.jsonl", lambda file: pd.read_json(file, lines=True)),
        ("parquet", "t.parquet", pd.read_parquet),
        ("arrow", "t.arrow", pd.read_feather),
        ("excel", "t.xlsx", pd.read_excel),
    ]:
        getattr(rows, f"write_{kind}")(s3.url(name))
        assert_same(second_opinion(io.BytesIO(s3.get(name))), ROWS, name)
        assert_same(getattr(fb, f"read_{kind}")(s3.url(name)), ROWS, name)
    assert len(s3.names()) == 6 and s3.proxy.faults > 0


def test_a_large_file_goes_up_in_parts_and_only_what_a_query_needs_comes_down(s3):
    chance = random.Random(1)
    table = pa.table({"id": range(2000), "blob": [chance.randbytes(10_000) for _ in range(2000)]})
    s3.proxy.fault = at_random(0.2)
    fb.from_arrow(table).write_parquet(s3.url("big.parquet"), row_group_size=200)
    assert len({request.path for request in s3.proxy.requests if "partNumber" in request.path}) == 3
    assert pq.read_table(io.BytesIO(s3.get("big.parquet"))) == table
    assert fb.read_parquet(s3.url("big.parquet")).to_arrow() == table

    def fetched(rows):
        s3.proxy.fault, s3.proxy.requests = lambda request: None, []
        ids = [row["id"] for row in rows.take_all()]
        ranges = [re.findall(r"\d+", request.headers["Range"]) for request in downloads(s3) if "big" in request.path]
        return ids, sum(int(last) - int(first) + 1 for first, last in ranges) // 1_000_000

    assert fetched(fb.read_parquet(s3.url("big.parquet"), columns=["id"])) == (list(range(2000)), 0)
    assert fetched(fb.read_parquet(s3.url("big.parquet")).filter(col("id") == 777)) == ([777], 2)


def test_an_object_that_changes_under_a_job_stops_it(s3):
    s3.put({"t.parquet": parquet(ROWS)})
    gets = itertools.count()

    def change(request):
        if request.method == "GET" and request.path.endswith("t.parquet") and next(gets) == 1:
            s3.put({"t.parquet": parquet(ROWS[::-1])})

    s3.proxy.fault = change
    with pytest.raises(fb.Error, match="changed while the job ran"):
        fb.read_parquet(s3.url("t.parquet")).take_all()


def test_a_folder_of_partitions_is_replaced_whole_and_other_objects_stay(s3):
    rows, out = fb.from_pandas(ROWS), s3.url("out/")
    rows.write_parquet(out, partition_cols="state")
    theirs = pq.read_table(f"{s3.folder}/out", filesystem=s3.files).to_pandas().astype({"state": str})
    assert_same(theirs.sort_values("id")[list(ROWS)], ROWS)
    with pytest.raises(fb.Error, match="already exists"):
        rows.write_parquet(out)

    s3.put({"out/notes.txt": b"mine"})
    s3.proxy.fault = lambda request: 403 if request.method == "PUT" and "Texas" in request.path else None
    with pytest.raises(fb.Error, match="403"):
        rows.limit(3).write_parquet(out, partition_cols="state", overwrite=True)
    assert_same(fb.read_parquet(out).sort("id").select_columns(list(ROWS)), ROWS)

    s3.proxy.fault = at_random(0.3, "lost")
    rows.limit(1).write_parquet(out, partition_cols="state", overwrite=True)
    assert [name.partition("part-")[0] for name in s3.names()] == [
        "out/_forebay.json",
        "out/notes.txt",
        "out/state=Ohio/",
    ]
    assert fb.read_parquet(out).take_all() == [{"id": 0, "amount": 0.5, "state": "Ohio"}]


@pytest.mark.parametrize("name", ["t.parquet", "t/"])
def test_of_two_jobs_on_one_output_the_first_to_commit_wins(s3, s3_port, forebay, tmp_path, name):
    (tmp_path / "a.jpg").write_bytes(photo(1))
    with s3_server.Bucket(s3_port) as other:

        def overtake(request):
            if request.method == "PUT" and request.path.endswith(("/t.parquet", "_forebay.json")):
                forebay(*CLASSIFY, "a.jpg", "-o", s3.url(name), env=other.env)

        s3.proxy.fault = overtake
        with pytest.raises(fb.Error, match="another job wrote it"):
            fb.from_pandas(ROWS).write_parquet(s3.url(name))
    assert [row["path"] for row in fb.read_parquet(s3.url(name)).take_all()] == ["a.jpg"]
    assert len(s3.names()) == (2 if name == "t/" else 1)


def test_a_file_for_each_partition_replaces_those_of_the_last_run(s3):
    s3.put({"out/day-notes.txt": b"mine"})
    for count in (3, 2):
        fb.from_pandas(ROWS).repartition(count).write_csv(s3.url("out/day-*.csv"), overwrite=True)
    visible = [name for name in s3.names() if "/." not in name]
    assert visible == ["out/day-000000.csv", "out/day-000001.csv", "out/day-notes.txt"]
    assert_same(fb.read_csv(s3.url("out/day-*.csv")), ROWS)


def test_an_input_in_a_bucket_is_never_replaced(s3):
    s3.put({"in/a.csv": b"a\n1\n"})
    for input, output in [("in/a.csv", "in/a.csv"), ("in/*.csv", "in/a.csv"), ("in", "in/b.csv"), ("in/a.csv", "in/")]:
        with pytest.raises(fb.Error, match="input"):
            fb.read_csv(s3.url(input)).write_csv(s3.url(output), overwrite=True)
    assert s3.names() == ["in/a.csv"]
    with pytest.raises(FileNotFoundError, match="no such object or folder"):
        fb.read_csv(s3.url("absent.csv")).count()


def test_a_public_bucket_needs_no_credentials_and_a_private_one_says_how_to_give_them(s3, s3_port, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with s3_server.Bucket(s3_port, s3_server.PUBLIC) as public:
        public.put({"a.csv": b"a\n1\n"})
    assert fb.read_csv(public.url()).take_all() == [{"a": 1}]
    assert not any("Authorization" in request.headers for request in s3.proxy.requests)
    for refused in (fb.read_csv(s3.url()).count, lambda: fb.from_pandas(ROWS).write_csv(public.url("b.csv"))):
        with pytest.raises(fb.Error, match="403.*No credentials were found. Set AWS_PROFILE"):
            refused()


def test_a_profile_gives_the_keys_and_the_region(s3, monkeypatch, tmp_path):
    s3.put({"a.csv": b"a\n1\n"})
    keys = "".join(f"{name.lower()} = {os.environ[name]}\n" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    (tmp_path / "config").write_text(f"[profile work]\nregion = eu-north-1\n{keys}")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert fb.read_csv(s3.url("a.csv")).count() == 1
    assert all("/eu-north-1/" in request.headers["Authorization"] for request in s3.proxy.requests)
    monkeypatch.setenv("AWS_PROFILE", "wrok")
    with pytest.raises(fb.Error, match="no such profile"):
        fb.read_csv(s3.url("a.csv")).count()


def test_a_request_that_hangs_is_timed_out_and_retried(s3, monkeypatch):
    s3.put({"a.csv": b"a\n1\n"})
    monkeypatch.setenv("AWS_TIMEOUT", "1s")
    gets = itertools.count()
    s3.proxy.fault = lambda request: "hang" if request.path.endswith(".csv") and next(gets) == 1 else None
    assert fb.read_csv(s3.url("a.csv")).take_all() == [{"a": 1}]
    assert s3.proxy.faults == 1


def test_gcs_urls_reach_the_endpoint_of_the_service_account(s3, s3_port, monkeypatch):
    """Listing and reading are the same in GCS's XML API as in S3's, so the public bucket stands in for it."""
    account = {"gcs_base_url": s3.endpoint, "disable_oauth": True, "client_email": "", "private_key": ""}
    monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account | {"private_key_id": ""}))
    with s3_server.Bucket(s3_port, s3_server.PUBLIC) as public:
        public.put({"a/1.parquet": parquet(ROWS[:10]), "b/2.parquet": parquet(ROWS[10:])})
    for scheme in ("gs", "gcs"):
        assert_same(fb.read_parquet(f"{scheme}://{public.folder}"), ROWS)


class OddKeys(BaseHTTPRequestHandler):
    """A bucket with keys that Amazon S3 allows, and that SeaweedFS would tidy."""

    tables: ClassVar = {"t//a.csv": b"n\n1\n", "t/a.csv": b"n\n2\n", "t/b///c.csv": b"n\n3\n"}
    objects: ClassVar = tables | {"t//": b"", "t/./d.csv": b"n\n4\n", "t/Icon\r": b""}

    def do_GET(self):
        url = urlsplit(self.path)
        query, body = dict(parse_qsl(url.query)), self.objects.get(unquote(url.path).removeprefix("/odd/"))
        if "list-type" in query:
            prefix, entries = query.get("prefix", ""), {}
            for key in sorted(key for key in self.objects if key.startswith(prefix)):
                folder, slash, _ = key.removeprefix(prefix).partition("/")
                facts = f"<Size>{len(self.objects[key])}</Size><LastModified>2024-01-01T00:00:00Z</LastModified>"
                if slash and "delimiter" in query:
                    entries[folder] = f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
                else:
                    entries[key] = f"<Contents><Key>{key}</Key>{facts}</Contents>".replace("\r", "&#xD;")
            body = f"<ListBucketResult>{''.join(sorted(entries.values()))}</ListBucketResult>".encode()
        self.send_response(404 if body is None else 206 if "Range" in self.headers else 200)
        self.send_header("Content-Length", str(size := len(body or b"")))
        self.send_header("Content-Range", f"bytes 0-{size - 1}/{size}")
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.send_header("ETag", '"same"')
        self.end_headers()
        self.wfile.write(body if body and self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def test_a_key_with_two_slashes_is_listed_and_read(forebay, s3):
    with ThreadingHTTPServer((s3_server.HOST, 0), OddKeys) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        env = {"AWS_ENDPOINT_URL": f"http://{s3_server.HOST}:{server.server_port}"}
        everything = [f"{n},s3://odd/{key}" for n, key in enumerate(OddKeys.tables, 1)]
        for source, rows in [("t", [0, 1, 2]), ("t//", [0]), ("t//a.csv", [0]), ("t//*.csv", [0]), ("t/*.csv", [1])]:
            found = forebay("sql", f"FROM 's3://odd/{source}'", "--include-paths", env=env).stdout.split()
            assert found[1:] == [everything[row] for row in rows], source
        assert "Leave out one /" in forebay("sql", "SELECT 1", "-o", "s3://odd/a//b.csv", env=env, code=1).stderr
        server.shutdown()
