import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.data import program

ROOT = Path(__file__).parents[1]
MAY_IMPORT = {
    "core": {"core"},
    "config": {"config"},
    "models": {"core", "models"},
    "daemon": {"core", "config", "models", "daemon"},
}
ONLY_IN = {"pydicom": ("core/dicom", "daemon"), "highdicom": ("core/dicom", "daemon"), "pynetdicom": ("daemon",)}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_run_one_way(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for top, *rest in (name.split(".") for name in imports(path)):
            assert top != "photopeak" or rest[0] in MAY_IMPORT[folder], path
            assert str(path.relative_to(ROOT)).startswith(ONLY_IN.get(top, "")), path


def test_simulation_and_training_need_no_dicom_or_service_library():
    absent = ["pydicom", "highdicom", "pynetdicom", "pydantic", "structlog", "nibabel", "typer", "rich", "matplotlib"]
    absent += ["threadpoolctl"]
    modules = "photopeak.core.simulation.sets, photopeak.models.training, "
    modules += "photopeak.models.views.task, photopeak.models.density.task, photopeak.models.screen.task"
    script = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {modules}"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_every_package_is_installed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = [path.parent.relative_to(ROOT) for folder in MAY_IMPORT for path in (ROOT / folder).rglob("__init__.py")]
    assert sorted(listed) == sorted(".".join(("photopeak", *path.parts)) for path in found)


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "systemd/photopeak.service").read_text()
    (tmp_path / "photopeak.service").write_text(unit.replace("/opt/photopeak/bin", str(Path(sys.executable).parent)))
    checked = subprocess.run(
        [program("systemd-analyze"), "verify", tmp_path / "photopeak.service"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (checked.returncode, [line for line in checked.stderr.splitlines() if "photopeak" in line]) == (0, [])
