"""Long scanners, whose lines cross the slices steeply."""

import json
from dataclasses import astuple

import numpy as np
import pydicom
import pytest

from photopeak.config.settings import Settings
from photopeak.core.arrays import blur
from photopeak.core.dicom import enhanced_pet
from photopeak.core.errors import InputError
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.levelling import levelling
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.pet.scatter import UNKNOWN_DETECTORS, Compton
from photopeak.core.simulation import examples
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import axes_mm, torso
from photopeak.daemon.engines.pet_scans import Scan
from tests.support import camera, oblique, validation
from tests.support.camera import make
from tests.support.data import shared
from tests.support.peers import toml
from tests.support.pet import BQ_PER_ML, calibrated_earlier, config, corrected, enhanced, tagged, uncorrected, values
from tests.support.running import cli, process, record, refusal

pytestmark = pytest.mark.usefixtures("corrections")

BLURRED = Compton.of(UNKNOWN_DETECTORS)
"""Sloping lines can have no other scatter, so level ones that are set against them get this too."""
QUADRA = {"ManufacturerModelName": "Biograph128_Vision Quadra Edge"}
OMNI = {"ManufacturerModelName": "Omni Legend", "FieldOfViewDimensions": [700, 320]}


def gantry_of(header, **scanners):
    found = Scan([header], None).gantry(Settings(pet_scanners=scanners).equipment)
    return found and astuple(found)


def steepest_deg(made):
    return record(made["pet"][0])["parameters"]["steepest_line_deg"]


def test_a_sloping_line_through_water_is_longer():
    z, y, x = axes_mm((90, 64, 64), VOXEL_MM)
    water = np.clip((100 - np.hypot(x, y + 0 * z)) / VOXEL_MM + 0.5, 0, 1).astype(np.float32)
    survival = Scanner(64, 400, views=1, slopes=(0, 1, -0.5)).survival(water)[:, 0, 32, 45]
    assert -np.log(survival) == pytest.approx(0.096 * 20 * np.sqrt([1, 2, 1.25]), rel=0.01)


@pytest.mark.parametrize(("z_mm", "travel_mm"), [(0, 1), (400, 1), (-100, 900), (800, 900)])
def test_exposure_is_the_share_of_pairs_that_meet_the_detectors(z_mm, travel_mm):
    rng, gantry = np.random.default_rng(0), Gantry(1060, 820)
    ways = rng.standard_normal((3, 200_000))
    slopes, middles_mm = ways[2] / np.hypot(ways[0], ways[1]), rng.uniform(-0.5, 0.5, ways.shape[1]) * travel_mm
    ends_mm = z_mm + np.outer([-1, 1], slopes) * np.sqrt(410**2 - 200**2)
    met = (np.abs(ends_mm - middles_mm) < 530).all(axis=0)
    exposure = gantry.exposure(slopes, np.array([200.0]), np.array([z_mm]), travel_mm)
    assert exposure.mean() == pytest.approx(met.mean(), abs=0.003)


@pytest.fixture(scope="module")
def scans():
    """The torso's image by level lines and by a total-body scanner's, and the latter corrected by CT."""
    rng, phantom, protocol = np.random.default_rng(0), torso((96, 80, 80), VOXEL_MM, fdg=True), Protocol(3e6, 3, 8)
    scanner = Scanner(80, 500, 500, BLURRED, views=24, updates=24)
    steep, twin = oblique.scan_and_twin(rng, phantom, scanner, protocol, Gantry(1060, 820), rises=6)
    return phantom, scanner, scan(rng, phantom, scanner, protocol), steep, twin


def regions(phantom):
    middle = np.abs(axes_mm(phantom.density.shape, VOXEL_MM)[0]) < 150
    inner = np.hypot(*axes_mm(phantom.density.shape, VOXEL_MM)[1:]) < 70
    tissue = middle & (phantom.density > 0.95) & (phantom.activity > 0.3)
    return tissue & inner, tissue & ~inner


def test_levelling_gives_the_image_of_level_lines(scans):
    phantom, scanner, level, steep, _ = scans
    levelled = steep * levelling(steep, phantom.density, scanner, Gantry(1060, 820))
    for region in regions(phantom):
        assert steep[region].sum() < 0.9 * level[region].sum()
        assert levelled[region].sum() == pytest.approx(level[region].sum(), rel=0.04)


