"""The pairs of photons that scatter in the patient and are still counted. Sinograms are [view, time bin, bin, z]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np

from photopeak.core.arrays import Floats, blur, gaussian_matrix, mix
from photopeak.core.errors import InputError
from photopeak.core.pet.single_scatter import scattered_once
from photopeak.core.threads import map_each

type Scatter = Callable[[Floats, Floats, float], Floats]
"""From the true pairs, the chance of survival on each line, and the size of a bin in mm."""

_KEV = (300, 375, 425, 450)
_FITTED = {
    False: ((0.725, 0.461, 0.289, 0.203), (119, 85, 60, 49), (86, 73, 55, 43)),
    True: ((0.084, 0.068, 0.055, 0.046), (104, 77, 54, 43), (12, 12, 12, 12)),
}
"""Without septa and with them: `Compton`'s fields at each of those lower limits of the energy window."""
_TRACED = (1.227, 1.149, 1.12, 1.126), (0.466, 0.183, 0.086, 0.044), (307, 161, 92, 63)
"""Likewise `Traced`'s last three, without septa."""
_AGAIN_ALONG_MM = 60.0
_USUAL_KEV = {False: 425, True: 375}
_IN_A_REAL_GANTRY = {False: 1.15, True: 1.5}
"""A gantry and its septa scatter too, which the fit leaves out. See docs/pet.md for the sources."""
_REROUTED = 0.19
"""A scattered photon meets the tissue on its new line. So this share of a pair's attenuation is that line's."""
_BED_MM = 120.0


@dataclass(frozen=True)
class Detectors:
    """What a header and a calibration say of the scatter that is in an image. What is None is not said."""

    septa: bool | None = None
    least_kev: float | None = None
    """The lower limit of the energy window."""
    subtracted: bool = False
    factor: float = 1.0
    """How much scatter this scanner has, relative to what the other fields imply."""

    def __post_init__(self) -> None:
        if self.least_kev is not None and not 200 <= self.least_kev <= 500:
            raise InputError(f"An energy window from {self.least_kev} is no PET scanner's. Give 200 to 500 keV.")
        if not 0 <= self.factor <= 5:
            raise InputError(f"A scatter factor of {self.factor} is no PET scanner's. Give 0 to 5.")

    @property
    def window_kev(self) -> float:
        return self.least_kev or _USUAL_KEV[bool(self.septa)]

    @property
    def over_ideal(self) -> float:
        """The scatter in the image, relative to an ideal ring's."""
        return 0 if self.subtracted else self.factor * _IN_A_REAL_GANTRY[bool(self.septa)]


UNKNOWN_DETECTORS = Detectors()


def _factors(matrix: Floats) -> tuple[Floats, Floats]:
    """A tall matrix and a wide one whose product is `matrix`, to a millionth.

    So wide a blur is all in a few of the bins' combinations, which are far less work than the bins.
    """
    left, sizes, right = np.linalg.svd(matrix.astype(np.float64))
    kept = sizes > 1e-6 * sizes[0]
    return (left[:, kept] * sizes[kept]).astype(np.float32), right[kept].astype(np.float32)


@lru_cache(maxsize=8)
def _spread(size: int, sigma: float, *, continued: bool) -> Floats:
    """A blur of values that are zero past either end, or if they are `continued` stay as they are there."""
    reach = int(4 * sigma) + 1
    wide = gaussian_matrix(size + 2 * reach, sigma)[reach:-reach]
    matrix = wide[:, reach:-reach].copy()
    if continued:
        matrix[:, 0] += wide[:, :reach].sum(axis=1)
        matrix[:, -1] += wide[:, -reach:].sum(axis=1)
    return matrix


