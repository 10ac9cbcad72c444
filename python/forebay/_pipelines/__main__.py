"""The process that `forebay run` starts for one request: a line of JSON in, and a line of JSON out."""

from __future__ import annotations

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from forebay._errors import Error
from forebay._pipelines import calls


def attempt(work: Callable[[], Any]) -> dict[str, Any]:
    try:
        return {"value": work()}
    except Error as error:
        return {"error": str(error)}
    except (Exception, SystemExit) as error:  # noqa: BLE001
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}"}


def main() -> None:
    # The step must not read or write the engine's pipes. What it prints goes to standard error.
    requests, answers = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    # Ctrl-C reaches the engine too, which ends this process and says so.
    signal.signal(signal.SIGINT, lambda *_: None)
    with open(requests, "rb", closefd=False) as lines:
        request = json.loads(lines.readline())

    answered = threading.Event()

    def end_with_the_engine() -> None:
        os.read(requests, 1)
        if not answered.is_set():
            os._exit(1)

    threading.Thread(target=end_with_the_engine, daemon=True).start()
    answer = calls.answer(request, calls.Files(), attempt)
    answered.set()
    with open(answers, "w") as line:
        print(json.dumps(answer), file=line)


if __name__ == "__main__":
    main()