def test_a_total_body_scan_is_corrected_for_the_rings_in_its_header(tmp_path, scans):
    phantom, *_, steep, twin = scans
    (tmp_path / "c.toml").write_text(toml({"pet_scanners": {"ours": {"model": "*", "tof_ps": 500}}}))

    def bias(name, **tags):
        slices = tagged(uncorrected([examples.placed(steep, VOXEL_MM)], name), ReconstructionMethod="TOF", **tags)
        made = process(tmp_path / name, *slices, config=tmp_path / "c.toml")
        assert ("List its length_mm" in made["pet"][0].DerivationDescription) == (not tags)
        return steepest_deg(made), [values(made["pet"])[one].sum() / twin[one].sum() for one in regions(phantom)]

    assert bias("long", **QUADRA, AxialAcceptance=322) == (52.3, pytest.approx([1, 1], abs=0.07))
    degrees, (deep, _) = bias("unknown")
    assert degrees is None
    assert deep < 0.87


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (QUADRA | {"AxialAcceptance": 322}, (1060, 820, 52.3)),
        (QUADRA | {"AxialAcceptance": 85}, (1060, 820, 18.8)),
        (QUADRA | {"ReconstructionMethod": "PSF+TOF 4i5s RD85"}, (1060, 820, 18.8)),
        (QUADRA | {"ReconstructionMethod": "PSF+TOF 4i5s RD322", "AxialAcceptance": 52}, (1060, 820, 52.3)),
        ({"ManufacturerModelName": "uEXPLORER", "AxialAcceptance": 8}, (1940, 786, 57)),
        ({"ManufacturerModelName": "Biograph64_Vision 600", "AxialAcceptance": 79}, (263, 820, 79)),
        (OMNI, (320, 725, 90)),
        ({"FieldOfViewDimensions": [760, 1400], "AxialAcceptance": 40}, (1400, 760, 40)),
        ({"FieldOfViewDimensions": [0, 300], "AxialAcceptance": 0}, (300, 800, 90)),
        ({"FieldOfViewDimensions": [700, 300], "CollimatorType": "RING"}, None),
        ({"ManufacturerModelName": "Discovery MI", "FieldOfViewDimensions": [700, 198]}, None),
        ({"ManufacturerModelName": "Biograph64_mCT", "AxialAcceptance": 49}, None),
        ({"FieldOfViewDimensions": 700}, None),
    ],
)
def test_the_gantry_comes_from_the_model_and_the_header(tags, expected):
    assert gantry_of(make(**tags)) == expected


@pytest.mark.parametrize(
    ("folder", "beds"),
    [("pet-acrin016/nac", 6), ("pet-phantoms/siemens-mct-earl", 2), ("pet-phantoms/ge-iq-uniform", 1)],
)
def test_the_beds_of_real_scans_are_counted(folder, beds):
    headers = [pydicom.dcmread(path, stop_before_pixels=True) for path in shared(f"data/{folder}").iterdir()]
    assert Scan(headers, None).beds == beds


@pytest.mark.parametrize(
    ("series_mm", "beds", "stops_mm", "travel_mm"),
    [(730, 3, [-205, 0, 205], 0), (730, 1, [0], 410), (730, 2, [0], 410), (730, 40, [0], 410), (300, 2, [0], 0)],
)
def test_a_couch_moved_evenly_unless_its_beds_fit_the_series(series_mm, beds, stops_mm, travel_mm):
    assert Gantry(320, 725).stops_mm(series_mm, beds) == (pytest.approx(stops_mm), travel_mm)


def test_levelling_is_nearer_the_truth_for_knowing_the_beds():
    rng, phantom, gantry = np.random.default_rng(0), torso((85, 80, 80), VOXEL_MM, fdg=True), Gantry(320, 725)
    scanner, protocol = Scanner(80, 500, None, BLURRED, views=32, updates=24), Protocol(1e9, 3, 8)
    steep = oblique.scan_and_twin(rng, phantom, scanner, protocol, gantry, (-105, 105))[0]
    level, body = scan(rng, phantom, scanner, protocol), phantom.density > 0.1
    unknown, known = (
        np.abs(blur(steep * levelling(steep, phantom.density, scanner, gantry, beds) - level, 2, 2, 2))[body].mean()
        for beds in (1, 2)
    )
    assert known < 0.8 * unknown


