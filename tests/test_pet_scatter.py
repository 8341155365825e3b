"""PET's scatter, against photons that are followed one by one, and the halo round a hot source."""

import json
from dataclasses import replace

import numpy as np
import pytest

from photopeak.core.arrays import blur, radii
from photopeak.core.dicom import enhanced_pet, pet
from photopeak.core.pet.calibration import Method
from photopeak.core.pet.correction import correct
from photopeak.core.pet.halo import worst_halo
from photopeak.core.pet.scanner import Scanner, Timing
from photopeak.core.pet.scatter import Compton, Detectors, EvenFraction, scatter_of
from photopeak.core.pet.scatter_factor import TRIAL, best_factor, errors
from photopeak.core.pet.single_scatter import scattered_once
from photopeak.core.simulation.examples import placed
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import Phantom, axes_mm, torso
from photopeak.models import correct_attenuation
from photopeak.models.density import estimation
from photopeak.models.density.estimation import Estimate
from photopeak.models.density.inference import FORMER_WEIGHTS, load_model
from tests.support.camera import make, save
from tests.support.pairs import PUBLISHED, Ring, followed, line_source, nema_percent
from tests.support.pet import BQ_PER_ML, calibrated_earlier, config, corrected, enhanced, tagged, uncorrected, values
from tests.support.running import cli, process, record

pytestmark = pytest.mark.usefixtures("corrections")


def cylinder(radius_mm, slices=8):
    _, y, x = axes_mm(shape := (slices, 96, 96), 6.25)
    water = np.broadcast_to(np.hypot(x, y) < radius_mm, shape).astype(np.float32)
    return Phantom(water, water, 6.25)


def with_source(phantom, centre_mm, diameter_mm, uptake):
    share = sphere(phantom.density.shape, 6.25, np.array(centre_mm), diameter_mm)
    return replace(phantom, activity=phantom.activity + uptake * share, density=np.maximum(phantom.density, share))


@pytest.mark.parametrize("ring", [PUBLISHED["Biograph mCT"], Ring(157, 375, 17), Ring(70, 375, 17, septa=True)])
def test_each_model_of_scatter_is_nearer_that_of_real_photons_than_the_one_before(ring):
    """On a body that the fits did not see, and though the even fraction is given the right total."""
    patient, middle = with_source(torso((64, 96, 96), 6.25, fdg=True), (-40, -30, 80), 70, 30), np.s_[..., 14:50]
    gantry, scanner = 1.5 if ring.septa else 1.15, Scanner(96, 600, views=8)
    survival = scanner.survival(patient.density)
    real = followed(np.random.default_rng(0), patient, scanner, ring, 4_000_000, gantry)
    sinogram, scatter = real.detect(patient.activity, survival)
    even = EvenFraction(float(scatter[middle].sum() / sinogram[middle].sum()), 18 if ring.septa else 50)
    said = Detectors(ring.septa, ring.least_kev)
    newest = replace(scanner, scatter=scatter_of(said)).with_body(patient.activity, patient.density, survival).scatter
    traced, blurred, evenly = (
        np.abs(blur(one(sinogram - scatter, survival, 6.25) - scatter, 3, 3))[middle].sum() / scatter[middle].sum()
        for one in (newest, Compton.of(said), even)
    )
    assert blurred < min(0.1, 0.9 * evenly)
    assert traced == blurred if ring.septa else traced < 0.8 * blurred


@pytest.mark.parametrize(("model", "within"), [(Compton.of, 2), (scatter_of, 2.5)])
@pytest.mark.parametrize(("name", "published"), [("Biograph mCT", 33.5), ("Discovery 690", 37)])
def test_nemas_line_source_has_the_published_scatter_fraction(name, published, model, within):
    scanner = Scanner(96, 600, scatter=model(Detectors(False, PUBLISHED[name].least_kev)), views=12)
    assert nema_percent(scanner, line_source(8)) == pytest.approx(published, abs=within)


def test_scatter_is_traced_alike_on_any_grid_and_at_any_scale():
    def traced(voxel_mm, scale):
        patient = torso(np.rint(np.array([150, 600, 600]) / voxel_mm).astype(int).tolist(), voxel_mm, fdg=True)
        scanner = Scanner(len(patient.density[0]), 600, views=4, voxel_mm=voxel_mm)
        return scanner.scatter_fraction(patient.activity * np.float32(scale), patient.density)

    assert traced(6.25, 1e-6) == pytest.approx(traced(6.25, 1e6), rel=1e-3)
    assert traced(600 / 144, 1) == pytest.approx(traced(6.25, 1), rel=0.02)


def test_nothing_scatters_where_the_field_holds_no_body():
    source, corners = cylinder(100).activity, np.broadcast_to(radii(96) > 50, (8, 96, 96)).astype(np.float32)
    assert not scattered_once(source, corners, 6.25, 4, 425).any()
    assert Scanner(96, 600).scatter_fraction(source, 0 * source) == 0


def test_scatter_grows_with_the_body_and_falls_behind_septa_or_a_narrow_window():
    def fraction(radius_mm, **said):
        one = cylinder(radius_mm)
        return Scanner(96, 600, scatter=scatter_of(Detectors(**said))).scatter_fraction(one.activity, one.density)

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
    assert found.scatter() == scatter_of(taken)
    assert found.scatter(Detectors(False, 435)) == scatter_of(Detectors(False, 435))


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


