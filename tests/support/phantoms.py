"""Phantoms with something put in them."""

from dataclasses import replace

import numpy as np

from photopeak.core.arrays import blur
from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.core.simulation.objects import filled_nema
from photopeak.core.simulation.phantom import axes_mm
from tests.support.postures import lying


def painted(phantom, where, activity, density):
    share = blur(where.astype(np.float32), 0.5, 0.5, 0.5)
    return replace(
        phantom,
        activity=phantom.activity + share * (activity - phantom.activity),
        density=phantom.density + share * (density - phantom.density),
    )


def nema(shape, activity, density):
    """The image quality phantom, with this in place of its lung insert. Its water has an activity of 1."""
    _, y, x = axes_mm(shape, VOXEL_MM)
    filled = filled_nema(shape, VOXEL_MM, 4, 0.25)
    filled = painted(filled, (np.hypot(x, y) < 25) & (filled.density > 0.5), activity, density)
    return lying(filled.activity, filled.density, VOXEL_MM)
