"""What the density network sees: a slice and its neighbours, on a scale of the image's own."""

from collections.abc import Callable

import numpy as np

from photopeak.core.arrays import Floats, Indices, blur

_NEIGHBOURS = np.array([-13, -9, -6, -4, -2, -1, 0, 1, 2, 4, 6, 9, 13])
CHANNELS = len(_NEIGHBOURS) + 3
_BRIGHT_VOXELS = 300
"""A slice's bright level is exceeded over this area, about a neck's, so no hot organ can set it alone."""


def featurer(image: Floats) -> Callable[[Indices], Floats]:
    """Gives [slice, channel, y, x] for any slices of an image [z, y, x] on the scanner model's grid."""
    smooth = blur(image, 1.2, 0.9, 0.9)
    bright = np.partition(smooth.reshape(len(image), -1), -_BRIGHT_VOXELS, axis=1)[:, -_BRIGHT_VOXELS]
    levels = np.exp(blur(np.log(bright + 1e-4 * smooth.mean() + 1e-30), 4.0))
    return lambda slices: _features(image, smooth, levels[slices, None, None, None], slices)


def _features(image: Floats, smooth: Floats, bright: Floats, slices: Indices) -> Floats:
    neighbours = np.clip(slices[:, None] + _NEIGHBOURS, 0, len(image) - 1)
    sharp = np.log(image[neighbours] / bright + 0.06) + 1
    centre = smooth[slices, None] / bright
    # The faint signal in the air tells of scatter and of the couch, so it gets a channel of its own.
    extra = [np.log(centre + 0.004) / 2 + 1, np.minimum(centre, 2), np.minimum(image[slices, None] / bright, 2)]
    return np.concatenate([sharp, *extra], axis=1, dtype=np.float32, casting="same_kind")
