"""PET with a site's own data: Enhanced objects, calibration, the CT-corrected twin and evaluation."""

import json
import re
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pydicom
import pytest
from highdicom.legacy import LegacyConvertedEnhancedPETImage
from pydicom import uid

from photopeak.config.settings import PetOptions
from photopeak.core.calibration import FORMAT
from photopeak.core.errors import InputError
from photopeak.core.pet import calibration, couch
from photopeak.core.pet.calibration import FORMER_MODEL, Method
from photopeak.core.pet.correction import correct, solve_activity
from photopeak.core.pet.factors import correction_field
from photopeak.core.simulation import examples
from photopeak.daemon.engines.pet_scans import Scan
from photopeak.models import correct_attenuation
from photopeak.models.baselines import highresnet
from photopeak.models.density import estimation
from photopeak.models.density.inference import FORMER_WEIGHTS, load_model
from photopeak.models.weights import SHIPPED
from tests.support import camera, validation
from tests.support.camera import STARTED
from tests.support.peers import ENGINES, Node
from tests.support.pet import (
    BQ_PER_ML,
    calibrated_earlier,
    config,
    corrected,
    ct,
    enhanced,
    tagged,
    uncorrected,
    values,
)
from tests.support.running import cli, inspect, process, record, refusal, results

pytestmark = pytest.mark.usefixtures("corrections")


def test_enhanced_pet_gives_what_its_classic_slices_give(tmp_path, short):
    classic = uncorrected(short, "e")
    camera.save(tmp_path / "saved", *classic)
    read = [pydicom.dcmread(path) for path in (tmp_path / "saved").iterdir()]
    legacy = LegacyConvertedEnhancedPETImage(read, "2.25.7", 7, "2.25.7.1", 1)
    legacy._db_con.close()  # highdicom leaves its index of frames open, and Python warns of that in a later test.
    del legacy[0x00120000:0x00130000]  # It also adds half of the clinical trial modules, which is not valid.
    expected = values(process(tmp_path / "classic", *classic, config=config(tmp_path))["pet"])
    for name, source in (("enhanced", enhanced(classic)), ("legacy", legacy)):
        made = process(tmp_path / name, source, config=config(tmp_path))["pet"]
        np.testing.assert_allclose(values(made), expected, atol=1e-3 * expected.max())
        assert not validation.errors(made[0].filename) - validation.errors(read[0].filename)
        references = [one.SourceImageSequence[0] for one in made]
        assert {one.ReferencedSOPInstanceUID for one in references} == {source.SOPInstanceUID}
        assert sorted(one.ReferencedFrameNumber for one in references) == list(range(1, 17))


def test_enhanced_pet_that_is_corrected_or_gated_is_refused(tmp_path, fdg):
    refusal(tmp_path / "a", enhanced(corrected(fdg, "e"), attenuation="YES")).refused("already attenuation-corrected")
    assert inspect(tmp_path / "a")[0]["suv_max"] == pytest.approx(fdg[1].activity.max(), rel=1e-3)
    refusal(tmp_path / "b", enhanced(uncorrected(fdg, "e"), flavour="RESP_GATED")).refused("gated")
    part = enhanced(uncorrected(fdg, "e"))
    part.update({"ConcatenationUID": "2.25.9", "InConcatenationTotalNumber": 2})
    refusal(tmp_path / "c", part).refused("1 of 2")


def test_a_calibration_gives_suv_for_its_own_protocol_only(tmp_path, short):
    site = config(tmp_path)
    for study, scale in (("a", 1.0), ("b", 1.04)):
        camera.save(tmp_path / "pairs", *uncorrected(short, study, scale), *corrected(short, study))
    camera.save(tmp_path / "pairs", *ct(short, "a"))
    ran = cli("calibrate", "pet", tmp_path / "pairs", "--config", site)
    assert "Spread 2.8%. The couch is the CTs'" in ran.out, ran

    patient = uncorrected(short, "c", 1.5)
    for one in patient:  # The console rewrote the series' time, and the true one is GE's.
        one.SeriesTime = "103000"
        one.private_block(0x0009, "GEMS_PETD_01", create=True).add_new(0x0D, "DT", "20260302100000.00")
    made = process(tmp_path / "c", *patient, config=site)["pet"]
    assert (made[0].Units, record(made[0])["parameters"]["couch"]) == ("BQML", "the site's")
    body = short[1].activity > 0.2
    assert values(made)[body].sum() == pytest.approx(1.5 / 1.02 * BQ_PER_ML * short[1].activity.sum(), rel=0.05)
    assert inspect(tmp_path / "c/out")[0]["suv_max"] == pytest.approx(values(made).max() / BQ_PER_ML, rel=1e-3)

    for one in patient:
        one.ActualFrameDuration = 180000
    (other, *_) = process(tmp_path / "d", *patient, config=site)["pet"]
    assert other.Units == "PROPCNTS"
    assert "differs in frame seconds" in other.DerivationDescription
    for scale, figure in ((70, "Activity in view"), (1 / 70, "Mean SUV")):
        camera.save(folder := tmp_path / figure, *uncorrected(short, "e", scale))
        cli("process", folder, "--out", tmp_path / "none", "--config", site).refused(figure)


