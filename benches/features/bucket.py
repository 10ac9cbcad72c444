"""The photos in the tests' S3 server, on loopback, behind a proxy that delays each request."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from features.jobs.photos import BUCKET
from harness.machine import ROOT

DELAY_SECONDS = 0.05


@contextmanager
def serving(photos: Path) -> Iterator[dict[str, str]]:
    """Gives the variables that lead a client there."""
    sys.path.append(str(ROOT / "tests/python"))
    import s3

    with s3.server() as port, s3.Bucket(port) as bucket:
        bucket.folder, bucket.proxy.delay = BUCKET, DELAY_SECONDS
        bucket.put({str(path.relative_to(photos)): path.read_bytes() for path in photos.rglob("*.jpg")})
        yield bucket.env
