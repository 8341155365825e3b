"""Which of the lines that cross the slices a scanner counts."""

import math
from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import Floats
from photopeak.core.errors import InputError

LENGTHS_MM, DIAMETERS_MM, ACCEPTANCES_DEG = (100, 2500), (500, 1200), (5, 90)
"""The least and the most that a scanner has."""
LONG_MM = 240.0
"""In a shorter gantry the lines are too nearly level for their slopes to matter."""
_LEAST_STEP, _MOST_STEP = 0.35, 0.95
"""From one bed to the next, as a share of the gantry's length."""


@dataclass(frozen=True)
class Gantry:
    """A cylinder of detectors."""

    length_mm: float
    """Its axial field of view."""
    diameter_mm: float
    acceptance_deg: float = 90.0
    """Steeper lines are left out of the reconstruction."""

    def __post_init__(self) -> None:
        for (name, value), (least, most) in zip(
            vars(self).items(), (LENGTHS_MM, DIAMETERS_MM, ACCEPTANCES_DEG), strict=True
        ):
            if not least <= value <= most:
                raise InputError(f"No PET scanner's {name} is {value:g}. Give {least} to {most}.")

    @property
    def steepest_deg(self) -> float:
        return min(self.acceptance_deg, math.degrees(math.atan(self.length_mm / self.diameter_mm)))

    def stops_mm(self, series_mm: float, beds: int) -> tuple[Floats, float]:
        """Where its middle stopped, about that of the series, and how far it moved about each of those places.

        A series that it could hold is taken to lie in its middle. If `beds` cannot be right, it moved evenly.
        """
        travel_mm = max(series_mm - self.length_mm, 0)
        if beds > 1 and _LEAST_STEP <= travel_mm / (beds - 1) / self.length_mm <= _MOST_STEP:
            return np.linspace(-travel_mm / 2, travel_mm / 2, beds), 0.0
        return np.zeros(1), travel_mm

    def exposure(self, slopes: Floats, bins_mm: Floats, z_mm: Floats, travel_mm: float) -> Floats:
        """[view, 1, bin, z]: the share of the scan for which a line has detectors at both ends.

        The gantry's middle moves evenly over `travel_mm`, about z = 0.
        """
        half_mm = np.sqrt(np.maximum(self.diameter_mm**2 / 4 - bins_mm**2, 0))
        spare_mm = (self.length_mm / 2 - np.abs(slopes)[:, None] * half_mm)[:, None, :, None]
        first, last = np.maximum(z_mm - spare_mm, -travel_mm / 2), np.minimum(z_mm + spare_mm, travel_mm / 2)
        return (np.maximum(last - first, 0) / travel_mm).astype(np.float32)
