"""The public scans, which live beside the checkout, and the programs that stand in for real peers."""

import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("PHOTOPEAK_SHARED", Path(__file__).parents[3] / "shared"))


def _lacking(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI needs {what}")
    pytest.skip(f"needs {what}")


def shared(name):
    if not (SHARED / name).exists():
        _lacking(f"{name} under {SHARED}")
    return SHARED / name


def program(name):
    """The system's own, since pynetdicom installs namesakes of DCMTK's programs."""
    return shutil.which(name, path="/usr/bin:/usr/sbin:/usr/local/bin:/opt/homebrew/bin") or _lacking(
        f"the program {name}"
    )
