"""What every Python test shares: no look-ups of cloud metadata, and the `forebay` command."""

import os
import shutil
import subprocess

import pytest

os.environ.update(AWS_EC2_METADATA_DISABLED="true", RAY_USAGE_STATS_ENABLED="0", MPLBACKEND="agg")


@pytest.fixture
def forebay(tmp_path):
    """Runs the command in `tmp_path` and checks its exit code. `FOREBAY` names another build than the PATH's."""
    program = os.environ.get("FOREBAY") or shutil.which("forebay")

    def run(*arguments, code=0, env=None):
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path / ".cache")} | (env or {})
        command = [program, *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == code, done.stderr
        return done

    return run
