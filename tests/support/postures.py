"""Patients who do not lie on their back."""

import numpy as np

from photopeak.core.pet.posture import rolled
from photopeak.core.simulation.phantom import Phantom, couch, lowest_mm


def lying(activity, density, voxel_mm):
    """On a couch that is put under it."""
    table = couch(density.shape, voxel_mm, top_mm=lowest_mm(density, voxel_mm) - 5)
    return Phantom(activity, np.maximum(density, table), voxel_mm)


def rolled_over(phantom, degrees):
    """Its old couch, which holds no activity, is left behind."""
    body = phantom.density * (phantom.activity > 0)
    return lying(rolled(phantom.activity, degrees), rolled(body, degrees), phantom.voxel_mm)
