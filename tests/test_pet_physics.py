"""PET correction when the density is known."""

from dataclasses import replace

import numpy as np
import pytest

from photopeak.core.arrays import blur, slabs
from photopeak.core.pet import correction
from photopeak.core.pet.correction import correct, solve_activity
from photopeak.core.pet.factors import correction_field
from photopeak.core.pet.scanner import Scanner
from photopeak.core.pet.scatter import Compton, Detectors, EvenFraction
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.pet import Protocol, scan_and_twin
from photopeak.core.simulation.phantom import torso
from tests.support.lesions import signal, surroundings, with_lesions

BEHIND_SEPTA = Compton.of(Detectors(septa=True))


def scans(phantom, scanner, protocol):
    return scan_and_twin(np.random.default_rng(0), phantom, scanner, protocol)


def percent_error(found, twin, phantom):
    body = phantom.activity > 0.3
    return 100 * np.abs(blur(found, 0.7, 0.7, 0.7)[body] / blur(twin, 0.7, 0.7, 0.7)[body] - 1).mean()


@pytest.fixture(scope="module")
def contrasty():
    """Organs that outshine the tissue between them, as a somatostatin analogue's do."""
    phantom = torso((64, 96, 96), 6.25, fdg=True)
    activity = np.where(phantom.activity > 2, 5 * phantom.activity, phantom.activity)
    return replace(phantom, activity=activity[14:30], density=phantom.density[14:30])


@pytest.mark.parametrize("tof_ps", [None, 400])
def test_the_result_is_the_scanners_own_corrected_image(tof_ps):
    phantom, scanner = torso((20, 96, 96), 6.25, fdg=True), Scanner(96, 600, tof_ps, views=48, updates=24)
    image, twin = scans(phantom, scanner, Protocol(2e6, 3, 8))
    done = correct(image, phantom.density, scanner)
    assert percent_error(image * twin.sum() / image.sum(), twin, phantom) > 20
    assert percent_error(image * done.field, twin, phantom) < 5
    assert (image * done.field).sum() == pytest.approx(phantom.activity.sum(), rel=0.03)
    assert done.misfit_percent < 5


def test_time_of_flight_leaves_no_streaks_of_our_few_views_in_a_scan_of_many():
    whole, scanner = torso((64, 96, 96), 6.25, fdg=True), Scanner(96, 600, 550, views=48, updates=24)
    chest = replace(whole, activity=whole.activity[40:52], density=whole.density[40:52])
    image, twin = scans(chest, replace(scanner, views=144), Protocol(2e6, 3, 8))
    assert percent_error(image * correct(image, chest.density, scanner).field, twin, chest) < 1.4


def test_the_scatter_of_earlier_calibrations_is_the_stated_blur_and_fraction_of_the_true_counts(contrasty):
    scanner = Scanner(96, 600, 400, views=6)
    survival = scanner.survival(contrasty.density)
    trues = scanner.projector.project(contrasty.activity) * survival
    found = EvenFraction(0.25, 45)(trues, survival, 6.25)
    shape = blur(trues * (0.5 - np.log(survival)), 1, 70 / 6.25, 7.2)
    np.testing.assert_allclose(found / found.sum(axis=(0, 1, 2)), shape / shape.sum(axis=(0, 1, 2)), 1e-3, 1e-8)
    assert found.min() >= 0
    assert found.sum() == pytest.approx(trues.sum() / 3, rel=0.01)


@pytest.mark.parametrize("diameter_mm", [8, 30])
def test_lesions_get_the_contrast_that_the_scanners_own_correction_gives_them(diameter_mm):
    phantom, scanner, quiet = torso((40, 96, 96), 6.25, fdg=True), Scanner(96, 600), Protocol(1e11, 2, 16)
    centres_mm = {"lung": (90, 15, -76), "liver": (-25, 20, -45), "bone": (-70, 62, 0)}
    shares = {name: sphere((40, 96, 96), 6.25, np.array(one), diameter_mm) for name, one in centres_mm.items()}
    images = []
    for one in (phantom, with_lesions(phantom, shares.values())):
        image, twin = scans(one, scanner, quiet)
        images.append((image, image * correct(image, one.density, replace(scanner, updates=32)).field, twin))
    for name, share in shares.items():
        before, found, true = (signal(share, *pair, surroundings(share, 6.25)) for pair in zip(*images, strict=True))
        assert abs(found - true) < abs(before - true), name
        assert found == pytest.approx(true, rel=0.1), name


@pytest.mark.parametrize(("iterations", "subsets"), [(2, 12), (4, 16)])
def test_cold_tissue_between_hot_organs_needs_the_number_of_updates(contrasty, iterations, subsets):
    scanner = Scanner(96, 600, scatter=BEHIND_SEPTA, updates=iterations * subsets)
    image, twin = scans(contrasty, scanner, Protocol(2e6, iterations, subsets))
    converged = image * correction_field(image, solve_activity(image, contrasty.density, scanner))
    found = image * correct(image, contrasty.density, replace(scanner, views=64)).field
    assert percent_error(found, twin, contrasty) < 0.6 * percent_error(converged, twin, contrasty)


def test_noise_in_cold_tissue_makes_no_hot_spot_even_if_the_updates_are_misjudged(contrasty):
    scanner = Scanner(96, 600, scatter=BEHIND_SEPTA, updates=128)
    image, twin = scans(contrasty, scanner, Protocol(1.5e5, 2, 16, filter_fwhm_mm=4))
    found = image * correct(image, contrasty.density, scanner).field
    cold = blur(contrasty.activity, 1.5, 1.5, 1.5) < 1.5
    assert found[cold].max() < 2 * twin[cold].max()


def test_the_image_changes_smoothly_with_the_number_of_updates(contrasty):
    scanner = Scanner(96, 600, views=64)
    sinogram = scanner.detect(contrasty.activity, scanner.survival(contrasty.density))[0]
    for updates in (23.999, 24):
        found = replace(scanner, updates=updates).imaged(sinogram)
        np.testing.assert_allclose(found, scanner.reconstruct(sinogram, 3, 8), rtol=1e-3)


@pytest.mark.parametrize("length", [1, 20, 160, 161, 288, 289, 1000])
def test_slabs_keep_each_slice_once(length):
    slices = np.arange(length)
    parts = [(slices[slab], kept) for slab, kept in slabs(length, 160, 16)]
    assert np.concatenate([one[kept] for one, kept in parts]).tolist() == slices.tolist()
    assert max(len(one) for one, _ in parts) <= 160


def test_a_long_scan_has_no_seam(fdg, monkeypatch):
    image, density = (np.concatenate([one, one[::-1], one[:10]]) for one in (fdg[0].values, fdg[1].density))
    whole = image * correct(image, density, Scanner(96, 600, views=64)).field
    monkeypatch.setattr(correction, "_LONGEST_SLAB", 64)
    in_slabs = image * correct(image, density, Scanner(96, 600, views=64)).field
    assert 0 < (np.abs(in_slabs - whole).sum(axis=(1, 2)) / whole.sum(axis=(1, 2))).max() < 0.02