def test_the_engine_passes_on_the_beds(tmp_path, short, corrections):
    slices = tagged(uncorrected(short, "a"), **OMNI)
    tagged(slices[8:], FrameReferenceTime=120000)
    process(tmp_path, *slices, config=config(tmp_path))
    assert [(one["gantry"], one["beds"]) for one in corrections] == [(Gantry(320, 725), 2)]


def test_enhanced_pet_states_its_detectors(tmp_path, short):
    source = enhanced(classic := uncorrected(short, "e"))
    source.update({"TransverseDetectorSeparation": 744.2, "AxialDetectorDimension": 250.4})
    assert gantry_of(enhanced_pet.first_header(source)) == (250, 744, 90)
    made = process(tmp_path, source, config=config(tmp_path))
    camera.save(tmp_path / "classic", classic[0])
    assert steepest_deg(made) == 18.6
    assert validation.errors(made["pet"][0].filename) <= validation.errors(next((tmp_path / "classic").iterdir()))


def test_a_sites_entry_changes_only_the_keys_that_it_has():
    assert gantry_of(make(**QUADRA, AxialAcceptance=85), ours={"model": "*Quadra*", "tof_ps": 228}) == (1060, 820, 18.8)
    assert gantry_of(make(**OMNI), ours={"model": "Omni*", "length_mm": 1280}) == (1280, 725, 90)


def test_a_ring_difference_that_is_not_stated_holds_the_job_until_it_is_listed(tmp_path, short):
    refusal(tmp_path, *tagged(uncorrected(short, "a"), **QUADRA)).refused("ring difference", "acceptance_deg")
    ours = {"model": "*Quadra*", "acceptance_deg": 19}
    for unstated in ({}, {"AxialAcceptance": 0}, {"AxialAcceptance": 1}):
        assert gantry_of(make(**QUADRA, **unstated), ours=ours) == (1060, 820, 19)
    assert gantry_of(make(**QUADRA, AxialAcceptance=322), ours=ours) == (1060, 820, 52.3)


@pytest.mark.parametrize("sizes", [(106, 82), (1060, 820, 0.9), (np.nan, 820)])
def test_a_gantry_in_other_units_is_refused(sizes):
    with pytest.raises(InputError, match="No PET scanner's"):
        Gantry(*sizes)


def test_a_calibration_keeps_the_gantry_that_it_was_made_with(tmp_path, short):
    def calibrate(*others):
        camera.save(tmp_path / "pairs", *tagged(uncorrected(short, "a"), **OMNI), *corrected(short, "a"), *others)
        return cli("calibrate", "pet", tmp_path / "pairs", "--config", site)

    site = config(tmp_path)
    assert calibrate().code == 0
    patient = tagged(uncorrected(short, "b"), **OMNI)
    before = process(tmp_path / "before", *patient, config=site)
    site.write_text(site.read_text() + '\n[pet_scanners.ours]\nmodel = "Omni*"\nlength_mm = 1280\n')
    after = process(tmp_path / "after", *patient, config=site)
    assert (after["pet"][0].Units, steepest_deg(after)) == ("BQML", 23.8)
    np.testing.assert_array_equal(values(after["pet"]), values(before["pet"]))
    assert ["Calibrate again" in one["pet"][0].DerivationDescription for one in (before, after)] == [False, True]
    calibrate(*tagged(patient, AxialAcceptance=20)).refused("differ in gantry")


def test_a_calibration_of_format_10_keeps_level_lines(tmp_path, short):
    calibrated_earlier(tmp_path, slices := tagged(uncorrected(short, "a"), **QUADRA), short[0], 10)
    assert "gantry" not in json.loads(next(tmp_path.rglob("pet-*.json")).read_text())
    made = process(tmp_path / "a", *slices, config=config(tmp_path))
    plain = values(process(tmp_path / "b", *uncorrected(short, "b"), config=config(tmp_path))["pet"])
    assert (made["pet"][0].Units, steepest_deg(made)) == ("BQML", None)
    np.testing.assert_allclose(values(made["pet"]) / BQ_PER_ML, plain, atol=1e-3 * plain.max())
