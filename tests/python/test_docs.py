"""Runs the commands of every `--help`, of the README and of the manual, and the manual's Python.

Each page starts in a fresh folder of sample files, and its examples run in order. Tiny checkpoints stand in the cache
for the published models. An example that needs a cloud, a GPU or a Ray cluster is only parsed.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from samples import BLOCK, fill_cache, names_in_python, write_samples
from support import CHECKPOINTS, ROOT

import forebay as fb

PROGRAM = os.environ.get("FOREBAY") or shutil.which("forebay")
PAGES = ["README.md", "examples/README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
COMMANDS = ["sh", "console", "sql"]
ELSEWHERE = re.compile(r"\b(s3|gs|az|abfss?|https?)://|\b(cuda|ray)\b")
RANDOM = {"vit": "vit", "resnet": "resnet-basic", "minilm": "bert", "siglip": "siglip", "qwen": "qwen2"}

# Has bash expand a script, and report the arguments that each `forebay` would get. No program is run.
RECORDER = r"""
set -u
exec 3>&1 >/dev/null
PATH=/nonexistent SLURM_ARRAY_TASK_ID=0 SLURM_ARRAY_TASK_COUNT=2 SLURM_PROCID=0 SLURM_NTASKS=2
command_not_found_handle() { :; }
forebay() { printf '%s\0' "$@" >&3; printf '\1' >&3; }
after() { local word=$1; shift; while (($#)); do [ "$1" = "$word" ] && { forebay "${@:2}"; break; }; shift; done; }
srun() { after forebay "$@"; }
cargo() { [ "$1" != run ] || after -- "$@"; }
"""


def commands_of(script):
    bash = ["bash", "-c", f"{RECORDER}{script}\nwait"]
    done = subprocess.run(bash, cwd="empty", capture_output=True, text=True, check=True)
    assert all(line.endswith("No such file or directory") for line in done.stderr.splitlines()), script
    return [command.split("\0")[:-1] for command in done.stdout.split("\1")[:-1]]


def run(*arguments, cwd=None, columns=200):
    env = os.environ | {"COLUMNS": str(columns)}
    return subprocess.run([PROGRAM, *arguments], cwd=cwd, env=env, capture_output=True, text=True, check=False)


def check(arguments):
    if ELSEWHERE.search(" ".join(arguments)):
        # As the names of files that are not there, URLs end the job before it contacts anyone.
        local = [re.sub(r"\w+://", "absent/", argument) for argument in arguments]
        done = run(*local, cwd="empty")
        assert done.returncode in (0, 1), (arguments, done.stderr)
        return
    if arguments[0] == "bench":
        arguments = [*map(with_tiny_shapes, arguments), "--rows", "2"]
    done = run(*arguments)
    # Neighbouring examples are often alternatives, with one name for their output.
    if done.returncode == 1 and re.search("already .* --overwrite", done.stderr):
        done = run(*arguments, "--overwrite")
    # A random model may never close its JSON.
    assert done.returncode == 0 or (done.returncode == 3 and "not complete" in done.stderr), (arguments, done.stderr)


def with_tiny_shapes(argument):
    shape = re.match("random:([a-z]+)", argument)
    return f"random:{CHECKPOINTS / RANDOM[shape[1]]}" if shape else argument


def help_pages(*command):
    """The words of each command and subcommand, with its help."""
    page = run(*command, "--help").stdout
    yield command, page
    for name in re.findall(r"^  (\w+)", page.partition("\nCommands:\n")[2].partition("\n\n")[0], re.MULTILINE):
        if name != "help":
            yield from help_pages(*command, name)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    fill_cache(folder / "hub")
    write_samples(folder / "work")
    return folder


@pytest.fixture
def folder(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples / "work", tmp_path / "work", symlinks=True))
    Path("empty").mkdir()
    monkeypatch.delenv("FOREBAY_STORE", raising=False)
    monkeypatch.setenv("FOREBAY_PYTHON", sys.executable)
    for name, value in [("HF_HUB_CACHE", samples / "hub"), ("HF_HUB_OFFLINE", 1), ("XDG_CACHE_HOME", tmp_path)]:
        monkeypatch.setenv(name, str(value))
    yield
    fb.shutdown()


HELP = dict(help_pages())


@pytest.mark.parametrize("command", HELP, ids=lambda command: " ".join(["forebay", *command]))
def test_each_help_page_has_examples_that_work(command, folder):
    examples = re.search(r"^Examples?:\n((?:  .*\n)+)", HELP[command], re.MULTILINE)
    assert examples, HELP[command]
    # Help is wrapped to the terminal, and a wrapped example breaks where it is pasted.
    assert examples[1] in run(*command, "--help", columns=80).stdout
    commands = commands_of(examples[1].replace("| source", ""))
    assert any(tuple(arguments[: len(command)]) == command for arguments in commands)
    for arguments in commands:
        check(arguments)


def test_every_command_is_in_the_manual():
    manual = (ROOT / "docs/cli.md").read_text()
    assert len(HELP) > 10
    assert [command for command in HELP if command and f"forebay {command[0]}" not in manual] == []


def blocks(page, *languages):
    return [block for block in BLOCK.findall((ROOT / page).read_text()) if block[0] in languages]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, *COMMANDS)])
def test_the_commands_of_each_page_work(page, folder):
    for language, code in blocks(page, *COMMANDS):
        script = "".join(re.findall(r"^\$ (.*\n)", code, re.MULTILINE)) if language == "console" else code
        for arguments in [["sql", code]] if language == "sql" else commands_of(script):
            check(arguments)


@pytest.mark.filterwarnings("ignore::forebay.JobWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_of_each_page_works(page, folder):
    names = names_in_python()
    for _, code in blocks(page, "python"):
        program = compile(code, f"an example of {page}", "exec")
        if not ELSEWHERE.search(code):
            exec(program, names)  # noqa: S102


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", (ROOT / page).read_text())):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings], target


COMPLETERS = {
    "bash": 'source <("$0" completions bash); COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))\n'
    '_forebay forebay "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; printf "%s\\n" "${COMPREPLY[@]}"',
    "fish": "$argv[1] completions fish | source; complete --do-complete $argv[2] | cut -f 1",
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_a_shell_completes_commands_flags_and_values(shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    home = {"HOME": str(tmp_path), "PATH": f"{Path(PROGRAM).parent}:{os.environ['PATH']}"}
    for line, completed in [
        ("forebay gen", ["generate"]),
        ("forebay bench generate --json-", ["--json-schema"]),
        ("forebay batch requests.jsonl --precision b", ["bf16"]),
    ]:
        command = [shell, "-c", COMPLETERS[shell], PROGRAM, line]
        done = subprocess.run(command, cwd=tmp_path, env=home, capture_output=True, text=True, check=True)
        assert done.stdout.split() == completed
