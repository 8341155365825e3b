"""PET's scatter, against photons that are followed one by one, and the halo round a hot source."""

from dataclasses import replace

import numpy as np
import pytest

from photopeak.core.arrays import blur
from photopeak.core.dicom import enhanced_pet, pet
from photopeak.core.pet.halo import worst_halo
from photopeak.core.pet.scanner import Scanner
from photopeak.core.pet.scatter import Compton, Detectors, EvenFraction
from photopeak.core.simulation.examples import placed
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import Phantom, axes_mm, torso
from photopeak.models.density.estimation import Estimate
from tests.support.camera import make, save
from tests.support.pairs import PUBLISHED, Ring, followed
from tests.support.pet import BQ_PER_ML, config, corrected, enhanced, tagged, uncorrected, values
from tests.support.running import cli, process, record


def cylinder(radius_mm, slices=8):
    _, y, x = axes_mm(shape := (slices, 96, 96), 6.25)
    water = np.broadcast_to(np.hypot(x, y) < radius_mm, shape).astype(np.float32)
    return Phantom(water, water, 6.25)


def with_source(phantom, centre_mm, diameter_mm, uptake):
    share = sphere(phantom.density.shape, 6.25, np.array(centre_mm), diameter_mm)
    return replace(phantom, activity=phantom.activity + uptake * share, density=np.maximum(phantom.density, share))


@pytest.mark.parametrize("ring", [PUBLISHED["Biograph mCT"], Ring(157, 375, 17), Ring(70, 375, 17, septa=True)])
def test_scatter_is_nearer_that_of_real_photons_than_an_even_fraction_is(ring):
    """On a body that the fit did not see, and though the even fraction is given the right total."""
    patient, middle = with_source(torso((64, 96, 96), 6.25, fdg=True), (-40, -30, 80), 70, 30), np.s_[..., 14:50]
    gantry, scanner = 1.5 if ring.septa else 1.15, Scanner(96, 600, views=8)
    survival = scanner.survival(patient.density)
    real = followed(np.random.default_rng(0), patient, scanner, ring, 4_000_000, gantry)
    sinogram, scatter = real.detect(patient.activity, survival)
    even = EvenFraction(float(scatter[middle].sum() / sinogram[middle].sum()), 18 if ring.septa else 50)
    ours, theirs = (
        np.abs(blur(one(sinogram - scatter, survival, 6.25) - scatter, 3, 3))[middle].sum() / scatter[middle].sum()
        for one in (Compton.of(Detectors(ring.septa, ring.least_kev)), even)
    )
    assert ours < min(0.1, 0.9 * theirs)


@pytest.mark.parametrize(("name", "published"), [("Biograph mCT", 0.335), ("Discovery 690", 0.37)])
def test_nemas_line_source_has_the_published_scatter_fraction(name, published):
    water = cylinder(101.5).density
    (line := np.zeros_like(water))[:, 55, 48] = 1
    scanner = Scanner(96, 600, scatter=Compton.of(Detectors(False, PUBLISHED[name].least_kev)), views=12)
    sinogram, scatter = (one[:, :, 29:67].sum() for one in scanner.detect(line, scanner.survival(water)))
    assert scatter / sinogram == pytest.approx(published, abs=0.02)


def test_scatter_grows_with_the_body_and_falls_behind_septa_or_a_narrow_window():
    def fraction(radius_mm, **said):
        one = cylinder(radius_mm)
        return Scanner(96, 600, scatter=Compton.of(Detectors(**said))).scatter_fraction(one.activity, one.density)

    assert fraction(50) < 0.7 * fraction(100) < 0.7 * fraction(160)
    assert fraction(160, subtracted=True) == 0
    assert fraction(160, septa=True) < fraction(160, least_kev=450) < fraction(160) < fraction(160, least_kev=375)


@pytest.mark.parametrize(
    ("radius_mm", "seen", "tof_ps", "taken"),
    [
        (160, 0.18, None, Detectors(septa=True)),
        (160, 0.18, 400, Detectors(septa=False)),
        (90, 0.18, None, Detectors(septa=False)),
        (160, 0.35, None, Detectors(septa=False)),
        (160, 0.04, 400, Detectors(septa=False, subtracted=True)),
    ],
)
def test_the_kind_of_scatter_is_judged_from_the_image_only_if_the_header_is_silent(radius_mm, seen, tof_ps, taken):
    found = Estimate(cylinder(radius_mm).density, 0, seen, tof_ps, 32)
    assert found.scatter() == Compton.of(taken)
    assert found.scatter(Detectors(False, 435)) == Compton.of(Detectors(False, 435))


@pytest.mark.parametrize(
    ("written", "least_kev"), [("435", 435), ("000000000000375", 375), ("0", None), ("425000", None), ("", None)]
)
def test_the_energy_window_is_read_as_consoles_write_it(short, written, least_kev):
    window = [make(EnergyWindowLowerLimit=written)]
    slices = tagged(uncorrected(short, "a"), EnergyWindowRangeSequence=window, CollimatorType="NONE")
    for header in (slices[0], enhanced_pet.first_header(enhanced(slices))):
        assert pet.detectors(header) == Detectors(False, least_kev)


def test_a_calibration_keeps_its_energy_window_for_a_scan_that_has_lost_the_tag(tmp_path, short):
    site, window = config(tmp_path), {"EnergyWindowRangeSequence": [make(EnergyWindowLowerLimit=375)]}
    save(tmp_path / "pairs", *tagged(uncorrected(short, "a"), **window), *corrected(short, "a"))
    assert cli("calibrate", "pet", tmp_path / "pairs", "--config", site).code == 0
    made = process(tmp_path / "b", *uncorrected(short, "b"), config=site)["pet"]
    assert record(made[0])["parameters"]["least_kev"] == 375
    body = short[1].activity > 0
    assert values(made)[body].sum() == pytest.approx(BQ_PER_ML * short[1].activity.sum(), rel=0.03)


def test_a_urine_bag_that_blacks_out_tissue_is_flagged_and_placed(tmp_path):
    patient = with_source(torso((16, 96, 96), 6.25, fdg=True), (0, -135, 20), 80, 150)
    image = placed(scan(np.random.default_rng(0), patient, Scanner(96, 600), Protocol(2e6)), 6.25)
    slices = tagged(uncorrected([image], "a"), CollimatorType="NONE")
    made = process(tmp_path, *slices, config=config(tmp_path))["pet"][0]
    assert made.SeriesDescription.startswith("QC!")
    assert "halo" in made.SeriesDescription
    assert "blacks out tissue near z = " in made.DerivationDescription


def test_tissue_that_is_cold_with_no_hot_source_near_is_no_halo():
    """As the brain is, with a somatostatin analogue."""
    body = cylinder(150, 64)
    cold = body.activity * (1 - sphere((64, 96, 96), 6.25, np.array([120, 0, 0]), 140))
    far, near = (with_source(replace(body, activity=cold), (z, 110, 0), 60, 300).activity for z in (-120, 120))
    assert worst_halo(far, placed(body.density, 6.25)).percent < 0.1
    found = worst_halo(near, placed(body.density, 6.25))
    assert (found.percent, found.z_mm) == pytest.approx((15, 120), abs=7)
