"""Where an upright PET volume ends: along the patient, where a console pads it with zeros, and at its field's edge."""

import numpy as np

from photopeak.core.arrays import Floats, Mask, radii
from photopeak.core.errors import InputError
from photopeak.core.volume import Volume

_STRAY_MM2 = 1000
"""Counts over less of a slice than this are strays. An area is judged, as one hot source can dwarf any slice's sum."""
_MOST_IN_A_CORNER = 3
"""About the correction of a source in an arm, beside a trunk."""


def has_counts(image: Volume) -> Mask:
    return np.count_nonzero(image.values > 0, axis=(1, 2)) * image.grid.voxel_mm[1:].prod() > _STRAY_MM2


def measured_slices(image: Volume) -> slice:
    counted = np.flatnonzero(has_counts(image))
    if not len(counted):
        raise InputError("The series holds no counts. Reconstruct it again at the console.")
    return slice(counted[0], counted[-1] + 1)


def measured_part(image: Volume) -> Volume:
    """Without blank slices at its ends. Those would be taken for air, and would spoil the slices near them."""
    slices = measured_slices(image)
    part = image.slab(slices.start, slices.stop)
    if len(blank := np.flatnonzero(part.values.max(axis=(1, 2)) <= 0)):
        raise InputError(
            f"{len(blank)} slice(s) inside the series are blank, the lowest at z = "
            f"{part.grid.position_mm(blank[0])[2]:.0f} mm. Reconstruct and send it again."
        )
    return part


def carried_outwards(values: Floats, radius: float) -> Floats:
    """[z, y, x], with each voxel past `radius` given the value at that radius in its direction."""
    size = values.shape[1]
    middle, shrink = (size - 1) / 2, np.minimum(radius / radii(size), 1)
    rows, columns = np.rint((np.indices((size, size)) - middle) * shrink + middle).astype(int)
    return values[:, rows, columns]


def with_corners(correction: Floats, radius: float) -> Floats:
    """The correction field ends at `radius`, but a square image may hold an arm past that, which must not be erased."""
    carried = np.minimum(carried_outwards(correction, radius - 1.5), _MOST_IN_A_CORNER)
    return np.where(radii(correction.shape[1]) > radius, carried, correction)
