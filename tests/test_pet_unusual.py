"""Without time of flight, a cavity looks like a warm region. A model that learns to find one may erase the other."""

import numpy as np
import pytest

from photopeak.core.pet.scanner import VOXEL_MM, Timing
from photopeak.core.simulation.phantom import axes_mm
from photopeak.models import correct_attenuation
from tests.support.pet import imaged
from tests.support.phantoms import nema

SHAPE = (40, 96, 96)
Z, Y, X = axes_mm(SHAPE, VOXEL_MM)
ALONG = np.abs(Z) < 70
ROD, WATER = (np.hypot(X, Y) < 15) & ALONG, (np.hypot(np.abs(X) - 100, Y - 40) < 20) & ALONG


@pytest.mark.parametrize(("contrast", "tof_ps"), [(1, None), (1.5, None), (1.5, 400)])
def test_a_rod_of_water_keeps_its_contrast(contrast, tof_ps):
    image = imaged(nema(SHAPE, contrast, 1), tof_ps)
    found = correct_attenuation(image, timing=Timing(tof_ps is not None, tof_ps)).image.values
    assert found[ROD].mean() / found[WATER].mean() == pytest.approx(contrast, rel=0.1)
