"""Patients who do not lie on their back."""

import numpy as np

from photopeak.core.pet.posture import rolled
from photopeak.core.simulation.phantom import Phantom, axes_mm, couch


def lying(activity, density, voxel_mm):
    """On a couch that is put under it."""
    rows = ((density > 0.5).sum(axis=2) > 3).any(axis=0)
    lowest_mm = axes_mm(density.shape, voxel_mm)[1].ravel()[rows][-1]
    return Phantom(activity, np.maximum(density, couch(density.shape, voxel_mm, top_mm=lowest_mm - 5)), voxel_mm)


def rolled_over(phantom, degrees):
    """Its old couch, which holds no activity, is left behind."""
    body = phantom.density * (phantom.activity > 0)
    return lying(rolled(phantom.activity, degrees), rolled(body, degrees), phantom.voxel_mm)
