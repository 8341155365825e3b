"""The blur of a parallel-hole collimator."""

from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import FWHM_PER_SIGMA, Floats
from photopeak.core.materials import lead_mu_per_cm


@dataclass(frozen=True)
class Response:
    """A Gaussian that widens with distance from the collimator's face."""

    hole_mm: float
    length_mm: float
    energy_kev: float
    intrinsic_fwhm_mm: float = 3.8

    @property
    def effective_length_mm(self) -> float:
        """The length, less what photons cut through at each end."""
        return self.length_mm - 20 / lead_mu_per_cm(self.energy_kev)

    def sigma_mm(self, distance_mm: Floats) -> Floats:
        geometric = self.hole_mm * (1 + np.maximum(distance_mm, 0) / self.effective_length_mm)
        return np.hypot(geometric, self.intrinsic_fwhm_mm) / FWHM_PER_SIGMA


@dataclass(frozen=True)
class Collimator:
    hole_mm: float
    length_mm: float
    intrinsic_fwhm_mm: float = 3.8

    def at(self, energy_kev: float) -> Response:
        return Response(self.hole_mm, self.length_mm, energy_kev, self.intrinsic_fwhm_mm)
