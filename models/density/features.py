"""What the density networks see: a slice and its neighbours, on a scale of the image's own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import Floats, Indices, blur

Featurer = Callable[[Indices], Floats]
"""Gives [slice, channel, y, x] for any slices of a volume."""

_NEIGHBOURS = np.array([-13, -9, -6, -4, -2, -1, 0, 1, 2, 4, 6, 9, 13])
_NEAR = np.array([-2, -1, 0, 1, 2])
_CORRECTED_NEIGHBOURS = np.array([-10, -6, -4, -2, -1, 0, 1, 2, 4, 6, 10])
_DENSITY_NEIGHBOURS = np.array([0, -8, -4, -2, -1, 1, 2, 4, 8])
DRAFT_CHANNELS = len(_NEIGHBOURS) + 3
FINAL_CHANNELS = len(_DENSITY_NEIGHBOURS) + len(_CORRECTED_NEIGHBOURS) + len(_NEAR) + 7
_BRIGHT_VOXELS = 300
"""A slice's bright level is exceeded over this area, about a neck's, so no hot organ can set it alone."""


@dataclass(frozen=True, eq=False)
class Draft:
    """A first estimate of the density, and the log of the correction field that follows from it. Both are [z, y, x]."""

    density: Floats
    log_field: Floats


def _around(volume: Floats, slices: Indices, offsets: Indices) -> Floats:
    return volume[np.clip(slices[:, None] + offsets, 0, len(volume) - 1)]


def _joined(*channels: Floats) -> Floats:
    return np.concatenate(channels, axis=1, dtype=np.float32, casting="same_kind")


def of_uncorrected(image: Floats, offsets: Indices = _NEIGHBOURS) -> Featurer:
    """For an image [z, y, x] on the scanner model's grid."""
    smooth = blur(image, 1.2, 0.9, 0.9)
    bright = np.partition(smooth.reshape(len(image), -1), -_BRIGHT_VOXELS, axis=1)[:, -_BRIGHT_VOXELS]
    levels = np.exp(blur(np.log(bright + 1e-4 * smooth.mean() + 1e-30), 4.0))[:, None, None, None]

    def features(slices: Indices) -> Floats:
        level = levels[slices]
        sharp, centre = np.log(_around(image, slices, offsets) / level + 0.06) + 1, smooth[slices, None] / level
        # The faint signal in the air tells of scatter and of the couch, so it gets a channel of its own.
        air = np.log(centre + 0.004) / 2 + 1
        return _joined(sharp, air, np.minimum(centre, 2), np.minimum(image[slices, None] / level, 2))

    return features


def of_draft(image: Floats, draft: Draft) -> Featurer:
    """Adds the image as the draft corrects it. There organs look as they should, and the draft's mistakes do not.

    Channel 0 is the draft's density.
    """
    corrected, uncorrected = image * np.exp(draft.log_field), of_uncorrected(image, _NEAR)
    smooth, tissue = blur(corrected, 1, 0.8, 0.8), np.clip(2 * draft.density - 1, 1e-4, 1)
    logs = np.log(smooth + 0.1 * smooth.mean() + 1e-30)
    weighted, weights = (blur(one.sum(axis=(1, 2)), 8.0) for one in (logs * tissue, tissue))
    levels = np.exp(weighted / weights)[:, None, None, None]

    def features(slices: Indices) -> Floats:
        centre = smooth[slices, None] / levels[slices]
        return _joined(
            _around(draft.density, slices, _DENSITY_NEIGHBOURS),
            np.log(_around(corrected, slices, _CORRECTED_NEIGHBOURS) / levels[slices] + 0.15) + 0.5,
            np.log(centre + 0.15) + 0.5,
            np.log(np.minimum(centre, 1) + 0.005) / 2 + 1,
            np.minimum(centre, 2),
            np.maximum(draft.log_field[slices, None], -2) / 2,
            uncorrected(slices),
        )

    return features
