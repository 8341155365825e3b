"""Telling the body from the couch in a density map [z, y, x] on the scanner model's grid, with the couch towards +y."""

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Mask, between
from photopeak.core.pet.scanner import VOXEL_MM

_ABOVE, _BELOW, _WIDTH = 10, 26, 112
"""A couch's cross-section covers this many voxels above and below the patient's back, and across."""
SECTION_SHAPE = (_ABOVE + _BELOW, _WIDTH)
_NARROWEST_TRUNK_MM, _SHORTEST_TRUNK_MM, _TALLEST_HEAD_MM = 230.0, 50.0, 270.0


def body_of(density: Floats) -> Mask:
    """Whatever has tissue on all four sides. A couch's shells are too thin to count as tissue."""
    dense = density > 0.5
    solid = dense & np.roll(dense, 1, axis=1) & np.roll(dense, -1, axis=1)
    return between(solid, 1) & between(solid, 2)


def with_skin(body: Mask) -> Mask:
    return ndimage.maximum_filter(body, (1, 5, 3))


def shows_trunk(body: Mask) -> Mask:
    """[z]: whether each slice is wider than a head, or as on its side, taller."""
    wide_mm, tall_mm = (body.any(axis=axis).sum(axis=1) * VOXEL_MM for axis in (1, 2))
    return (wide_mm > _NARROWEST_TRUNK_MM) | (tall_mm > _TALLEST_HEAD_MM)


def is_trunk(body: Mask) -> bool:
    """Whether enough slices show one to judge by."""
    return bool(shows_trunk(body).sum() * VOXEL_MM >= _SHORTEST_TRUNK_MM)


def _back_row(body: Mask) -> int | None:
    """Where the trunk rests. A head alone lies in a holder, and tells nothing."""
    trunk = body[shows_trunk(body)]
    if not len(trunk):
        return None
    return round(np.percentile(body.shape[1] - 1 - (trunk.sum(axis=2) > 5)[:, ::-1].argmax(axis=1), 75))


def cross_section(density: Floats) -> Floats | None:
    """The couch [y, x] that a CT shows, placed by the patient's back, as its height differs from scan to scan."""
    if (back := _back_row(body := body_of(density))) is None:
        return None
    outside, margin = ~with_skin(body), (_WIDTH - density.shape[2]) // 2
    mean = (density * outside).sum(axis=0) / np.maximum(outside.sum(axis=0), len(density) / 10)
    return np.pad(mean, ((_ABOVE, _BELOW), (margin, margin)))[back : back + _ABOVE + _BELOW].astype(np.float32)


def on_couch_of(density: Floats, other: Floats) -> Floats:
    """The body of one estimate, and all that lies round the body in the `other`."""
    return np.where(with_skin(body_of(density)), density, other * ~with_skin(body_of(other)))


def replaced(density: Floats, couch: Floats) -> Floats | None:
    """The density, with this cross-section for all that is not body. None if it cannot be placed."""
    if (back := _back_row(body := body_of(density))) is None:
        return None
    size = density.shape[2]
    plane, margin = np.zeros((size + _ABOVE + _BELOW, _WIDTH), np.float32), (_WIDTH - size) // 2
    plane[back : back + _ABOVE + _BELOW] = couch
    return np.where(with_skin(body), density, plane[_ABOVE:-_BELOW, margin : margin + size])
