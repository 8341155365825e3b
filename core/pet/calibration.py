"""What turns a corrected image into Bq/mL, for one scanner and protocol."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from enum import IntEnum
from pathlib import Path
from typing import Any

import numpy as np

from photopeak.core import calibration
from photopeak.core.errors import InputError
from photopeak.core.pet.couch import SECTION_SHAPE
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.scanner import Timing
from photopeak.core.pet.scatter import Detectors


class Method(IntEnum):
    """The forms of the correction. Each has its own scale, so a calibration keeps the one that it was made with."""

    CONVERGED = 1
    """As the next, but it takes the scanner's OSEM to have converged, and leaves the lungs as estimated."""
    UNFRAMED = 2
    """As the next, but the networks see the whole of each slice."""
    FRAMED = 3
    """As the next, but it ignores the scanner's filter, and interpolates the field with no adjustment."""
    MATCHED = 4
    """As the next, but no haze is put round a head's field, and with time of flight scatter is left as estimated."""
    WIDENED = 5
    """As the next, but scatter is an even fraction of the counts, which the network estimates."""
    COMPTON = 6
    """As the next, but scatter is a blur of the true pairs, and its strength is the header's."""
    TRACED = 7
    """As the next, but fine detail is multiplied by the same field as its background."""
    DETAILED = 8
    """As the next, but without time of flight the field is adjusted before the detail is added, the lungs are thinned,
    and the last revision is of both the image and its mirror image."""
    REFITTED = 9
    """As the next, but where the header is silent on septa, the density model alone judges that."""
    SCREENED = 10


NEWEST_METHOD = max(Method)
FORMER_MODEL = "035ce884783dc3d207647355764f48342127f0666abfd5f6c9eb1f2659be235d"
"""The hash of the weights of releases 0.4 to 0.11, which still ship for the calibrations that were made with them."""


@dataclass(frozen=True)
class Setup:
    """Everything that the scale of a corrected image may depend on."""

    scanner: str
    software: str
    units: str
    corrections: str
    reconstruction: str
    grid: str
    half_life: str
    frame_seconds: str
    """Empty where the units are a rate."""
    model: str


@dataclass(frozen=True)
class Calibration:
    setup: Setup
    bq_per_ml: float
    """For one unit of the corrected image."""
    studies: int
    spread_percent: float | None
    """The standard deviation between the studies' own factors."""
    couch: list[list[float]] | None
    """See `couch.cross_section`."""
    method: Method = NEWEST_METHOD
    tof_ps: float | None = None
    """The scanner's timing resolution, if that was known when the factor was measured. The scale depends on it."""
    least_kev: float | None = None
    """Likewise, the lower limit of its energy window."""
    scatter_factor: float = 1.0
    """See `Detectors.factor`."""
    gantry: Gantry | None = None
    """The one whose steep lines were allowed for. The scale depends on it."""

    def save(self, folder: Path) -> Path:
        return calibration.save(folder, "pet", self)


def _built(stored: dict[str, Any]) -> Calibration:
    factor, couch = float(stored["bq_per_ml"]), stored["couch"]
    method, tof_ps = (stored["method"], stored["tof_ps"]) if stored["format"] >= 3 else (stored["format"], None)
    least_kev = stored["least_kev"] if stored["format"] >= 6 else None
    scatter = stored["scatter_factor"] if stored["format"] >= 7 else 1.0
    gantry = Gantry(**stored["gantry"]) if stored["format"] >= 11 and stored["gantry"] is not None else None
    Timing(resolution_ps=tof_ps)  # These refuse what no scanner has.
    Detectors(least_kev=least_kev, factor=scatter)
    if not 0 < factor < np.inf or not (couch is None or np.isfinite(np.reshape(couch, SECTION_SHAPE)).all()):
        raise ValueError
    setup, studies, spread = Setup(**stored["setup"]), int(stored["studies"]), stored["spread_percent"]
    return Calibration(setup, factor, studies, spread, couch, Method(method), tof_ps, least_kev, scatter, gantry)


def find(folder: Path, setup: Setup) -> Calibration | None:
    path = calibration.path_of(folder, "pet", setup)
    return calibration.load(path, "pet", _built) if path.is_file() else None


def remove_former(folder: Path, setup: Setup) -> None:
    """A calibration with the shipped weights replaces one with those that shipped before."""
    calibration.path_of(folder, "pet", replace(setup, model=FORMER_MODEL)).unlink(missing_ok=True)


def nearest_differences(folder: Path, setup: Setup) -> list[str]:
    """How this set-up differs from the nearest that its scanner has a calibration for, if it has any."""
    mine, others = asdict(setup), []
    for path in folder.glob("pet-*.json"):
        with suppress(InputError):  # A damaged one holds only the scans that it was made for.
            others.append(calibration.load(path, "pet", _built).setup)
    differences = (
        [key.replace("_", " ") for key, value in asdict(other).items() if value != mine[key]]
        for other in others
        if other.scanner == setup.scanner
    )
    return min(differences, key=len, default=[])
