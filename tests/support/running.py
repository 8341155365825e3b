"""Running Photopeak's commands in this process."""

import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from unittest.mock import patch

import pydicom

from photopeak.daemon.cli import main
from tests.support import camera
from tests.support.peers import toml


@dataclass
class Ran:
    code: int
    out: str
    err: str

    def refused(self, *words):
        assert self.code == 2, self
        assert len(self.err.strip().splitlines()) == 1, self.err
        for word in words:
            assert word in self.err


def cli(*arguments):
    out, err, code = StringIO(), StringIO(), 0
    with patch.object(sys, "argv", ["photopeak", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    return Ran(code, out.getvalue(), err.getvalue())


def inspect(*arguments):
    ran = cli("inspect", *arguments, "--json")
    assert ran.code == 0, ran
    return json.loads(ran.out)


def spect_config(folder, tables=None, **options):
    route = {"name": "spect", "match": {"Modality": "NM"}, "engine": "spect", "spect": {"synthesis": False} | options}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "c.toml").write_text(toml({"node": {"data_dir": "data"}, "routes": [route]} | (tables or {})))
    return folder / "c.toml"


def results(out):
    """Each subfolder's datasets, by the name of its output."""
    found = {}
    for folder in sorted(out.iterdir()):
        found.setdefault(folder.name[:-11], []).extend(map(pydicom.dcmread, sorted(folder.glob("*.dcm"))))
    return found


def process(folder, *datasets, config=None, **options):
    """Process these datasets, by default with synthesis off."""
    camera.save(folder / "in", *datasets)
    ran = cli("process", folder / "in", "--out", folder / "out", "--config", config or spect_config(folder, **options))
    assert ran.code == 0, ran
    return results(folder / "out")


def refusal(folder, *datasets):
    camera.save(folder / "in", *datasets)
    ran = cli("process", folder / "in", "--out", folder / "out")
    assert not (folder / "out").exists()
    return ran


def record(dataset):
    return json.loads(dataset.private_block(0x0077, "PHOTOPEAK 1")[0x01].value)
