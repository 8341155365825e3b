"""dciodvfy, from dicom3tools."""

import subprocess

from tests.support.data import program

_NEWER_THAN_THE_VALIDATOR = "(0x0008,0x001c)"  # SyntheticData.


def errors(path):
    report = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace", check=False)
    lines = report.stderr.splitlines()
    assert any(line.endswith(("Image", "SR")) for line in lines), report.stderr
    return {line for line in lines if "Error" in line and _NEWER_THAN_THE_VALIDATOR not in line}
