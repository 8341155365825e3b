import json
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from photopeak.core.dicom.pet import correction_evidence
from photopeak.core.dicom.suv import suv_max
from photopeak.core.pet.scanner import Scanner, Timing
from photopeak.core.pet.scatter import Detectors
from photopeak.core.simulation import examples
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import Phantom, axes_mm, torso
from photopeak.core.volume import Volume
from photopeak.daemon.engines.pet_scans import read_uncorrected
from photopeak.daemon.inputs import gather
from photopeak.models import correct_attenuation
from tests.support import validation
from tests.support.camera import make
from tests.support.data import shared
from tests.support.pet import percent_error
from tests.support.running import cli, inspect, refusal, results


def test_the_correction_needs_no_ct_scale_or_storage_order(fdg, short):
    assert percent_error(correct_attenuation(fdg[0]).image.values, fdg[1]) < 12

    corrected = correct_attenuation(image := short[0]).image.values
    affine = image.affine[:, [0, 2, 1, 3]] * [-1, 1, 1, 1]
    affine[:3, 3] = image.grid.position_mm(len(corrected) - 1, 0, 0)
    found = correct_attenuation(Volume(image.values[::-1].swapaxes(1, 2) * 7e4, affine)).image.values
    np.testing.assert_allclose(found[::-1].swapaxes(1, 2) / 7e4, corrected, atol=2e-3 * corrected.max())


def test_the_tapering_ends_of_the_lungs_are_not_taken_for_tissue():
    image, phantom = examples.fdg_scan()
    lung = ndimage.binary_erosion((phantom.density < 0.3) & (phantom.activity > 0.3))
    found = correct_attenuation(image).density.values
    assert (found[lung] < 0.6).mean() > 0.97


@pytest.mark.parametrize(("iterations", "subsets"), [(2, 12), (4, 24)])
def test_the_number_of_updates_is_seen_in_the_image(iterations, subsets):
    phantom = torso((20, 96, 96), 6.25, fdg=True)
    image = scan(np.random.default_rng(0), phantom, Scanner(96, 600), Protocol(1e6, iterations, subsets))
    assert 0.67 < correct_attenuation(examples.placed(image, 6.25)).scanner.updates / (iterations * subsets) < 1.5


@pytest.mark.parametrize(
    ("tags", "ge_flag", "corrected"),
    [
        ({"Units": "PROPCNTS", "CorrectedImage": ["ATTN", "DECY"]}, 0, False),
        ({"Units": "CPS", "CorrectedImage": "ATTN"}, None, False),
        ({"Units": "BQML", "CorrectedImage": ["DECY"], "Manufacturer": "SIEMENS"}, None, False),
        (
            {"CorrectedImage": ["DECY", "SCAT"], "AttenuationCorrectionMethod": "NONE", "Manufacturer": "Philips"},
            None,
            False,
        ),
        ({"Units": "PROPCNTS", "CorrectedImage": ["ATTN", "SCAT"], "SeriesDescription": "WB NAC"}, None, True),
        ({"Units": "PROPCNTS", "CorrectedImage": ["ATTN"]}, 2, True),
        ({"Units": "PROPCNTS", "CorrectedImage": ["ATTN"], "AttenuationCorrectionMethod": "measured"}, None, True),
        ({"Units": "BQML", "CorrectedImage": ["ATTN"]}, None, True),
        ({"Units": "CNTS", "CorrectedImage": ["ATTN"], "Manufacturer": "Philips"}, None, None),
        ({"CorrectedImage": ["ATTN", "SCAT"]}, 0, None),
        ({"CorrectedImage": ["DECY"], "AttenuationCorrectionMethod": "CT"}, None, None),
        ({"SeriesDescription": "PET_BODY_NO_AC"}, None, False),
        ({"SeriesDescription": "MONACO PET"}, None, None),
    ],
)
def test_the_evidence_of_correction(tags, ge_flag, corrected):
    header = make(**{"Manufacturer": "GE MEDICAL SYSTEMS"} | tags)
    if ge_flag is not None:
        header.private_block(0x0009, "GEMS_PETD_01", create=True).add_new(0x8C, "UN", ge_flag.to_bytes(4, "little"))
    assert correction_evidence(header).corrected is corrected


def _all(**values):
    return lambda slices: [one.update(values) for one in slices]


def _gap(slices):
    del slices[9]
    _all(NumberOfSlices=len(slices))(slices)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda slices: slices.pop(), "15 of 16"),
        (_gap, "Slices are missing"),
        (
            lambda slices: slices[3].update({"ImagePositionPatient": slices[4].ImagePositionPatient}),
            "share one position",
        ),
        (lambda slices: slices[3].update({"PixelSpacing": [4, 4]}), "differ in matrix"),
        (lambda slices: slices[3].update({"PixelData": bytes(10)}), "cut short"),
        (_all(SeriesType=["DYNAMIC", "IMAGE"]), "dynamic"),
        (_all(SeriesType=["GATED", "IMAGE"]), "gated"),
        (_all(CorrectedImage=["ATTN", "SCAT"]), "already attenuation-corrected"),
        (_all(CorrectedImage=None, SeriesDescription="PET"), "may already be"),
        (_all(PixelData=bytes(2 * 96 * 96)), "no counts"),
        (_all(RescaleIntercept=-0.02), "filtered back-projection"),
    ],
)
def test_refusals_name_the_cause(tmp_path, pet_slices, spoil, cause):
    spoil(pet_slices)
    refusal(tmp_path, *pet_slices).refused(cause)


