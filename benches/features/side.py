"""Times one feature in forebay's package or in a peer: side.py FEATURE SIDE CALLS SECONDS.

It calls the job until it has made CALLS calls or spent SECONDS, and leaves the answer and `timing.json` in `out`.
"""

import sys
import time


def main(name: str, side: str, most_calls: int, most_seconds: float) -> None:
    began = time.monotonic()
    import importlib
    import json
    import shutil
    from pathlib import Path

    from features import clock
    from features.catalog import FEATURES
    from features.feature import ARROW, PARQUET
    from features.libraries import LIBRARIES, save_arrow
    from harness.machine import peak_memory_bytes

    own_imports = time.monotonic() - began
    feature, library, out = FEATURES[name], LIBRARIES[side], Path("out")
    job, module = (
        {"Python": feature.python, **feature.peers, **feature.others}[side],
        importlib.import_module(library.module),
    )

    def call(output: str | None) -> tuple[float, object]:
        shutil.rmtree(out)
        out.mkdir()
        start, rows = clock.now(), job(module)
        if output is None:
            rows = library.collect(rows)
        elif rows is not None:
            library.save(rows, output, output.rpartition(".")[2])
        return clock.now() - start, rows

    # A script that did only this job would end after one call, which wrote a file.
    calls, rows, first_file_at, start = [], None, None, time.monotonic()
    if feature.output or side in feature.peers:
        seconds, _ = call(feature.output or PARQUET)
        first_file_at = time.monotonic() - own_imports
        calls = [seconds] if feature.output else []
    if not feature.output:
        importlib.import_module("pyarrow")
        start = time.monotonic()
    while not calls or (len(calls) < most_calls and time.monotonic() - start < most_seconds):
        del rows
        seconds, rows = call(feature.output)
        calls.append(seconds)

    timing = {"call": min(calls), "first_file_at": first_file_at, "peak_memory_bytes": peak_memory_bytes()}
    (out / "timing.json").write_text(json.dumps(timing))
    if not feature.output:
        save_arrow(rows, ARROW, "arrow")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
