"""Tables and photos on a web server."""

import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from support import CHECKPOINTS, PHOTOS, assert_same

import forebay as fb

CAT = (PHOTOS / "cat/chelsea.jpg").read_bytes()


class Site(BaseHTTPRequestHandler):
    """It knows only GET. Each path gives its answers in turn, and then the last for ever."""

    def do_GET(self):
        answers = self.server.pages.get(self.path, [404])
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        body = answer if isinstance(answer, bytes) else b""
        self.send_response_only({int: answer, str: 302}.get(type(answer), 200))
        if isinstance(answer, str):
            self.send_header("Location", answer)
        self.send_header("Content-Length", 1000 if answer is None else len(body))
        self.end_headers()
        self.wfile.write(b"cut,short\n" * 50 if answer is None else body)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_table_is_downloaded_through_a_redirect_a_503_and_a_broken_connection(site):
    rows = pd.DataFrame({"a": [1, 2], "b": ["x", "y"]})
    site.pages = {
        "/a.csv?signature=1": ["/moved"],
        "/moved": [503, None, rows.to_csv(index=False).encode()],
        "/a.parquet": [429, rows.to_parquet()],
    }
    assert_same(fb.read_csv(f"{site.url}/a.csv?signature=1"), rows)
    assert_same(fb.read_parquet([f"{site.url}/a.parquet"] * 2), pd.concat([rows, rows]))


def test_a_dead_link_is_a_failed_row_whose_reason_has_no_signature(site):
    site.pages = {"/cat": [503, CAT], "/page": [b"<html>"], "/private": [403]}
    urls = [site.url + path for path in ("/cat", "/absent.jpg?signature=secret", "/page", "/private")]
    rows = fb.from_items(urls).classify(model=CHECKPOINTS / "resnet-basic", image_column="item").to_pandas()
    here = fb.read_images(PHOTOS / "cat").classify(model=CHECKPOINTS / "resnet-basic").to_pandas()
    assert rows.score[0] == pytest.approx(here.score[0], rel=1e-2)
    assert list(rows.error.notna()) == [False, True, True, True]
    assert rows.error[1] == f"{site.url}/absent.jpg: cannot read the file: 404 Not Found"


def test_a_message_about_a_table_has_no_signature(site, forebay):
    site.pages = {"/a.csv?secret": [b"A title\n\nphoto,n\n,1\n,x\n"], "/b.csv?secret": [b"other\nx\n"]}
    model = ["--image-column", "photo", "-m", CHECKPOINTS / "resnet-basic"]
    first, second, absent = (f"{site.url}/{name}.csv?secret" for name in "abc")
    done = forebay("classify", first, *model, code=3)
    assert len(pd.read_csv(io.StringIO(done.stdout))) == 2
    for done in (done, *(forebay("classify", first, other, *model, code=1) for other in (second, absent))):  # noqa: B020
        assert site.url in done.stderr and "secret" not in done.stderr


def test_a_web_address_cannot_be_written(site):
    with pytest.raises(fb.Error, match="can only be read"):
        fb.from_items([1]).write_csv(f"{site.url}/out.csv")


def test_a_step_follows_a_web_address_and_records_no_signature(site, tmp_path, monkeypatch):
    monkeypatch.setenv("FOREBAY_STORE", str(tmp_path))
    project, versions = fb.Project("p"), []
    project.add("rows", sql="FROM read_csv($url)", params={"url": f"{site.url}/a.csv?signature=secret"})
    for page in [b"n\n1\n", b"n\n1\n", b"n\n2\n"]:
        site.pages = {"/a.csv?signature=secret": [page]}
        versions.append(project.run()["rows"].version)
    assert versions == [1, 1, 2]
    assert "secret" not in (tmp_path / "datasets/p/rows/2/artifact.json").read_text()


def test_a_file_of_requests_is_downloaded_once(site, tmp_path):
    body = {"model": str(CHECKPOINTS / "bert"), "input": "a bar"}
    request = json.dumps({"custom_id": "a", "url": "/v1/embeddings", "body": body})
    site.pages = {"/requests.jsonl": [request.encode(), 404]}
    assert fb.batch(f"{site.url}/requests.jsonl", tmp_path / "results.jsonl").rows == 1
