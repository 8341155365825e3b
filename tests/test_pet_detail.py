"""Small lesions and noise, on a grid as fine as a scanner's, when the density is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from photopeak.core.arrays import blur
from photopeak.core.pet.calibration import NEWEST_METHOD, Method
from photopeak.core.pet.correction import correct, on_working_grid
from photopeak.core.pet.factors import Correction
from photopeak.core.pet.scanner import Scanner
from photopeak.core.simulation.examples import placed
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.pet import Protocol, scan_and_twin
from photopeak.core.simulation.phantom import torso
from tests.support.lesions import signal, surroundings, with_lesions

VOXEL_MM, SHAPE = 6.25 / 1.5, (12, 144, 144)
PLACES_MM = {"spine": (0, 62, 0), "lung": (0, 15, -76)}


@pytest.fixture(scope="module")
def chest():
    whole = torso((96, 144, 144), VOXEL_MM, fdg=True)
    return replace(whole, activity=whole.activity[64:76], density=whole.density[64:76])


def images(phantom, counts_per_slice=1e11):
    """By one field for background and detail, by ours, and by the scanner's own correction."""
    scanner = Scanner(144, 600, views=128, voxel_mm=VOXEL_MM)
    protocol = Protocol(counts_per_slice, 2, 16, detector_fwhm_mm=4)
    image, twin = scan_and_twin(np.random.default_rng(0), phantom, scanner, protocol)
    working = on_working_grid(volume := placed(image, VOXEL_MM))[0]
    density = placed(phantom.density, VOXEL_MM).resampled(working.grid).values
    plain, ours = (
        correct(working.values, density, Scanner(96, 600, views=64, updates=32), method=one)
        for one in (Method.TRACED, NEWEST_METHOD)
    )
    return plain.applied(volume, working.affine), ours.applied(volume, working.affine), twin


@pytest.fixture(scope="module")
def healthy(chest):
    return images(chest)


@pytest.mark.parametrize("diameter_mm", [8, 15])
def test_lesions_in_the_bright_lung_and_the_cold_spine_keep_their_contrast(chest, healthy, diameter_mm):
    """Plain interpolation of the field puts those in the spine 34% and 22% high."""
    shares = {name: sphere(SHAPE, VOXEL_MM, np.array(one), diameter_mm) for name, one in PLACES_MM.items()}
    pairs = list(zip(healthy, images(with_lesions(chest, shares.values())), strict=True))
    for name, share in shares.items():
        plain, ours, true = (signal(share, *pair, surroundings(share, VOXEL_MM)) for pair in pairs)
        assert ours == pytest.approx(true, rel=0.1), name
        assert (name, diameter_mm) != ("lung", 8) or plain < 0.8 * true


def test_the_lungs_are_little_noisier_than_in_the_scanners_own_corrected_image(chest, healthy):
    lung = ndimage.binary_erosion((chest.density < 0.4) & (chest.activity > 0.2), iterations=2)
    _, ours, twin = (noisy - quiet for noisy, quiet in zip(images(chest, 1e6), healthy, strict=True))
    ours, twin = ((one - blur(one, 1, 1))[lung] for one in (ours, twin))
    assert 0.9 < ours.std() / twin.std() < 1.3
    assert np.corrcoef(ours, twin)[0, 1] > 0.9


@pytest.mark.parametrize("refits", [0, 2])
def test_a_high_gain_on_unfiltered_noise_keeps_the_mean_and_draws_on_no_blank_voxel(refits):
    image = placed(np.random.default_rng(0).poisson(3, (24, 96, 96)).astype(np.float32), 6.25 / 3)
    coarse = placed(np.ones((8, 32, 32), np.float32), 6.25)
    correction = Correction(2 * coarse.values, coarse.values, 0, refits=refits, gain=6 * coarse.values)
    found = correction.applied(image, coarse.affine)
    assert found.min() == 0
    assert found.mean() == pytest.approx(2 * image.values.mean(), rel=0.01)
    assert not found[image.values == 0].any()
