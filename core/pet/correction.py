"""Attenuation and scatter correction of an image that was reconstructed without them.

The scanner's OSEM stopped near a fixed point: with P the projector and u the uncorrected image,

    P'(y / Pu) = P'1.

The sinogram y is gone, but it was survival * Px + scatter for the true activity x. Putting that in its place leaves
an equation for x, which is solved here by multiplicative updates. It does not depend on how many iterations the
scanner ran. Reconstructing Pu as if it were y would be simpler, but Pu lacks whatever no image could explain.
"""

import numpy as np

from photopeak.core.arrays import Floats, Progress, blur, no_progress, slabs
from photopeak.core.operators.field import Field
from photopeak.core.operators.osem import interleave
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.volume import Grid, Volume

_SUBSETS = 12
_FIELD_SIGMA = 0.6
"""In voxels: the smoothing of both images before their ratio is taken."""
_SMALLEST_SIZE, _LARGEST_SIZE = 96, 112
_LONGEST_SLAB, _MARGIN = 160, 16
"""In slices. Slabs bound the sinograms' memory. Only scatter joins slices, and little comes from past the margin."""


def _working_grid(grid: Grid) -> tuple[Grid, float]:
    extent_mm = grid.voxel_mm * grid.shape
    size = int(np.clip(2 * np.ceil(extent_mm[1:].max() / VOXEL_MM / 2 - 0.01), _SMALLEST_SIZE, _LARGEST_SIZE))
    shape = np.array([max(1, round(extent_mm[0] / VOXEL_MM)), size, size])
    affine = grid.affine.copy()
    affine[:3, :3] *= VOXEL_MM / grid.voxel_mm
    affine[:3, 3] = grid.position_mm(*(np.array(grid.shape) - 1) / 2) - affine[:3, :3] @ ((shape - 1) / 2)
    return Grid(tuple(shape.tolist()), affine), float(min(extent_mm[1:].max(), size * VOXEL_MM))


def on_working_grid(upright: Volume) -> tuple[Volume, float]:
    """The image on the scanner model's grid, scaled to a mean of 1, and the diameter in mm that it covers."""
    grid, field_mm = _working_grid(upright.grid)
    values = np.maximum(upright.resampled(grid).values, 0) * Field.disc(grid.shape[1], field_mm / VOXEL_MM).mask
    return Volume(values / max(values.mean(), np.float32(1e-30)), grid.affine), field_mm


def solve_activity(
    uncorrected: Floats, density: Floats, scanner: Scanner, progress: Progress = no_progress, iterations: int = 3
) -> Floats:
    """The activity [z, y, x] that `scanner` would have reconstructed as `uncorrected`."""
    runs, solved = slabs(len(uncorrected), _LONGEST_SLAB, _MARGIN), []
    for done, (slab, kept) in enumerate(runs, start=1):
        solved.append(_solve(uncorrected[slab], density[slab], scanner, iterations)[kept])
        progress(done / len(runs))
    return np.concatenate(solved)


def _solve(uncorrected: Floats, density: Floats, scanner: Scanner, iterations: int) -> Floats:
    projector, everything = scanner.projector, np.arange(scanner.views)
    survival, seen = scanner.survival(density), projector.project(uncorrected)
    scatter = scanner.scatter(seen, survival) * np.float32(1 - scanner.scatter_fraction)
    activity = scanner.field.pack(scanner.reconstruct(seen, 1, _SUBSETS, survival, scatter))
    floor = np.float32(0.01) * seen.mean(axis=(0, 1, 2)) + np.float32(1e-20)
    seen = seen + floor
    for _ in range(iterations):
        scatter = scanner.scatter(projector.forward(activity, everything) * survival, survival) + floor
        for views in interleave(everything, _SUBSETS):
            expected = projector.forward(activity, views) * survival[views] + scatter[views]
            activity *= np.clip(len(views) / projector.adjoint(expected / seen[views], views), 0.5, 2)
    return scanner.field.unpack(activity)


def correction_field(uncorrected: Floats, activity: Floats) -> Floats:
    """The smooth factor that turns `uncorrected` into `activity`."""
    before, after = (blur(image, *[_FIELD_SIGMA] * 3) for image in (uncorrected, activity))
    return after / (before + np.float32(1e-3) * before.mean(axis=(1, 2), keepdims=True) + np.float32(1e-20))


def resimulation_error_percent(uncorrected: Floats, activity: Floats, density: Floats, scanner: Scanner) -> float:
    """How far the uncorrected image that this result would give is from the real one, inside the body."""
    again = np.concatenate(
        [
            scanner.reconstruct(scanner.detect(activity[slab], scanner.survival(density[slab]))[0], 3, _SUBSETS)[kept]
            for slab, kept in slabs(len(activity), _LONGEST_SLAB, _MARGIN)
        ]
    )
    real, simulated = (blur(image, 1.5, 1.5, 1.5)[density > 0.1] for image in (uncorrected, again))
    return float(100 * np.abs(simulated - real).sum() / real.sum())