@pytest.fixture(scope="module")
def newest(short):
    """The newest method with the former weights, so that only the method differs."""
    return correct_attenuation(short[0], weights_path=FORMER_WEIGHTS).image.values


@pytest.mark.parametrize("format_", [1, 2, 3])
def test_an_earlier_calibration_keeps_the_correction_that_it_was_made_with(tmp_path, short, newest, format_):
    calibrated_earlier(tmp_path, slices := uncorrected(short, "a"), short[0], format_)
    made = process(tmp_path / "a", *slices, config=config(tmp_path))["pet"]
    parameters, image = record(made[0])["parameters"], short[0].values
    assert (made[0].Units, parameters["osem_updates"] is None) == ("BQML", format_ == 1)
    network = load_model(FORMER_WEIGHTS).network
    first = estimation.first_look(network, image, framed=format_ == 3)
    found = estimation.final_look(network, image, first, 600, estimation.Estimate.even_scatter, method=Method(format_))
    scanner = found.scanner(600, found.even_scatter())
    if format_ == 1:
        field = correction_field(image, solve_activity(image, found.density, replace(scanner, views=96), (12,) * 4))
    else:
        field = correct(image, estimation.with_thinner_lungs(found).density, scanner, method=Method.FRAMED).field
    expected = image * field * BQ_PER_ML
    np.testing.assert_allclose(values(made), expected, atol=5e-3 * expected.max())
    assert not np.allclose(values(made), newest * BQ_PER_ML, atol=5e-3 * expected.max())


def test_a_calibration_of_format_8_keeps_both_sides_in_its_last_revision(tmp_path, short):
    calibrated_earlier(tmp_path, slices := uncorrected(short, "a"), short[0], 8)
    made = values(process(tmp_path / "a", *slices, config=config(tmp_path))["pet"]) / BQ_PER_ML
    earlier, later = (
        correct_attenuation(short[0], method=one).image.values for one in (Method.DETAILED, Method.REFITTED)
    )
    np.testing.assert_allclose(made, earlier, atol=2e-3 * earlier.max())
    assert not np.allclose(made, later, atol=2e-3 * earlier.max())


def test_a_calibration_of_format_9_opens_with_its_method(tmp_path, short):
    calibrated_earlier(tmp_path, slices := uncorrected(short, "a"), short[0], 9)
    (path,) = tmp_path.rglob("pet-*.json")
    found = calibration.find(path.parent, Scan(slices, short[0]).setup(load_model().sha256, PetOptions()))
    assert (found.method, found.bq_per_ml) == (Method.REFITTED, BQ_PER_ML)


def test_a_calibration_keeps_its_weights_until_it_is_made_again(tmp_path, short):
    calibrated_earlier(tmp_path, slices := uncorrected(short, "a"), short[0], 7)

    def units_and_model(name, **options):
        made = process(tmp_path / name, *slices, config=config(tmp_path, **options))["pet"][0]
        return made.Units, record(made)["model"]["sha256"]

    assert units_and_model("before") == ("BQML", FORMER_MODEL)
    assert units_and_model("named", weights=str(SHIPPED / "density.safetensors"))[0] == "PROPCNTS"
    camera.save(tmp_path / "pair", *slices, *corrected(short, "a"))
    assert cli("calibrate", "pet", tmp_path / "pair", "--config", config(tmp_path)).code == 0
    assert units_and_model("after") == ("BQML", load_model().sha256)
    assert len(list((tmp_path / "data/calibrations").iterdir())) == 1


def test_calibration_refuses_what_would_give_a_wrong_factor(tmp_path, short):
    def calibrate(name, *datasets):
        camera.save(tmp_path / name, *datasets)
        return cli("calibrate", "pet", tmp_path / name, "--config", config(tmp_path))

    pair = [*uncorrected(short, "a"), *corrected(short, "a")]
    calibrate("unstable", *pair, *uncorrected(short, "b", 70), *corrected(short, "b")).refused("not stable")
    other = uncorrected(short, "b")
    for one in other:
        one.ReconstructionMethod = "OSEM TOF"
    calibrate("mixed", *pair, *other).refused("differ in reconstruction")
    delayed = corrected(short, "a")
    for one in delayed:
        one.AcquisitionTime = f"{STARTED + timedelta(hours=1):%H%M%S}"
    calibrate("delayed", *pair[:16], *delayed).refused("no CT-corrected twin")
    calibrate("held", *other, *corrected(short, "b")).refused("would be held", "time of flight")
    strangers = tagged(corrected(short, "a"), PatientID="another")
    calibrate("strangers", *pair[:16], *strangers).refused("no CT-corrected twin")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("dimmed", [False, True])
