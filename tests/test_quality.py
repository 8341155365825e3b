"""Each quality figure, with its fault injected."""

import re

import numpy as np
import pytest
from scipy import ndimage

from photopeak.core.dicom import simulated
from photopeak.core.volume import Volume
from tests.support import camera, validation
from tests.support.camera import ct, encode
from tests.support.peers import toml
from tests.support.running import cli, process, refusal, results

VIEW = np.arange(camera.VIEWS)[:, None, None]


def scan(spoil=lambda views: views, scale=2):
    rng = np.random.default_rng(0)
    return encode({window: rng.poisson(spoil(views)) for window, views in camera.windows(scale).items()})


def moved(*pixels):
    return lambda views: np.concatenate([views[:30], ndimage.shift(views[30:], (0, *pixels), order=1)])


def flickering(views):
    """A patch of the detector that answers in alternate views only."""
    views = views.copy()
    views[::2, 8:14] *= 0.1
    return views


def test_a_sound_scan_passes(tmp_path):
    (made,) = process(tmp_path, scan(), *ct(), synthesis=True)["spect"]
    assert made.SeriesDescription.startswith("Photopeak")


@pytest.mark.parametrize(
    ("datasets", "figure"),
    [
        (lambda: [scan(scale=0.1), *ct()], "Photopeak counts per view"),
        (lambda: [scan(lambda views: views * np.where(VIEW < 24, 1, 0.45)), *ct()], "Weakest view"),
        (lambda: [scan(moved(2, 0))], "Motion"),
        (lambda: [scan(moved(0, 3)), *ct()], "Motion"),
        (lambda: [scan(), *ct(shift=(0, 25, 0))], "Activity outside the CT's body"),
        (lambda: [scan(flickering), *ct()], "Misfit to the measured views"),
        (lambda: [scan(flickering), *ct()], "Synthesis error"),
    ],
)
def test_a_fault_is_flagged_in_the_description(tmp_path, datasets, figure):
    (made,) = process(tmp_path, *datasets(), synthesis="Synthesis" in figure)["spect"]
    assert made.SeriesDescription.startswith("QC! ")
    assert figure in made.DerivationDescription


@pytest.mark.parametrize("alive", [VIEW != 7, VIEW < 24])
def test_a_dead_view_or_head_holds_the_result(tmp_path, alive):
    refusal(tmp_path, scan(lambda views: views * alive), *ct()).refused("Weakest view", "--release")
    assert cli("process", tmp_path / "in", "--out", tmp_path / "out", "--release").code == 0
    assert results(tmp_path / "out")["spect"][0].SeriesDescription.startswith("QC! dead view")


@pytest.mark.usefixtures("corrections")
def test_a_body_heavier_than_the_patient_is_held(tmp_path, pet_slices):
    for one in pet_slices:
        one.PatientWeight = 3
    refusal(tmp_path, *pet_slices).refused("Mass in view")


def test_an_image_that_no_scanner_could_make_is_flagged(tmp_path, short):
    bands = np.where(np.arange(96) // 10 % 2, 1, 0.1).astype(np.float32)
    image = Volume(short[0].values * bands, short[0].affine)
    camera.save(tmp_path / "in", *simulated.pet_slices("s", "NAC", image, camera.STARTED))
    ran = cli("process", tmp_path / "in", "--out", tmp_path / "out")
    assert "Misfit of the re-simulated input" in ran.out + ran.err


@pytest.mark.usefixtures("corrections")
def test_a_route_sets_limits_and_sends_the_picture_and_figures(tmp_path, pet_slices):
    more = {"report": True, "match": {}, "quality": {"counts_per_view": {"flag": 1e6}}}
    routes = [{"name": e, "engine": e} | more | {"match": {"Modality": m}} for e, m in (("spect", "NM"), ("pet", "PT"))]
    (tmp_path / "c.toml").write_text(toml({"routes": routes}))
    source = scan()
    source.update({"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Müller^Jörg", "PatientBirthDate": "00000000"})
    made = process(tmp_path, source, *pet_slices, config=tmp_path / "c.toml")
    assert made["spect"][0].SeriesDescription.startswith("QC! counts ")
    picture, report = (
        next(one for one in made[name] if one.StudyInstanceUID == "2.25.1") for name in ("qc-picture", "qc-figures")
    )
    assert picture.PatientName == report.PatientName == "Müller^Jörg"
    assert picture.pixel_array.std() > 20
    counts = report.ContentSequence[0]
    assert counts.MeasuredValueSequence[0].NumericValue == pytest.approx(source.pixel_array[:48].sum() / 48, abs=0.01)
    assert counts.ContentSequence[0].TextValue == "flag"
    for one in (*made["qc-picture"], *made["qc-figures"]):
        assert not [
            line for line in validation.errors(one.filename) if not re.search("Birth|invalid data values", line)
        ]
    cli("process", tmp_path / "out", "--out", tmp_path / "again").refused("own output")
