"""A camera's sensitivity, which turns counts into becquerels."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from photopeak.core import calibration


@dataclass(frozen=True)
class Setup:
    """Everything that a sensitivity depends on."""

    manufacturer: str
    model: str
    serial_number: str
    station: str
    collimator: str
    isotope: str
    windows: str
    scatter: str


@dataclass(frozen=True)
class Calibration:
    setup: Setup
    cps_per_mbq: float
    scanned: str
    """When the phantom was, in ISO format."""

    def save(self, folder: Path) -> Path:
        return calibration.save(folder, "spect", self)


def _built(stored: dict[str, Any]) -> Calibration:
    if not 0 < (cps_per_mbq := float(stored["cps_per_mbq"])) < 1e6:
        raise ValueError
    return Calibration(Setup(**stored["setup"]), cps_per_mbq, str(stored["scanned"]))


def find(folder: Path, setup: Setup) -> Calibration | None:
    path = calibration.path_of(folder, "spect", setup)
    return calibration.load(path, "spect", _built) if path.is_file() else None