def test_beds_of_unequal_time_are_calibrated_only_if_the_console_evens_them_out(tmp_path, fdg, dimmed):
    slices = uncorrected(fdg, "a")
    for one in slices[:14]:
        one.ActualFrameDuration, one.RescaleSlope = 80000, f"{float(one.RescaleSlope) / (1.5 if dimmed else 1):.6g}"
    camera.save(tmp_path / "pair", *slices, *corrected(fdg, "a"))
    ran = cli("calibrate", "pet", tmp_path / "pair", "--config", config(tmp_path))
    if dimmed:
        ran.refused("scanned for less time", "counts per second")
    assert len(list(tmp_path.rglob("pet-*.json"))) == (not dimmed)


def test_the_couch_comes_from_the_wide_ct_though_a_zoomed_one_has_more_slices(tmp_path):
    fdg = examples.fdg_scan(slices=20)

    def couch_from(name, *cts):
        camera.save(tmp_path / name / "in", *uncorrected(fdg, "a"), *corrected(fdg, "a"), *cts)
        assert cli("calibrate", "pet", tmp_path / name / "in", "--config", config(tmp_path / name)).code == 0
        return json.loads(next((tmp_path / name / "data/calibrations").iterdir()).read_text())["couch"]

    zoomed, with_a_gap = ct(fdg, "a", field_mm=360, series="thin", slices=50), ct(fdg, "a", series="gap", slices=60)
    del with_a_gap[20:30]
    assert couch_from("zoomed", *zoomed) is None
    found = couch_from("all", *zoomed, *with_a_gap, *ct(fdg, "a"))
    np.testing.assert_allclose(found, couch.cross_section(fdg[1].density), atol=0.08)


