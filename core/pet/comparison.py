"""Setting a corrected image beside the scanner's CT-corrected one."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Mask, blur
from photopeak.core.errors import InputError
from photopeak.core.pet.couch import body_of, with_skin
from photopeak.core.pet.extent import has_counts
from photopeak.core.volume import Volume

_SIGMA_MM, _DEPARTING = 9.0, 2.2
"""A region departs where one image, smoothed this much, is this many times the other."""


@dataclass(frozen=True, eq=False)
class Departure:
    ratio: Volume
    """Theirs over ours, after one overall factor. It is 1 outside the body."""
    millilitres: float
    """Of the largest region that departs."""
    centre_mm: Floats
    higher: bool
    """Whether theirs is the higher there."""


def overlap(ours: Volume, theirs: Volume, density: Volume) -> tuple[Floats, Floats, Mask]:
    """Both images on the density's grid, and the body where both have slices with counts."""
    theirs = theirs.upright()
    counted = np.ones_like(theirs.values) * has_counts(theirs)[:, None, None]
    covered = Volume(counted, theirs.affine).resampled(density.grid).values > 0.99
    body = with_skin(body_of(density.values)) & (density.values > 0.1) & covered
    mine, other = (np.maximum(one.resampled(density.grid).values, 0) for one in (ours, theirs))
    if body.sum() * density.grid.voxel_ml < 500 or not other[body].any():
        raise InputError("The corrected series does not cover the same part of the body.")
    return mine, other, body


def departure(ours: Volume, theirs: Volume, density: Volume) -> Departure:
    *images, body = overlap(ours, theirs, density)
    mine, other = (blur(image * body, *_SIGMA_MM / density.grid.voxel_mm) for image in images)
    other *= np.median(mine[body] / (other[body] + 1e-6 * other.max()))
    floor = 0.1 * np.median(mine[body])
    ratio = np.where(body, (other + floor) / (mine + floor), 1).astype(np.float32)
    largest = Departure(Volume(ratio, density.affine), 0.0, np.zeros(3), False)
    for higher, departing in ((True, ratio > _DEPARTING), (False, ratio < 1 / _DEPARTING)):
        labels, count = ndimage.label(departing)
        region = labels == 1 + np.bincount(labels.ravel())[1:].argmax() if count else departing
        if (millilitres := float(region.sum() * density.grid.voxel_ml)) > largest.millilitres:
            centre_mm = density.grid.position_mm(*np.argwhere(region).mean(axis=0))
            largest = Departure(largest.ratio, millilitres, centre_mm, higher)
    return largest