def test_the_real_scan(tmp_path):
    study = shared("data/pet-acrin042")
    assert cli("process", study / "nac", study / "ac", "--out", tmp_path).code == 0
    (folder,) = tmp_path.iterdir()
    score = json.loads(
        subprocess.check_output([sys.executable, shared("tools/score_pet.py"), folder, study / "ac", study / "ct"])
    )
    assert score["mape"] < 16
    assert score["r2"] > 0.93
    assert abs(score["lung"]) < 15
    assert max(abs(score["hot"]), abs(score["deep"])) < 5

    sources = {one.SOPInstanceUID: one for one in map(pydicom.dcmread, (study / "nac").iterdir())}
    for made in results(tmp_path)["pet"]:
        source = sources.pop(made.SourceImageSequence[0].ReferencedSOPInstanceUID)
        kept = ("ImagePositionPatient", "PixelSpacing", "Rows", "FrameOfReferenceUID", "SeriesTime", "PatientWeight")
        assert [made.get(keyword) for keyword in kept] == [source.get(keyword) for keyword in kept]
    assert not sources
    assert validation.errors(made.filename) <= validation.errors(source.filename)
    (report,) = inspect(folder)
    assert (report["attenuation_corrected"], report["suv_max"], report["engine"]) == (True, None, None)


def test_a_real_image_cut_to_a_narrower_field_gives_the_same_result():
    (series,) = gather([shared("data/pet-acrin042/nac")], None).series
    whole, inner = read_uncorrected(series).image.slab(90, 135), np.s_[:, 11:-11, 11:-11]
    affine = whole.affine.copy()
    affine[:3, 3] = whole.grid.position_mm(0, 11, 11)
    full, cut = (
        correct_attenuation(one, detectors=Detectors(septa=True))
        for one in (whole, Volume(whole.values[inner], affine))
    )
    assert cut.mass_kg == pytest.approx(full.mass_kg, rel=0.06)
    assert np.corrcoef(cut.image.values.ravel(), full.image.values[inner].ravel())[0, 1] > 0.98


@pytest.mark.parametrize("tof_ps", [None, 400])
def test_a_lesion_in_the_corner_of_a_square_image_is_not_erased(short, tof_ps):
    body, inner = short[1], np.s_[:, 9:-9, 9:-9]
    _, y, x = axes_mm(body.activity.shape, 6.25)
    arm, lesion = np.hypot(x - 205, y - 95) < 48, sphere(body.activity.shape, 6.25, np.array([0, 112, 228]), 18)
    phantom = Phantom(body.activity + np.float32(0.6) * arm + 8 * lesion, np.maximum(body.density, arm), 6.25)
    scanner = Scanner(96, 600, tof_ps, views=48)
    image, twin = (
        scan(np.random.default_rng(0), phantom, scanner, Protocol(2e6, 2, 12, corrected=one)) for one in (False, True)
    )
    found = correct_attenuation(examples.placed(image[inner], 6.25), timing=Timing(bool(tof_ps), tof_ps)).image.values
    assert (found * lesion[inner]).sum() == pytest.approx((twin * lesion).sum(), rel=0.25)


@pytest.mark.parametrize("name", ["pet-phantoms/ge-iq-uniform", "pet-phantoms/siemens-mct-earl", "pet-acrin042/ac"])
def test_real_corrected_series_are_refused(tmp_path, name):
    cli("process", shared("data") / name, "--out", tmp_path).refused("already attenuation-corrected")


def test_suv_of_the_reference_objects():
    reports = inspect(shared("data/suv-reference"))
    assert [one["suv_max"] for one in reports] == pytest.approx([4.0] * 11, abs=0.005)


def test_suv_in_the_other_cases(pet_slices):
    """The scan starts one half-life after 140 MBq went into 70 kg, so 1,000 Bq/mL is an SUV of 1."""
    image = pet_slices[0]
    drug = make(RadionuclideTotalDose=140e6, RadionuclideHalfLife=3600, RadiopharmaceuticalStartTime="090000")
    image.update({"Units": "BQML", "PatientWeight": 70, "RadiopharmaceuticalInformationSequence": [drug]})
    image.RescaleSlope = round(1000 / image.pixel_array.max(), 8)
    assert suv_max([image]) == pytest.approx(1)

    image.update({"DecayCorrection": "NONE", "AcquisitionTime": "110000"})
    assert suv_max([image]) == pytest.approx(2)
    image.DecayCorrection = "START"
    image.private_block(0x0009, "GEMS_PETD_01", create=True).add_new(0x0D, "DT", "20260302120000.00")
    assert suv_max([image]) == pytest.approx(4)
    image.Units = "CNTS"
    assert suv_max([image]) is None
    image.private_block(0x7053, "Philips PET Private Group", create=True).add_new(0x09, "UN", b"0.5 ")
    assert suv_max([image]) == pytest.approx(2)
    image.PatientWeight = 0
    assert suv_max([image]) is None
