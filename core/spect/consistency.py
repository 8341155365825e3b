"""Holding a volume from completed views to the measured ones.

Synthesised views are quiet, but they give a faint lesion less than its due, as any best guess from noisy data must.
More iterations, and then some on the measured views alone, put that right, and bring the noise back. So those count in
full only where the quiet volume shows something, and elsewhere only at a coarse scale.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Mask, blur

_EDGE_MM, _LESION_MM, _COARSE_MM, _SURROUNDINGS_MM = 3.1, 4.5, 13.5, 18.0
"""Standard deviations of Gaussians."""
_STANDING_OUT = (1.3, 1.6)
"""The contrast at which the later iterations begin to take over, and at which they have."""


class Stages(NamedTuple):
    """Iterations, in the order that they run."""

    quiet: int
    sharp: int
    measured: int

    @staticmethod
    def matching(iterations: int) -> Stages:
        """Those that recover lesions about as well as `iterations` of a full scan."""
        return Stages(*(math.ceil(iterations * share) for share in (2 / 3, 5 / 6, 2 / 3)))


def reconcile(volumes: Sequence[Floats], voxel_mm: float, body: Mask | None) -> Floats:
    """The volumes [row, y, x] after each of the `Stages`, as one."""
    quiet, sharp, measured = volumes
    floor = np.float32(1e-3 * quiet.mean() + 1e-20)

    def smooth(volume: Floats, sigma_mm: float) -> Floats:
        return blur(volume, *[sigma_mm / voxel_mm] * 3)

    def matched(volume: Floats, sigma_mm: float) -> Floats:
        return volume * (smooth(measured, sigma_mm) + floor) / (smooth(volume, sigma_mm) + floor)

    # Air must not count among the surroundings, or all skin would stand out.
    weights = np.ones_like(quiet) if body is None else body + np.float32(0.01)
    near, around = (smooth(quiet * weights, mm) / smooth(weights, mm) + floor for mm in (_LESION_MM, _SURROUNDINGS_MM))
    share: Floats = np.clip((near / around - _STANDING_OUT[0]) / (_STANDING_OUT[1] - _STANDING_OUT[0]), 0, 1)
    share = smooth(ndimage.maximum_filter(share, 2 * round(_LESION_MM / voxel_mm) + 1), _EDGE_MM)
    return matched(quiet + share * (matched(sharp, _LESION_MM) - quiet), _COARSE_MM)