def test_a_spoilt_calibration_holds_its_own_scans_only(tmp_path):
    mine = calibration.Setup(*"abcdefghi")
    other, unknown = replace(mine, scanner="other"), replace(mine, model="newer")
    calibration.Calibration(mine, 2.0, 3, 1.0, None).save(tmp_path)
    path = calibration.Calibration(other, 2.0, 3, 1.0, None).save(tmp_path)
    whole = path.read_text()
    for text, cause in (
        (whole[:-9], "damaged"),
        (whole.replace('"tof_ps": null', '"tof_ps": -1'), "damaged"),
        (whole.replace('"tof_ps": null', '"tof_ps": 0.375'), "damaged"),
        (whole.replace('"least_kev": null', '"least_kev": 42'), "damaged"),
        (whole.replace('"scatter_factor": 1.0', '"scatter_factor": -1'), "damaged"),
        (whole.replace('"gantry": null', '"gantry": {"length_mm": 106, "diameter_mm": 82}'), "damaged"),
        (whole.replace(f'"method": {calibration.NEWEST_METHOD}', '"method": 0'), "damaged"),
        (whole.replace('"other"', '"edited"'), "damaged"),
        (whole.replace(f'"format": {FORMAT}', f'"format": {FORMAT + 1}'), "later Photopeak"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=cause):
            calibration.find(tmp_path, other)
        assert calibration.find(tmp_path, mine).bq_per_ml == 2
        assert calibration.nearest_differences(tmp_path, unknown) == ["model"]


def test_a_couch_is_taken_from_one_scan_and_placed_under_another(fdg):
    density = fdg[1].density
    lower = np.roll(density, 5, axis=1)
    bare = lower * couch.with_skin(couch.body_of(lower))
    assert bare.sum() < 0.95 * lower.sum()
    np.testing.assert_allclose(couch.replaced(bare, couch.cross_section(density)), lower, atol=0.02)


def test_the_attenuation_map_is_no_ct(tmp_path, fdg):
    made = process(tmp_path, *uncorrected(fdg, "m"), config=config(tmp_path, density_map=True))["attenuation-map"]
    assert (made[0].Modality, made[0].SOPClassUID, made[0].Units) == (
        "PT",
        uid.PositronEmissionTomographyImageStorage,
        "1CM",
    )
    assert "not a CT" in made[0].SeriesDescription
    assert np.median(values(made)[fdg[1].density > 0.95]) == pytest.approx(0.096, rel=0.08)
    assert validation.errors(made[0].filename) <= validation.errors(next((tmp_path / "in").iterdir()))


def test_a_halo_in_the_ct_corrected_series_is_pointed_out(tmp_path, fdg):
    (sound, *_) = process(tmp_path / "a", *uncorrected(fdg, "h"), *corrected(fdg, "h"), config=config(tmp_path))["pet"]
    assert sound.SeriesDescription.startswith("Photopeak")

    z, y, x = np.indices(fdg[1].activity.shape)
    halo = np.where(np.sqrt((z - 8) ** 2 + (y - 40) ** 2 + (x - 57) ** 2) < 9, 0.2, 1)
    both = (*uncorrected(fdg, "h"), *corrected(fdg, "h", halo))
    made = process(tmp_path / "b", *both, config=config(tmp_path, departure_map=True))
    assert made["pet"][0].SeriesDescription.startswith("QC! unlike CTAC")
    place = re.search(r"much lower .* around \((.*?)\)", made["pet"][0].DerivationDescription)[1]
    assert list(map(float, place.split(","))) == pytest.approx([59, -47, -72], abs=15)
    assert values(made["departure-map"])[8, 40, 57] < 45


def test_evaluation_measures_against_the_twin(tmp_path, fdg):
    camera.save(tmp_path / "in", *uncorrected(fdg, "v"))
    cli("evaluate", "pet", tmp_path / "in", "--out", tmp_path / "r").refused("no CT-corrected twin")
    ours = values(process(tmp_path / "ours", *uncorrected(fdg, "v"), config=config(tmp_path))["pet"])
    brighter_lungs = replace(fdg[1], activity=ours * np.where(fdg[1].density < 0.5, 1.25, 1))
    camera.save(tmp_path / "in", *corrected((fdg[0], brighter_lungs), "v"), *ct(fdg, "v"))
    assert cli("evaluate", "pet", tmp_path / "in", "--out", tmp_path / "r").code == 0
    figures = json.loads((tmp_path / "r/figures.json").read_text())
    bias, measures = figures["Regional bias"]["Mean"], figures["Measures"]["Mean"]
    assert (100 + bias["Lung"]) / (100 + bias["Hot"]) == pytest.approx(0.8, abs=0.025)  # A tumour lies in the lung.
    body = fdg[1].activity > 0.2
    assert measures["R2"] == pytest.approx(np.corrcoef(ours[body], brighter_lungs.activity[body])[0, 1] ** 2, abs=0.003)
    assert measures["ME"] == pytest.approx(0, abs=1e-3)
    assert (tmp_path / "r/report.html").read_text().count("data:image/png") == 2
    assert "would hold" not in (tmp_path / "r/report.html").read_text()


def test_evaluation_says_which_results_the_node_would_hold(tmp_path):
    fdg = examples.fdg_scan(slices=20)
    camera.save(tmp_path / "in", *tagged(uncorrected(fdg, "v"), ReconstructionMethod="OSEM TOF"), *corrected(fdg, "v"))
    assert cli("evaluate", "pet", tmp_path / "in", "--out", tmp_path / "r").code == 0
    assert "The node would hold this result." in (tmp_path / "r/report.html").read_text()


def test_highresnet_trains_on_pairs_and_is_chosen_by_name(tmp_path, short, monkeypatch):
    monkeypatch.setattr(highresnet, "_PATCH", (8, 16, 16))
    for study in "ab":
        pair = [*uncorrected(short, study), *corrected(short, study)]
        for one in pair:
            one.PatientID = study
        camera.save(tmp_path / "pairs" / study, *pair)
    train = ("train", "pet", "--data", tmp_path / "pairs", "--out", tmp_path / "w", "--rounds", 1, "--model")
    cli(*train, "u1").refused("density, highresnet")
    assert cli(*train, "HighResNet").code == 0
    command = ("process", tmp_path / "pairs/a", "--out", tmp_path / "out", "--release", "--config")
    cli(*command, config(tmp_path, model="highresnet")).refused("no weights ship")
    assert cli(*command, config(tmp_path, model="highresnet", weights="w")).code == 0
    assert record(results(tmp_path / "out")["pet"][0])["model"]["name"] == "highresnet"


def test_the_node_makes_the_departure_map_when_the_twin_comes_late(tmp_path, short, pacs):
    with Node(tmp_path, pacs.destination, [ENGINES[1] | {"pet": {"departure_map": True}}]) as node:
        for slices, units in ((uncorrected(short, "n"), {"PROPCNTS"}), (corrected(short, "n"), {"PROPCNTS", "PCNT"})):
            node.send(*slices)
            node.settle()
            assert {one.Units for one in pacs.stored} == units
    assert len(pacs.stored) == 32
