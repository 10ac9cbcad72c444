"""What every Python test shares: no look-ups of cloud metadata, the `forebay` command, and an S3 server."""

import os
import shutil
import subprocess

import pytest
import s3 as s3_server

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


@pytest.fixture(scope="session")
def s3_port():
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's weed is not on the PATH")
    with s3_server.server() as port:
        yield port


@pytest.fixture
def s3(s3_port, monkeypatch):
    """An empty folder in a private bucket, with the environment set up to reach it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    with s3_server.Bucket(s3_port) as bucket:
        for name, value in bucket.env.items():
            monkeypatch.setenv(name, value)
        yield bucket
