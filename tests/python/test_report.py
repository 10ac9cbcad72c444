"""Reports as Chromium shows them, with figures from scikit-learn and NumPy."""

import json
import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from sklearn import metrics
from sklearn.datasets import load_digits
from sklearn.naive_bayes import GaussianNB
from support import CHECKPOINTS, PHOTOS

import forebay as fb

MARKUP = "\"'><img src=x onerror=alert(1)><script>alert(2)<\\script><b>{{ 7 * 7 }}&amp;"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-first-run",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        # Chromium's sandbox does not start for root.
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE, chromium_sandbox=os.geteuid() != 0)


@pytest.fixture
def report(forebay, browser, tmp_path):
    """Makes a report and opens it. The page must ask for nothing, run nothing and fit the window."""
    page, events = browser.new_page(), []
    page.on("request", lambda request: request.is_navigation_request() or events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("dialog", lambda dialog: events.append(dialog.message) or dialog.dismiss())

    def make(results, *flags):
        if isinstance(results, pd.DataFrame):
            results.to_parquet(tmp_path / "results.parquet")
            results = "results.parquet"
        figures = json.loads(forebay("report", results, "--json", "--overwrite", *flags).stdout)
        page.goto((tmp_path / "report.html").as_uri())
        assert events == [] and page.locator("script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return page, figures

    yield make
    page.close()


def cells(page, rows):
    return page.locator(rows).evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.textContent))")


def test_the_figures_are_scikit_learns(report):
    pixels, digits = load_digits(return_X_y=True)
    guesses = GaussianNB().fit(pixels[:300], digits[:300]).predict(pixels)
    guesses[guesses == 7] = 10
    scores = np.random.default_rng(1).random(len(digits))
    page, figures = report(pd.DataFrame({"class": digits, "label": guesses.astype(str), "score": scores}))

    expected = metrics.precision_recall_fscore_support(digits, guesses, labels=range(10), zero_division=0)
    assert figures["accuracy"] == pytest.approx(metrics.accuracy_score(digits, guesses), abs=1e-12)
    for name, values in zip(["precision", "recall", "f1", "support"], expected, strict=True):
        assert [row[name] for row in figures["classes"]] == pytest.approx(values, abs=1e-12)

    assert f"{metrics.accuracy_score(digits, guesses):.1%}" in page.inner_text("#summary")
    table = [[str(n), *(f"{values[n]:.3f}" for values in expected[:3]), "", str(expected[3][n])] for n in range(10)]
    assert sorted(cells(page, "#classes tbody tr")) == table
    assert cells(page, "#classes tfoot tr")[0][1:4] == [f"{values.mean():.3f}" for values in expected[:3]]
    matrix = [[int(cell or 0) for cell in row[1:]] for row in cells(page, "#matrix tbody tr")]
    assert matrix == metrics.confusion_matrix(digits, guesses)[:10].tolist()

    def shown(section):
        lines = page.locator(f"{section} figcaption > :last-child").all_inner_texts()
        return [int(line.removeprefix("Row ").replace(",", "")) - 1 for line in lines]

    assert shown("#mistakes") == [row for row in np.argsort(-scores) if digits[row] != guesses[row]][:18]
    assert shown("#unsure") == np.argsort(scores)[:18].tolist()


def test_markup_in_a_file_name_stays_text_and_photos_are_shown(forebay, report, tmp_path):
    folder = tmp_path / "photos" / MARKUP
    folder.mkdir(parents=True)
    shutil.copy(PHOTOS / "cat/chelsea.jpg", folder / f"{MARKUP}.jpg")
    (folder / f"{MARKUP} empty.jpg").touch()
    model = CHECKPOINTS / "resnet-basic"
    forebay("classify", "photos", "-m", model, "-o", "labels.csv", "--stats", "stats.json", code=3)
    page, figures = report("labels.csv", "--stats", "stats.json", "--title", MARKUP)

    assert figures == {"rows": 2, "failed_rows": 1, "accuracy": None, "classes": []}
    assert page.title() == page.inner_text("h1") == MARKUP
    assert MARKUP in page.inner_text("#by-class") and "Accuracy" not in page.inner_text("body")
    assert page.locator("#unsure p").last.get_attribute("title") == f"photos/{MARKUP}/{MARKUP}.jpg"
    assert page.locator("#failures p").last.inner_text() == f"{MARKUP} empty.jpg"
    assert page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth)") == [192]
    stages = json.loads((tmp_path / "stats.json").read_text())["stages"]
    assert [row[0] for row in cells(page, "#time tr")] == [f"{stage['name']} × {stage['threads']}" for stage in stages]


