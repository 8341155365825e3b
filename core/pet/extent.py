"""Which slices of an upright PET volume were measured. A console fills the others with zeros."""

import numpy as np

from photopeak.core.arrays import Mask
from photopeak.core.errors import InputError
from photopeak.core.volume import Volume

_STRAY_MM2 = 1000
"""Counts over less of a slice than this are strays. An area is judged, as one hot source can dwarf any slice's sum."""


def has_counts(image: Volume) -> Mask:
    return np.count_nonzero(image.values > 0, axis=(1, 2)) * image.grid.voxel_mm[1:].prod() > _STRAY_MM2


def measured_part(image: Volume) -> Volume:
    """Without blank slices at its ends. Those would be taken for air, and would spoil the slices near them."""
    counted = np.flatnonzero(has_counts(image))
    if not len(counted):
        raise InputError("The series holds no counts. Reconstruct it again at the console.")
    part = image.slab(counted[0], counted[-1] + 1)
    if len(blank := np.flatnonzero(part.values.max(axis=(1, 2)) <= 0)):
        raise InputError(
            f"{len(blank)} slice(s) inside the series are blank, the lowest at z = "
            f"{part.grid.position_mm(blank[0])[2]:.0f} mm. Reconstruct and send it again."
        )
    return part
