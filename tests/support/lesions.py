"""Lesions put into a PET phantom, and what they add to its image."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

_SUV = 6
_AROUND_MM = 12.5


def with_lesions(phantom, shares):
    """Each of `shares` says how much of every voxel is a lesion: soft tissue that adds an SUV of 6."""
    for share in shares:
        density = phantom.density + share * np.maximum(1 - phantom.density, 0)
        phantom = replace(phantom, activity=phantom.activity + _SUV * share, density=density)
    return phantom


def surroundings(share, voxel_mm):
    return ndimage.binary_dilation(share > 0.05, iterations=round(_AROUND_MM / voxel_mm))


def signal(share, without, with_it, region):
    """What the lesion adds within its outline, over what `region` held without it."""
    return (share * (with_it - without)).sum() / without[region].sum()
