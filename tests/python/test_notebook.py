"""The package in a real Jupyter kernel: tables, progress bars and the stop button."""

import re

import pytest
from jupyter_client.manager import KernelManager
from support import CHECKPOINTS

ENDLESS_JOB = f"fb.from_items(range(10**6)).generate('From {{item}}', model={str(CHECKPOINTS / 'qwen2')!r})"


@pytest.fixture(scope="module")
def cell(tmp_path_factory):
    """Runs a cell, and returns its outputs. The stop button is pressed at the first output that `stop_at` accepts."""
    folder = tmp_path_factory.mktemp("kernel")
    kernel = KernelManager(transport="ipc", ip=str(folder / "socket"))
    kernel.start_kernel(cwd=str(folder))
    client = kernel.client()
    client.start_channels()

    def run(code, stop_at=lambda output: False):
        outputs = []

        def receive(message):
            if message["msg_type"] not in ("status", "execute_input"):
                if stop_at(message["content"]) and not any(map(stop_at, outputs)):
                    kernel.interrupt_kernel()
                outputs.append(message["content"])

        client.execute_interactive(code, output_hook=receive, stop_on_error=False, timeout=120)
        return outputs

    try:
        client.wait_for_ready(120)
        assert run("import forebay as fb; fb.init(journal='journal')") == []
        yield run
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def html(output):
    return output.get("data", {}).get("text/html", "")


def test_a_dataset_is_shown_as_a_table(cell):
    shown = cell("fb.from_items([{'price': '<b>$1 or $2</b>'}])")[-1]
    assert "<td>&lt;b&gt;$1 or $2&lt;/b&gt;</td>" in html(shown)
    assert "<b>$1 or $2</b>" in shown["data"]["text/plain"]


def test_a_dataset_that_cannot_be_shown_gives_one_error(cell):
    assert [output["ename"] for output in cell("fb.read_csv('absent.csv')") if "ename" in output] == ["NotFoundError"]


def test_each_stage_gets_a_bar_and_the_stop_button_leaves_the_kernel_usable(cell):
    def has_answers(output):
        return bool(re.search("<td>collect</td><td>.*?</td><td>[1-9]", html(output)))

    *bars, error = cell(f"{ENDLESS_JOB}.write_parquet('out.parquet')", stop_at=has_answers)
    assert error["ename"] == "KeyboardInterrupt"
    assert len({output["transient"]["display_id"] for output in bars}) == 1
    stages = re.findall('<tr><td>(.*?)</td><td><progress value="[0-9]+" max="1000000">', html(bars[-1]))
    assert stages == ["read", "prepare", "generate", "collect", "write"]
    assert "Stopped" in html(bars[-1])
    assert cell("fb.from_items([1, 2]).sum('item')")[-1]["data"] == {"text/plain": "3"}
