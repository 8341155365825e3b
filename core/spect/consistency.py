"""Holding a volume from completed views to the measured ones.

Synthesised views are quiet, but they give a faint lesion less than its due, as any best guess from noisy data must.
Iterations on the measured views alone put that right, and bring their noise back. So they count in full only where
something stands out from its surroundings, and elsewhere only at a coarse scale.
"""

import math

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Mask, blur

_DETAIL_MM, _LESION_MM, _COARSE_MM, _SURROUNDINGS_MM = 3.1, 4.5, 13.5, 18.0
"""Standard deviations of Gaussians."""
_STANDING_OUT = (1.3, 1.6)
"""The contrast at which the measured views begin to take over, and at which they have."""


def opening_iterations(iterations: int) -> int:
    """How many run on the completed views, before `iterations` run on the measured ones."""
    return math.ceil(iterations * 2 / 3)


def reconcile(completed: Floats, measured: Floats, voxel_mm: float, body: Mask | None) -> Floats:
    """Volumes [row, y, x]: `measured` is where iterations on the measured views took `completed`."""
    floor = np.float32(1e-3 * completed.mean() + 1e-20)

    def smooth(volume: Floats, sigma_mm: float) -> Floats:
        return blur(volume, *[sigma_mm / voxel_mm] * 3)

    def matched(volume: Floats, sigma_mm: float) -> Floats:
        return volume * (smooth(measured, sigma_mm) + floor) / (smooth(volume, sigma_mm) + floor)

    # Air must not count among the surroundings, or all skin would stand out.
    weights = np.ones_like(completed) if body is None else body + np.float32(0.01)
    both = (completed + measured) * weights
    near, around = (smooth(both, mm) / smooth(weights, mm) + 2 * floor for mm in (_LESION_MM, _SURROUNDINGS_MM))
    share = np.clip((near / around - _STANDING_OUT[0]) / (_STANDING_OUT[1] - _STANDING_OUT[0]), 0, 1)
    share = smooth(ndimage.maximum_filter(share, 2 * round(_LESION_MM / voxel_mm) + 1), _DETAIL_MM)
    return matched(completed + share * (matched(completed, _DETAIL_MM) - completed), _COARSE_MM)
