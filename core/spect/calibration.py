"""A camera's sensitivity, which turns counts into becquerels."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

from photopeak.core.errors import InputError

FORMAT = 1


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

    @property
    def file_name(self) -> str:
        return f"spect-{hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()[:16]}.json"


@dataclass(frozen=True)
class Calibration:
    setup: Setup
    cps_per_mbq: float
    scanned: str
    """When the phantom was, in ISO format."""

    def save(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / "partial"
        partial.write_text(json.dumps({"format": FORMAT} | asdict(self), indent=2))
        return partial.replace(folder / self.setup.file_name)


def find(folder: Path, setup: Setup) -> Calibration | None:
    path = folder / setup.file_name
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{path} was written by a later Photopeak. Upgrade, or calibrate again.")
        calibration = Calibration(Setup(**stored["setup"]), float(stored["cps_per_mbq"]), str(stored["scanned"]))
        if calibration.setup == setup and 0 < calibration.cps_per_mbq < 1e6:
            return calibration
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        pass
    raise InputError(f"The calibration {path} is damaged. Run `photopeak calibrate spect` again.")