def test_markup_in_a_response_stays_text(report):
    tokens = np.random.default_rng(2).integers(1, 65, 500)
    rows = pd.DataFrame({MARKUP: MARKUP, "response": f"</p>{MARKUP}\n  " + "x" * 300, "output_tokens": tokens})
    rows["finish_reason"] = np.where(tokens == 64, "length", "stop")
    rows["error"] = [f"</td>{MARKUP} has {row} tokens" if row < 30 else None for row in rows.index]
    page, figures = report(rows)

    answered = rows[30:]
    assert (figures["rows"], figures["failed_rows"]) == (500, 30)
    assert page.locator("#samples .response").all_inner_texts() == [rows["response"][0]] * 12
    assert page.locator("#samples dt").first.inner_text() == page.locator("#samples dd").first.inner_text() == MARKUP
    assert f"the median is {answered['output_tokens'].median():g}." in page.inner_text("#lengths")
    reasons = {row[0]: int(row[2]) for row in cells(page, "#finish-reasons tr")}
    assert reasons == answered["finish_reason"].value_counts().to_dict()
    assert cells(page, "#failures tr") == [[rows["error"][0], "", "30", "100%"]]
    assert page.locator("img, b").count() == 0


def test_choices_are_scored_against_a_column_of_right_answers(report):
    rows = {"review": ["Loved it", "Dull", "Fine"], "label": ["good", "bad", "good"]}
    rows |= {"my_response": ["good", "bad", "bad"], "my_score": [0.9, 0.8, 0.7]}
    page, figures = report(pd.DataFrame(rows), "--prefix", "my_", "--class-column", "label")
    assert figures["accuracy"] == 2 / 3
    assert "Fine" in page.inner_text("#mistakes")


def test_photos_may_be_bytes_or_gone(report):
    photo = (PHOTOS / "rocket/launch.jpg").read_bytes()
    cells = [{"bytes": photo, "path": None}, {"bytes": None, "path": "gone.jpg"}]
    page, _ = report(pd.DataFrame({"photo": cells, "label": "rocket", "score": 0.5}), "--image-column", "photo")
    assert page.locator("#unsure img").count() == 1
    assert "could not be opened" in page.inner_text("#unsure")


def test_the_page_stays_small_with_many_rows_and_classes(report, tmp_path):
    rng, count = np.random.default_rng(3), 100_000
    classes = rng.integers(0, 1000, count)
    labels = np.where(rng.random(count) < 0.8, classes, rng.integers(0, 1000, count))
    page, figures = report(pd.DataFrame({"class": classes, "label": labels, "score": rng.random(count)}))
    assert figures["accuracy"] == (classes == labels).mean()
    assert page.locator("#matrix tbody tr").count() == 24
    assert (tmp_path / "report.html").stat().st_size < 300_000


def test_mistakes_in_the_command_are_named_and_nothing_is_lost(forebay, tmp_path):
    (tmp_path / "labels.csv").write_text("label,score\ncat,0.5\n")
    (tmp_path / "other.csv").write_text("a\n1\n")
    (tmp_path / "report.html").write_text("mine")
    for arguments, reason in [
        (["labels.csv"], "--overwrite"),
        (["labels.csv", "-o", "labels.csv", "--overwrite"], "End its name in .html"),
        (["other.csv", "--overwrite"], 'no column "label"; found a'),
        (["labels.csv", "--overwrite", "--class-column", "breed"], 'no column "breed"'),
        (["labels.csv", "--overwrite", "--stats", "other.csv"], "not statistics"),
    ]:
        assert reason in forebay("report", *arguments, code=1).stderr
    assert (tmp_path / "report.html").read_text() == "mine"


def test_a_web_server_is_asked_for_photos_only_if_their_column_is_named(report):
    asked = []

    class Photos(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Photos, directory=PHOTOS)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/cat/chelsea.jpg?signature=hunter2"
        rows = pd.DataFrame({"path": [url], "label": "cat", "score": 0.5})
        assert "--image-column path" in report(rows)[0].inner_text("#unsure") and asked == []
        page, _ = report(rows, "--image-column", "path")
        assert page.locator("#unsure img").count() == 1 and "hunter2" not in page.content()
        server.shutdown()


def test_python_gives_the_figures_and_a_page_for_a_notebook(browser, tmp_path):
    model = CHECKPOINTS / "resnet-basic"
    stats = fb.read_images(PHOTOS).classify(model).write_parquet(tmp_path / "labels.parquet")
    labels = fb.read_parquet(tmp_path / "labels.parquet")
    made = labels.report(tmp_path / "report.html", stats=stats, class_column="label", title=MARKUP)
    assert (made.rows, made.accuracy, made.html) == (5, 1.0, (tmp_path / "report.html").read_text())
    with browser.new_page() as notebook:
        notebook.set_content(made._repr_html_())
        page = notebook.frame_locator("iframe")
        assert page.locator("h1").inner_text() == MARKUP and page.locator("#time tr").count() == len(stats.stages)
