"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import os
import sys

from photopeak.daemon.cli.commands import app


def main() -> None:
    # Our matrix products are small, and OpenBLAS's idle threads spin on the cores that the projectors need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # A last search of torch's modules for garbage would take over a second.
    try:
        app()
    except Exception as error:  # noqa: BLE001  A traceback could show a patient's tags.
        from photopeak.daemon.cli.console import explain

        message, code = explain(error)
        print(f"photopeak: {message}", file=sys.stderr)
        sys.exit(code)