def test_three_studies_give_a_calibration_the_scanners_own_strength_of_scatter(tmp_path):
    patient, site = torso((16, 96, 96), 6.25, fdg=True), config(tmp_path)
    scanner = Scanner(96, 600, scatter=scatter_of(Detectors(False, factor=1.5)))
    image, twin = (
        scan(np.random.default_rng(0), patient, scanner, Protocol(2e6, corrected=one)) for one in (False, True)
    )
    pair = placed(image, 6.25), replace(patient, activity=twin)
    for study in "abc":
        save(tmp_path / "pairs", *tagged(uncorrected(pair, study), CollimatorType="NONE"), *corrected(pair, study))
    ran = cli("calibrate", "pet", tmp_path / "pairs", "--config", site)
    made = process(tmp_path / "d", *tagged(uncorrected(pair, "d"), CollimatorType="NONE"), config=site)["pet"]
    factor, body = record(made[0])["parameters"]["scatter_factor"], patient.activity > 0
    assert factor == pytest.approx(1.5, abs=0.2)
    assert f"Scatter is taken to be {factor:g} times" in ran.out
    assert values(made)[body].sum() == pytest.approx(BQ_PER_ML * twin[body].sum(), rel=0.02)


def test_studies_are_not_corrected_a_third_time_if_the_usual_strength_is_the_best(tmp_path, short, corrections):
    site = config(tmp_path)
    ours = values(process(tmp_path / "ours", *uncorrected(short, "a"), config=site)["pet"])
    pair = short[0], replace(short[1], activity=ours)
    for study in "abc":
        save(tmp_path / "pairs", *uncorrected(pair, study), *corrected(pair, study))
    assert cli("calibrate", "pet", tmp_path / "pairs", "--config", site).code == 0
    stored = json.loads(next((tmp_path / "data/calibrations").iterdir()).read_text())
    assert (stored["scatter_factor"], stored["bq_per_ml"]) == (1, pytest.approx(BQ_PER_ML, rel=1e-3))
    assert [one["detectors"].factor for one in corrections[1:]] == [1, TRIAL] * 3


@pytest.mark.parametrize(("true", "found"), [(0.7, 0.7), (1.01, 1), (1.6, 1.6)])
def test_the_strength_of_scatter_is_read_between_and_beyond_the_two_that_were_tried(true, found):
    patient = torso((16, 96, 96), 6.25, fdg=True)
    usual, tried, theirs = (
        placed(patient.activity + (2 - factor) * patient.density / 3, 6.25) for factor in (1, TRIAL, true)
    )
    theirs = replace(theirs, values=70 * theirs.values)
    assert best_factor([errors(usual, tried, theirs, placed(patient.density, 6.25))]) == found


@pytest.mark.parametrize(("format_", "model"), [(6, Compton.of), (7, scatter_of)])
def test_a_calibration_keeps_the_scatter_and_the_one_field_that_it_was_made_with(tmp_path, short, format_, model):
    site, slices = config(tmp_path), tagged(uncorrected(short, "a"), CollimatorType="NONE")
    calibrated_earlier(tmp_path, slices, short[0], format_)
    network, image, scatter = load_model(FORMER_WEIGHTS).network, short[0], model(Detectors(False))
    first = estimation.first_look(network, image.values)
    found = estimation.final_look(network, image.values, first, 600, lambda _: scatter, method=Method(format_))
    found = estimation.with_thinner_lungs(found)
    expected = (
        image.values * correct(image.values, found.density, found.scanner(600, scatter), method=Method.TRACED).field
    )
    made = values(process(tmp_path / "a", *slices, config=site)["pet"]) / BQ_PER_ML
    np.testing.assert_allclose(made, expected, atol=2e-3 * expected.max())


def test_a_urine_bag_that_blacks_out_tissue_is_flagged_and_placed(tmp_path):
    patient = with_source(torso((16, 96, 96), 6.25, fdg=True), (0, -135, 20), 80, 150)
    image = placed(scan(np.random.default_rng(0), patient, Scanner(96, 600), Protocol(2e6)), 6.25)
    slices = tagged(uncorrected([image], "a"), CollimatorType="NONE")
    made = process(tmp_path, *slices, config=config(tmp_path))["pet"][0]
    assert made.SeriesDescription.startswith("QC!")
    assert "halo" in made.SeriesDescription
    assert "blacks out tissue near z = " in made.DerivationDescription


@pytest.mark.parametrize(("iterations", "subsets", "black"), [(2, 8, False), (4, 24, True)])
def test_the_black_middle_of_a_large_trunk_is_a_halo_with_no_hot_source(iterations, subsets, black):
    scanner, body = Scanner(96, 600, scatter=scatter_of(said := Detectors(True, subtracted=True))), cylinder(180, 16)
    image = scan(np.random.default_rng(0), body, scanner, Protocol(2e6, iterations, subsets))
    done = correct_attenuation(placed(image, 6.25), detectors=said, timing=Timing(used=False))
    middle = done.image.values[:, 44:52, 44:52].mean() / np.median(done.image.values[body.density > 0.9])
    assert (middle < 0.15, done.halo.percent > 5) == (black, black)


def test_tissue_that_is_cold_with_no_hot_source_near_is_no_halo():
    """As the brain is, with a somatostatin analogue."""
    body = cylinder(150, 64)
    cold = body.activity * (1 - sphere((64, 96, 96), 6.25, np.array([120, 0, 0]), 140))
    far, near = (with_source(replace(body, activity=cold), (z, 110, 0), 60, 300).activity for z in (-120, 120))
    assert worst_halo(far, far, placed(body.density, 6.25)).percent < 0.1
    found = worst_halo(near, near, placed(body.density, 6.25))
    assert (found.percent, found.z_mm) == pytest.approx((15, 120), abs=7)
