"""The `forebay` command, as the wheel installs it."""

import os
import signal
import sys

from forebay import _native


def main() -> None:
    # Python's own handler would note a Ctrl-C and do nothing until the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A pipeline's Python steps run where the command was installed.
    os.environ.setdefault("FOREBAY_PYTHON", sys.executable)
    sys.exit(_native.command(["forebay", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