@dataclass(frozen=True)
class Compton:
    """The true pairs on each line give rise to scatter in proportion to the tissue on it, and that spreads.

    Its fields were fitted as `Traced`'s are. Calibrations depend on them.
    """

    strength: float
    """Scattered pairs for each true one, in each mean free path."""
    across_mm: float
    """The standard deviation of their spread across the detector."""
    along_mm: float

    @classmethod
    def of(cls, detectors: Detectors) -> Self:
        fitted = _FITTED[bool(detectors.septa)]
        strength, across_mm, along_mm = (float(np.interp(detectors.window_kev, _KEV, one)) for one in fitted)
        return cls(strength * detectors.over_ideal, across_mm, along_mm)

    def __call__(self, trues: Floats, survival: Floats, voxel_mm: float) -> Floats:
        (_, times, bins, slices), scatter = trues.shape, np.empty_like(trues)
        widen, narrow = _factors(_spread(bins, self.across_mm / voxel_mm, continued=False))
        timing, along = gaussian_matrix(times, 1), _spread(slices, self.along_mm / voxel_mm, continued=True)

        def spread(view: int) -> None:  # One view stays in the cache, and a whole sinogram does not.
            paths = -np.log(survival[view])
            rerouted = np.exp(np.float32(_REROUTED) * paths)
            few = mix(mix(mix(trues[view] * (paths * rerouted), narrow, 1), along, 2), timing, 0)
            np.multiply(np.maximum(widen @ few, 0), np.float32(self.strength) / rerouted, out=scatter[view])

        map_each(spread, range(len(trues)))
        return scatter


@dataclass(frozen=True)
class Traced:
    """Single scatter, traced through the body, and a blur of it for the pairs that scatter again.

    `python -m benchmarks.scatter fit` fits its last three fields to photons that are followed one by one.
    """

    rough: Compton
    """It stands in until `Scanner.with_body` is called."""
    least_kev: float
    once: float
    again: float
    """For each mean free path on the line."""
    across_mm: float

    def __call__(self, trues: Floats, survival: Floats, voxel_mm: float) -> Floats:
        return self.rough(trues, survival, voxel_mm)

    def singles(self, activity: Floats, density: Floats, voxel_mm: float, views: int) -> Floats:
        return scattered_once(activity, density, voxel_mm, views, self.least_kev)

    def total(self, singles: Floats, survival: Floats, voxel_mm: float) -> Floats:
        across = _spread(singles.shape[2], self.across_mm / voxel_mm, continued=False)
        along = _spread(singles.shape[3], _AGAIN_ALONG_MM / voxel_mm, continued=True)
        return self.once * singles + self.again * mix(mix(singles * -np.log(survival), across, 2), along, 3)


def scatter_of(detectors: Detectors) -> Compton | Traced:
    """Behind septa the patient explains under half of it, so it is not traced through the body."""
    rough, kev, share = Compton.of(detectors), detectors.window_kev, detectors.over_ideal
    if detectors.septa or not share:
        return rough
    once, again, across_mm = (float(np.interp(kev, _KEV, one)) for one in _TRACED)
    return Traced(rough, kev, once * share, again * share, across_mm)


@dataclass(frozen=True)
class EvenFraction:
    """A blur that is the same share of every bed's counts. Calibrations from before release 0.9 were made with it."""

    fraction: float
    along_mm: float

    @classmethod
    def of(cls, detectors: Detectors, seen: float) -> Self:
        """The fraction that was `seen`, within the header's bounds. Septa also confine it to its own slice."""
        bounds = {True: (0.1, 0.2), False: (0.25, 0.5), None: (0.03, 0.5)}[detectors.septa]
        fraction = float(np.clip(seen, *((0.03, 0.08) if detectors.subtracted else bounds)))
        return cls(fraction, float(np.interp(fraction, (0.2, 0.3), (18, 50))))

    def __call__(self, trues: Floats, survival: Floats, voxel_mm: float) -> Floats:
        sigmas = 1.0, 70 / voxel_mm, self.along_mm / voxel_mm
        timing, across, along = map(gaussian_matrix, trues.shape[1:], sigmas, strict=True)
        widen, narrow = _factors(across)

        def blurred(view: int) -> tuple[Floats, Floats]:
            few = mix(trues[view] * (0.5 - np.log(survival[view])), narrow, 1)
            return mix(mix(few, along, 2), timing, 0), trues[view].sum(axis=(0, 1))

        few, true_totals = map(np.stack, zip(*map_each(blurred, range(len(trues))), strict=True))
        totals = true_totals.sum(axis=0), widen.sum(axis=0) @ few.sum(axis=(0, 1))
        true_total, spread_total = (blur(one, _BED_MM / voxel_mm) for one in totals)
        few *= np.float32(self.fraction / (1 - self.fraction)) * true_total / (spread_total + np.float32(1e-20))
        spread = np.empty_like(trues)
        map_each(lambda view: np.maximum(widen @ few[view], 0, out=spread[view]), range(len(trues)))
        return spread
