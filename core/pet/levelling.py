"""Turning a long gantry's uncorrected image into the one that lines within the slices would have given.

The networks and the correction know only such level lines. Steep ones are longer, and pass through other parts of the
body, so they darken the middle of the trunk and the lungs. A rough activity is scanned both ways, and the ratio of the
two images is the factor. That is smooth, so a coarse grid will do.
"""

from dataclasses import replace
from itertools import islice

import numpy as np

from photopeak.core.arrays import Floats, blur, centred, faint, mix, resampling_matrix
from photopeak.core.operators.osem import updates
from photopeak.core.pet.correction import solve_activity
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.scanner import Scanner

_VOXEL_MM, _SMOOTHING = 18.75, 0.4
_DIRECTIONS, _RISES, _SUBSETS = 32, 3, 8
"""Each direction in the slice has so many rising views, and as many falling."""
_FASTEST_PS = 450.0
"""Finer timing hardly changes the ratio, and takes more time bins."""
_MOST_PAST_AN_END_MM = 250.0
_GOLDEN = (5**0.5 - 1) / 2


def _resampled(volume: Floats, voxel_mm: float, shape: tuple[int, ...], new_mm: float) -> Floats:
    """About the same middle. The patient goes on unchanged past both ends."""
    for axis, size in enumerate(shape):
        matrix = resampling_matrix(centred(volume.shape[axis], voxel_mm), centred(size, new_mm), extend=True)
        volume = mix(volume, matrix, axis)
    return volume


def _steep(level: Scanner, gantry: Gantry, slices: int, series_mm: float, beds: int) -> tuple[Scanner, Floats]:
    """The scanner with the gantry's slopes, and each line's weight.

    Pairs fly evenly in the sine of the slope's angle. The views crowd about the level, as the gantry's ends see no
    others, and their weights make up for that.
    """
    rises = ((np.arange(_RISES)[:, None] + (0.5 + _GOLDEN * np.arange(level.views)) % 1) / _RISES).ravel()
    rises = np.concatenate([rises, -rises])
    slopes = np.tan(np.arcsin(np.sin(np.radians(gantry.steepest_deg)) * rises * np.abs(rises)))
    stops_mm, travel_mm = gantry.stops_mm(series_mm, beds)
    travel_mm += 2 * _VOXEL_MM  # So that the last slice has lines in each subset.
    bins_mm, z_mm = centred(level.size, _VOXEL_MM), centred(slices, _VOXEL_MM)
    weights = np.sum([gantry.exposure(slopes, bins_mm, z_mm - one, travel_mm) for one in stops_mm], axis=0)
    weights *= np.abs(rises)[:, None, None, None]
    return replace(level, slopes=tuple(slopes)), weights


def _uncorrected(activity: Floats, density: Floats, scanner: Scanner, weights: Floats | None = None) -> Floats:
    """The mean over one pass about the scanner's last update, since each subset has so few lines."""
    sinogram = scanner.detect(activity, scanner.survival(density))[0]
    sinogram *= 1 if weights is None else weights
    images = updates(scanner.projector, sinogram, scanner.subsets(_SUBSETS), efficiency=weights)
    first = round(scanner.updates) - _SUBSETS // 2
    image = scanner.field.unpack(np.mean([one.copy() for one in islice(images, first, first + _SUBSETS)], axis=0))
    return blur(image, *[_SMOOTHING] * 3) + faint(image, 0.01)


def levelling(uncorrected: Floats, density: Floats, scanner: Scanner, gantry: Gantry, beds: int = 1) -> Floats:
    """The factor [z, y, x] for an image on `scanner`'s grid."""
    series_mm, size = len(uncorrected) * scanner.voxel_mm, round(scanner.size * scanner.voxel_mm / _VOXEL_MM)
    slices = int(np.ceil(np.clip(gantry.length_mm, series_mm, series_mm + 2 * _MOST_PAST_AN_END_MM) / _VOXEL_MM))
    image, body = (_resampled(one, scanner.voxel_mm, (slices, size, size), _VOXEL_MM) for one in (uncorrected, density))
    tof_ps = scanner.tof_ps and max(scanner.tof_ps, _FASTEST_PS)
    level = replace(scanner, size=size, voxel_mm=_VOXEL_MM, views=_DIRECTIONS, tof_ps=tof_ps)
    steep, factor = _steep(level, gantry, slices, series_mm, beds), np.ones_like(image)
    for _ in range(1 if tof_ps else 2):  # Without time of flight the factor depends more on the activity.
        activity = solve_activity(image * factor * level.field.mask, body, level, (_SUBSETS,) * 3)
        factor = (_uncorrected(activity, body, level) / _uncorrected(activity, body, *steep)).clip(0.25, 4)
    return _resampled(factor, _VOXEL_MM, uncorrected.shape, scanner.voxel_mm)
