"""A PET scanner, slice by slice: the model that both simulation and correction use."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from photopeak.core.arrays import FWHM_PER_SIGMA, Floats, Indices, in_blocks
from photopeak.core.errors import InputError
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.operators.osem import advance, interleave, osem, updates
from photopeak.core.pet.scatter import UNKNOWN_DETECTORS, Scatter, Traced, scatter_of

VOXEL_MM = 6.25
"""The grid on which density is estimated and the correction is worked out."""
_MM_PER_PS = 0.1499
_SUBSETS = 8
"""Smaller subsets than a scanner's would drift apart on data that no image explains."""
_USUAL_SCATTER = scatter_of(UNKNOWN_DETECTORS)


@dataclass(frozen=True)
class Timing:
    """What is known of a scan's time of flight. What is None is judged from the image."""

    used: bool | None = None
    resolution_ps: float | None = None

    def __post_init__(self) -> None:
        if self.resolution_ps is not None and not 150 <= self.resolution_ps <= 750:
            raise InputError(f"A timing resolution of {self.resolution_ps} is no scanner's. Give 150 to 750 ps, FWHM.")


UNKNOWN_TIMING = Timing()


@dataclass(frozen=True)
class Scanner:
    """Sinograms are [view, time bin, bin, z], and volumes [z, y, x] with `size` voxels a side."""

    size: int
    field_mm: float
    tof_ps: float | None = None
    """The timing resolution, FWHM."""
    scatter: Scatter = _USUAL_SCATTER
    views: int = 96
    updates: float = 36.0
    """How far its OSEM runs, in iterations times subsets. Only `imaged` uses it."""
    voxel_mm: float = VOXEL_MM
    slopes: tuple[float, ...] = ()
    """For lines that cross the slices: the views are gone through again and again, each with the next of these.

    Scatter cannot then be traced."""

    @cached_property
    def field(self) -> Field:
        return Field.disc(self.size, self.field_mm / self.voxel_mm)

    @cached_property
    def projector(self) -> LineProjector:
        tof_sigma = None if self.tof_ps is None else self.tof_ps * _MM_PER_PS / FWHM_PER_SIGMA / self.voxel_mm
        angles = np.resize(np.arange(self.views) * np.pi / self.views, len(self.slopes) or self.views)
        return LineProjector(self.field, angles, tof_sigma=tof_sigma, slopes=self.slopes or 0)

    def subsets(self, count: int = _SUBSETS) -> list[Indices]:
        return interleave(np.arange(len(self.projector.angles_rad)), count)

    def survival(self, density: Floats) -> Floats:
        """The chance that both photons of a pair leave unscattered, on each line."""
        lines = self.projector
        paths = LineProjector(Field.disc(self.size), lines.angles_rad, slopes=lines.slopes).project(density)
        paths *= np.hypot(1, lines.slopes)[:, None, None, None]
        return np.exp(paths * np.float32(-water_mu_per_cm(511) * self.voxel_mm / 10))

    def detect(self, activity: Floats, survival: Floats) -> tuple[Floats, Floats]:
        """The noise-free sinogram, and the part of it that is scatter."""
        in_blocks(operator.imul, trues := self.projector.project(activity), survival)
        scatter = self.scatter(trues, survival, self.voxel_mm)
        in_blocks(operator.iadd, trues, scatter)
        return trues, scatter

    def with_body(self, activity: Floats, density: Floats, survival: Floats) -> Scanner:
        """With its scatter traced through this body. That then follows small changes of activity at little cost."""
        if not isinstance(model := self.scatter, Traced):
            return self
        traced = model.total(model.singles(activity, density, self.voxel_mm, self.views), survival, self.voxel_mm)
        rough = replace(self, tof_ps=None).detect(activity, survival)[1]
        shape = traced / (rough + np.float32(1e-3) * rough.mean(axis=(0, 1, 2)) + np.float32(1e-20))

        def scatter(trues: Floats, survival: Floats, voxel_mm: float) -> Floats:
            in_blocks(operator.imul, found := model(trues, survival, voxel_mm), shape)
            return found

        return replace(self, scatter=scatter)

    def scatter_fraction(self, activity: Floats, density: Floats) -> float:
        """The share of all its counts that are scattered, which a few views give well enough."""
        quick = replace(self, tof_ps=None, views=6)
        survival = quick.survival(density)
        sinogram, scatter = quick.with_body(activity, density, survival).detect(activity, survival)
        return float(scatter.sum(dtype=np.float64) / sinogram.sum(dtype=np.float64))

    def reconstruct(
        self,
        sinogram: Floats,
        iterations: int,
        subsets: int,
        survival: Floats | None = None,
        scatter: Floats | None = None,
    ) -> Floats:
        """OSEM, corrected for whichever of attenuation and scatter is given."""
        pillars = osem(
            self.projector, sinogram, self.subsets(subsets), iterations, efficiency=survival, background=scatter
        )
        return self.field.unpack(pillars)

    def imaged(self, sinogram: Floats, survival: Floats | None = None, scatter: Floats | None = None) -> Floats:
        """As `reconstruct`, for this scanner's own number of updates, which need not be whole."""
        whole, rest = divmod(self.updates, 1)
        images = updates(self.projector, sinogram, self.subsets(), efficiency=survival, background=scatter)
        before = advance(images, int(whole)) * np.float32(1 - rest)
        return self.field.unpack(before + next(images) * np.float32(rest))
