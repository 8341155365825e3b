"""The collimator and the crystal: which photons are counted, and in which window."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from photopeak.core.arrays import FWHM_PER_SIGMA, Floats
from photopeak.core.simulation.monte_carlo import transport
from photopeak.core.simulation.monte_carlo.cross_sections import ENERGIES_KEV, STEP_KEV, iodide
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Window

_HEXAGONAL = 0.26
_CRYSTAL_PHOTONS, _CRYSTAL_STEP_KEV = 20_000, 20.0


@dataclass(frozen=True)
class Camera:
    """One head with hexagonal holes, whose septa no photon crosses."""

    collimator: Collimator
    septa_mm: float
    crystal_mm: float = 9.5
    energy_fwhm_percent: float = 9.5
    """At 140 keV. The width grows as the root of the energy."""

    def energy_sigma_kev(self, energy_kev: Floats | float) -> Floats:
        return self.energy_fwhm_percent / 100 / FWHM_PER_SIGMA * np.sqrt(140 * np.maximum(energy_kev, 1))

    def least_kev(self, windows: Sequence[Window]) -> float:
        """No photon of less energy is counted."""
        lowest = min(window.lower_kev for window in windows)
        return max(lowest - 3.5 * float(self.energy_sigma_kev(lowest)), 30)

    @property
    def passed(self) -> float:
        """The share of an isotropic source's photons that the collimator lets through, at any distance."""
        hole_mm = self.collimator.hole_mm
        return (_HEXAGONAL * hole_mm**2 / self.collimator.length_mm / (hole_mm + self.septa_mm)) ** 2

    def counted(self, windows: Sequence[Window], most_kev: float) -> Floats:
        """[energy, window]: the chance that a photon from a source in air is counted."""
        sigma = self.energy_sigma_kev(ENERGIES_KEV)

        def below(limit_kev: float) -> Floats:
            return special.ndtr((limit_kev - ENERGIES_KEV) / sigma)

        accepted = [np.sum([below(high) - below(low) for low, high in window.ranges_kev], axis=0) for window in windows]
        counted, crystal = np.zeros((len(ENERGIES_KEV), len(windows)), np.float32), iodide()
        # What escapes the crystal changes slowly with energy, so a few energies are followed, and blended.
        first, last = int(self.least_kev(windows) / _CRYSTAL_STEP_KEV), int(most_kev / _CRYSTAL_STEP_KEV) + 1
        for index in range(max(first, 2), last + 1):
            energy_kev, rng = index * _CRYSTAL_STEP_KEV, np.random.default_rng(index)
            losses = transport.crystal_losses(rng, energy_kev, self.crystal_mm, crystal, _CRYSTAL_PHOTONS)
            losses = losses[: int(energy_kev / STEP_KEV) + 1] * self.passed
            near = np.clip(1 - np.abs(ENERGIES_KEV - energy_kev) / _CRYSTAL_STEP_KEV, 0, 1)
            for column, chances in zip(counted.T, accepted, strict=True):
                column += near * np.convolve(chances, losses)[: len(near)]
        return np.where(counted > 1e-12, counted, np.float32(0))

    def sensitivity(self, lines: Sequence[tuple[float, float]], window: Window) -> float:
        """Counts per second for each Bq in air. `lines` are keV and photons per decay."""
        counted = self.counted([window], max(lines)[0])
        return float(sum(counted[round(energy_kev / STEP_KEV), 0] * photons for energy_kev, photons in lines))
