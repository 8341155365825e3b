"""A correction as factors on the scanner model's grid, and how they are applied to an image on its own finer one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from photopeak.core.arrays import Floats, blur, faint
from photopeak.core.pet.extent import measured_slices
from photopeak.core.volume import Grid, Volume

_DETAIL_SIGMA_MM = 3.1
"""What this blur takes out of an image, the scanner model's grid is too coarse to show."""


def correction_field(uncorrected: Floats, corrected: Floats, sigma: float = 0.6) -> Floats:
    """The factor that turns one image into the other, when both are smoothed by `sigma` voxels."""
    before, after = (blur(image, sigma, sigma, sigma) for image in (uncorrected, corrected))
    return after / (before + faint(before, 1e-3))


@dataclass(frozen=True, eq=False)
class Correction:
    field: Floats
    """[z, y, x]: what the uncorrected image is to be multiplied by."""
    solution: Floats
    """[z, y, x]: the corrected image that it aims at. Where the uncorrected one is black, this only bounds it."""
    misfit_percent: float
    """How far the uncorrected image that the result would give is from the real one, inside the body."""
    steep: bool = False
    """Whether it is unsmoothed, and so best interpolated by its logarithm."""
    adjustments: int = 0
    """See `_multiplied`."""
    refits: int = 0
    """See `_refitted`."""
    gain: Floats | None = None
    """[z, y, x]: what the image's fine detail is multiplied by instead. See `detail`."""

    def changed(self, change: Callable[[Floats], Floats]) -> Correction:
        """With the same change to both factors."""
        return replace(self, field=change(self.field), gain=None if self.gain is None else change(self.gain))

    def applied(self, image: Volume, affine: Floats) -> Floats:
        """The corrected image, given where the factors lie."""
        grid = Grid(self.field.shape, affine)
        values = self._multiplied(image, grid)
        if self.gain is not None:
            part = measured_slices(image)
            measured = image.slab(part.start, part.stop)
            detailed = Volume(_with_detail(values[part], measured, self.gain, grid), measured.affine)
            values[part] = (self._refitted if self.refits else _cut_off)(detailed, measured, grid)
        return values

    def _shortfall(self, image: Volume, grid: Grid) -> Callable[[Floats], Floats]:
        """What the field asks of each of its voxels, over a result's mean there."""
        wanted = self.field * np.maximum(image.resampled(grid).values, 0)
        floor = faint(wanted, 0.01)
        return lambda values: (wanted + floor) / (Volume(values, image.affine).resampled(grid).values + floor)

    def _multiplied(self, image: Volume, grid: Grid) -> Floats:
        """The image times the field.

        The field dips where the image peaks, and interpolation fills in the dips. That would brighten small lesions
        and the lungs, so the field is adjusted until the result, averaged over its voxels, is what it asks for.
        """

        def multiplied(field: Floats) -> Floats:
            values = _finer(np.log(field + np.float32(1e-3)) if self.steep else field, grid, image)
            values = np.exp(values, out=values) if self.steep else values
            return np.maximum(np.multiply(values, image.values, out=values), 0, out=values)

        field = self.field
        if not self.adjustments:
            return multiplied(field)
        shortfall = self._shortfall(image, grid)
        for _ in range(self.adjustments):
            field = field * shortfall(multiplied(field)).clip(0.3, 3)
        return multiplied(field)

    def _refitted(self, detailed: Volume, image: Volume, grid: Grid) -> Floats:
        """The same adjustment, made last. Taking the background has blurred small lesions and the lungs' edges."""
        values, shortfall = detailed.values, self._shortfall(image, grid)
        values *= (values > 0) & (image.values > 0)
        for _ in range(self.refits):
            values *= _finer(shortfall(values).clip(0.5, 2), grid, image)
        return values


def _finer(coarse: Floats, grid: Grid, like: Volume) -> Floats:
    return Volume(coarse, grid.affine).resampled(like.grid, extend=True).values


def _with_detail(multiplied: Floats, image: Volume, gain: Floats, grid: Grid) -> Floats:
    """The background of `multiplied`, with the detail of `image` times `gain`."""
    sigmas = _DETAIL_SIGMA_MM / image.grid.voxel_mm
    values = blur(image.values, *sigmas)
    np.subtract(image.values, values, out=values)
    values *= _finer(gain, grid, image)
    return np.add(values, blur(multiplied, *sigmas), out=values)


def _cut_off(detailed: Volume, image: Volume, grid: Grid) -> Floats:
    """Noise dips below zero in the lungs, and cutting that off must not raise their mean."""

    def local_mean() -> Floats:
        return blur(detailed.resampled(grid).values, 1, 1, 1)

    values, before = detailed.values, local_mean()
    values *= (values > 0) & (image.values > 0)
    floor = faint(after := local_mean(), 1e-3)
    return np.multiply(values, _finer(((before + floor) / (after + floor)).clip(0, 1), grid, image), out=values)
