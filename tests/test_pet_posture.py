"""Patients on their side or their front, whatever the header says."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage

from photopeak.core.pet import couch
from photopeak.core.pet.posture import roll_degrees, rolled
from photopeak.core.simulation import examples
from photopeak.core.simulation.phantom import Phantom, axes_mm, torso
from photopeak.core.simulation.sets import read_case
from photopeak.core.volume import Volume
from photopeak.daemon import routing, site_sets
from photopeak.daemon.engines.pet_scans import read_uncorrected
from photopeak.daemon.inputs import gather
from photopeak.models import correct_attenuation
from photopeak.models.density.task import DENSITY
from tests.support import camera
from tests.support.data import shared
from tests.support.pet import config, ct, imaged, percent_error, tagged, uncorrected, values
from tests.support.postures import lying, rolled_over
from tests.support.running import process, record

WHOLE = torso((56, 96, 96), 6.25, fdg=True)
CHEST = Phantom(WHOLE.activity[-18:], WHOLE.density[-18:], 6.25)


@cache
def scanned(degrees, said_deg):
    """The image and its phantom, in the coordinates of a console that takes the patient to lie at `said_deg`."""
    phantom = rolled_over(CHEST, degrees)
    image, *volumes = (
        rolled(one, -said_deg) for one in (imaged(phantom, None).values, phantom.activity, phantom.density)
    )
    return examples.placed(image, 6.25), Phantom(*volumes, 6.25)


@pytest.mark.parametrize(
    ("position", "said_deg", "degrees"), [("HFDR", 90, 90), ("FFDL", 270, 270), ("HFP", 180, 180), ("HFS", 0, 70)]
)
def test_the_lungs_are_found_and_the_couch_is_below(tmp_path, position, said_deg, degrees):
    scan = scanned(degrees, said_deg)
    slices = tagged(uncorrected(scan, "p"), PatientPosition=position)
    made = process(tmp_path, *slices, config=config(tmp_path, density_map=True))
    assert percent_error(values(made["pet"]), scan[1]) < 8
    recorded = record(made["pet"][0])
    assert recorded["parameters"]["roll_degrees"] == pytest.approx(degrees, abs=3)
    assert any("does not lie as the header says" in note for note in recorded["notes"]) == (degrees != said_deg)

    density, truth = values(made["attenuation-map"]) / 0.096, scan[1]
    lung = ndimage.binary_erosion((truth.density < 0.3) & (truth.activity > 0.3))
    assert (density[lung] < 0.6).mean() > 0.9
    round_it = rolled(density * ~ndimage.binary_dilation(truth.activity > 0, iterations=2), said_deg)
    assert round_it[:, 66:].sum() > 0.9 * round_it.sum() > 0


@pytest.mark.parametrize(
    ("degrees", "said_deg", "expected"),
    [(0, 0, 0), (15, 0, 0), (40, 0, 40), (-60, 0, 300), (120, 0, 300), (100, 90, 90), (135, 90, 135), (170, 180, 180)],
)
def test_the_trunk_overrules_the_header_only_when_it_plainly_differs(degrees, said_deg, expected):
    assert roll_degrees(rolled_over(CHEST, degrees).density, said_deg) == pytest.approx(expected, abs=4)


@pytest.mark.parametrize(("wide_mm", "tall_mm", "slices"), [(150, 240, 18), (300, 330, 18), (200, 340, 4)])
def test_a_head_a_round_belly_and_a_few_slices_are_taken_to_lie_as_was_said(wide_mm, tall_mm, slices):
    _, y, x = axes_mm(CHEST.density.shape, 6.25)
    body = np.zeros_like(CHEST.density)
    body[:slices] = np.hypot(x / wide_mm, y / tall_mm) < 0.5
    assert roll_degrees(lying(body, body, 6.25).density, 0) == 0


def test_a_slim_trunk_on_its_side_is_not_taken_for_a_head():
    _, y, x = axes_mm(CHEST.density.shape, 6.25)
    body = np.broadcast_to(np.hypot(x / 190, y / 300) < 0.5, CHEST.density.shape).astype(np.float32)
    assert couch.cross_section(lying(body, body, 6.25).density).sum() > 0


def test_a_site_model_learns_from_patients_as_it_will_be_shown_them(tmp_path):
    scan = scanned(90, 90)
    for study in "ab":
        slices = tagged([*uncorrected(scan, study), *ct(scan, study)], PatientID=study, PatientPosition="HFDR")
        camera.save(tmp_path / "scans", *slices)
    assert site_sets.build(DENSITY, [tmp_path / "scans"], routing.load_settings(None), tmp_path / "set", print) == []
    density, body = read_case(next((tmp_path / "set").glob("*.safetensors")))["density"], CHEST.activity > 0
    assert np.abs(density - CHEST.density)[body].mean() < 0.05


def test_a_real_chest_that_is_turned_on_its_side_keeps_its_lungs():
    (series,) = gather([shared("data/pet-acrin042/nac")], None).series
    chest = read_uncorrected(series).image.upright().slab(55, 90)
    supine, turned = (correct_attenuation(Volume(rolled(chest.values, one), chest.affine)) for one in (0, 60))
    assert (supine.roll_degrees, turned.roll_degrees) == (0, pytest.approx(60, abs=6))
    assert np.corrcoef(rolled(supine.image.values, 60).ravel(), turned.image.values.ravel())[0, 1] > 0.97
