"""Effective source scatter estimation (ESSE), after Frey and Tsui.

A kernel says where, around a point source in water, photons scatter for the last time towards the detector. The
activity convolved with it, times the density, is an effective source, which is projected with attenuation. Scatter is
smooth, so this is done on a coarse grid and for a few views, and interpolated.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from photopeak.core.arrays import Floats, blur, centred, mix, resampling_matrix
from photopeak.core.operators import kernels
from photopeak.core.operators.field import Field
from photopeak.core.simulation.monte_carlo import cross_sections, scan, transport
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import Phantom
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Window
from photopeak.core.spect.projector import depth_profile
from photopeak.core.threads import map_each

VOXEL_MM = 12.0
_STEP_RAD = np.radians(15)
_DEPTH_REACH, _SIDE_REACH = 26, 12
"""Of the kernel, in voxels."""
_BEYOND = 4
"""The patient is taken to go on unchanged for this many voxels past each end."""
_MEASURED_SIGMA_MM = 10.0
_PHOTONS, _DIRECTIONS, _TYPICAL_PATH_MM = 40_000, 8, 100.0


@dataclass(frozen=True, eq=False)
class Kernel:
    values: Floats
    """[depth, across, z], about the source in the middle, for each primary count that the source would give in air."""
    mu_per_mm: float
    """In water, of the scattered photons that the window takes."""


@lru_cache(maxsize=16)
def kernel(lines: scan.Emissions, window: Window, collimator: Collimator) -> Kernel:
    """From a point source in a sea of water. Photons of higher lines that scatter down into the window count too."""
    camera, rng = Camera(collimator, septa_mm=0), np.random.default_rng(0)
    least_kev, sea = camera.least_kev([window]), Phantom(np.ones((1, 1, 1)), np.ones((1, 1, 1)), 2000.0)
    emissions = scan.emit(rng, sea, tuple(line for line in lines if line[0] > least_kev), _PHOTONS)
    emissions[:, :3] = rng.uniform(-VOXEL_MM / 2, VOXEL_MM / 2, (_PHOTONS, 3)) * (1, 1, 0)
    tables = (cross_sections.water(), cross_sections.form_factor(), camera.counted([window], max(lines)[0]))

    def seen(sites: Floats, path_mm: float, directions: int) -> Floats:
        planes = np.zeros((2 * _DEPTH_REACH + 1, *[2 * _SIDE_REACH + 1] * 2, 1), np.float32)
        paths = np.full((2, 2, 1), path_mm, np.float32)
        for angle in np.arange(directions) * 2 * np.pi / directions:
            transport.force(sites, angle, paths, VOXEL_MM, *tables, (VOXEL_MM, VOXEL_MM), planes)
        return planes[..., 0] / directions

    sites = scan.follow(rng, emissions, sea, least_kev)
    values = seen(sites, 0, _DIRECTIONS) / seen(emissions, 0, 1).sum()
    values = (values + values[:, ::-1] + values[:, :, ::-1] + values[:, ::-1, ::-1]) / 4
    mu_per_mm = np.log(seen(sites, 0, 1).sum() / seen(sites, _TYPICAL_PATH_MM, 1).sum()) / _TYPICAL_PATH_MM
    return Kernel((values + values.transpose(0, 2, 1)) / 2, float(mu_per_mm))


class Esse:
    """Call it with a volume [row, y, x], for the scattered counts [view, row, column] that it would cause."""

    def __init__(self, kernel: Kernel, density: Floats, angles_rad: Floats, pixel_mm: float) -> None:
        rows, _, columns = density.shape
        offsets = centred(columns, pixel_mm)
        reach_mm = np.hypot(offsets[:, None], offsets)[density.max(axis=0) > 0.1].max(initial=0)
        size = 2 * int(min(reach_mm, offsets[-1]) / VOXEL_MM + 2)
        self._field, slices = Field.disc(size), int(rows * pixel_mm / VOXEL_MM) + 1 + 2 * _BEYOND
        fine, coarse = (centred(rows, pixel_mm), offsets), (centred(slices, VOXEL_MM), centred(size, VOXEL_MM))
        self._down = [resampling_matrix(fine[i], coarse[i], extend=not i) for i in (0, 1, 1)]
        self._up = [resampling_matrix(coarse[i], fine[i]) for i in (0, 1)]
        count = min(len(angles_rad), int(np.ptp(angles_rad) / _STEP_RAD) + 2)
        self._angles = np.linspace(angles_rad[0], angles_rad[-1], count)
        self._between = resampling_matrix(self._angles, angles_rad, extend=True)

        pillars = self._coarse(density)
        self._escaping = [self._escape(self._turned(pillars, angle), kernel, pixel_mm) for angle in self._angles]
        reaches = (_DEPTH_REACH, _SIDE_REACH, _SIDE_REACH)
        sizes = zip(self._escaping[0].shape, reaches, strict=True)
        self._padded = [fft.next_fast_len(max(size, reach + 1) + reach, real=True) for size, reach in sizes]
        spread = np.pad(kernel.values, [(0, n - m) for n, m in zip(self._padded, kernel.values.shape, strict=True)])
        self._spectrum = fft.rfftn(np.roll(spread, np.negative(reaches), (0, 1, 2)))

    def _coarse(self, volume: Floats) -> Floats:
        for axis, matrix in enumerate(self._down):
            volume = mix(volume, matrix, axis)
        return self._field.pack(volume)

    def _turned(self, pillars: Floats, angle: float) -> Floats:
        """[depth, across, z], with a guard bin at each end of the first two."""
        planes = np.zeros((self._field.size + 2, self._field.size + 2, pillars.shape[1]), np.float32)
        kernels.spread(pillars, self._field.positions, float(angle), depth_profile(self._field), None, planes)
        return planes

    @staticmethod
    def _escape(density: Floats, kernel: Kernel, pixel_mm: float) -> Floats:
        """What each voxel of the convolved activity adds to a view."""
        kernels.accumulate(path := density.copy())
        return density * np.exp(path * np.float32(-kernel.mu_per_mm * VOXEL_MM)) * np.float32(VOXEL_MM / pixel_mm)

    def __call__(self, volume: Floats) -> Floats:
        pillars = self._coarse(volume)

        def view(index: int) -> Floats:
            escaping, spectrum = (
                self._escaping[index],
                fft.rfftn(self._turned(pillars, self._angles[index]), self._padded),
            )
            source = fft.irfftn(spectrum * self._spectrum, self._padded)[tuple(map(slice, escaping.shape))]
            return np.einsum("daz,daz->za", source, escaping)[:, 1:-1]

        views = np.maximum(np.stack(map_each(view, range(len(self._angles)))), 0)
        return mix(mix(mix(views, self._between, 0), self._up[0], 1), self._up[1], 2)


def tracking(model: Esse, counts: Floats, pixel_mm: float) -> Callable[[Floats], Floats]:
    """The model, for a reconstruction of `counts` that asks it again after each pass.

    A volume that was fitted with too little scatter predicts too much. Where scatter outweighs the primary counts
    that swing would grow, so each answer shares out the measured counts between the two. Once settled, it is the
    model's own.
    """
    measured = blur(counts, *[_MEASURED_SIGMA_MM / pixel_mm] * 2) + np.float32(1e-6 * counts.mean())
    scatter: Floats = np.zeros_like(measured)

    def estimate(volume: Floats) -> Floats:
        nonlocal scatter
        predicted = model(volume)
        scatter = predicted * measured / (np.maximum(measured - scatter, np.float32(0.05) * measured) + predicted)
        return scatter

    return estimate
