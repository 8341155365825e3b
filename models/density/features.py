"""What the density network sees: a slice and its neighbours, on a scale of the image's own."""

import numpy as np

from photopeak.core.arrays import Floats, Indices, blur

_NEIGHBOURS = np.array([-13, -9, -6, -4, -2, -1, 0, 1, 2, 4, 6, 9, 13])
CHANNELS = len(_NEIGHBOURS) + 3
_BRIGHT_VOXELS = 300
"""A slice's bright level is exceeded over this area, about a neck's, so no hot organ can set it alone."""


def features(image: Floats, slices: Indices) -> Floats:
    """[slice, channel, y, x], from an image [z, y, x] on the scanner model's grid. Its scale does not matter."""
    smooth = blur(image, 1.2, 0.9, 0.9)
    bright = np.partition(smooth.reshape(len(image), -1), -_BRIGHT_VOXELS, axis=1)[:, -_BRIGHT_VOXELS]
    bright = np.exp(blur(np.log(bright + 1e-4 * smooth.mean() + 1e-30), 4.0))[slices, None, None, None]
    neighbours = np.clip(slices[:, None] + _NEIGHBOURS, 0, len(image) - 1)
    sharp = np.log(image[neighbours] / bright + 0.06) + 1
    centre = smooth[slices, None] / bright
    # The faint signal in the air tells of scatter and of the couch, so it gets a channel of its own.
    extra = [np.log(centre + 0.004) / 2 + 1, np.minimum(centre, 2), np.minimum(image[slices, None] / bright, 2)]
    return np.concatenate([sharp, *extra], axis=1, dtype=np.float32, casting="same_kind")
