"""Slices that a console filled with zeros."""

import json

import numpy as np
import pytest

from photopeak.core.errors import InputError
from photopeak.core.pet.extent import measured_part
from photopeak.core.volume import Volume
from photopeak.models import correct_attenuation
from tests.support import camera
from tests.support.pet import config, corrected, uncorrected, values
from tests.support.running import cli, process, refusal


def padded(image, below, above):
    return Volume(np.pad(image.values, ((below, above), (0, 0), (0, 0))), image.grid.slab(-below, 0).affine)


def test_blank_ends_change_nothing_and_stay_blank(tmp_path, short):
    site = config(tmp_path, density_map=True)
    plain = process(tmp_path / "plain", *uncorrected(short, "a"), config=site)
    longer = process(tmp_path / "longer", *uncorrected([padded(short[0], 7, 2)], "a"), config=site)
    for name in ("pet", "attenuation-map"):
        expected = np.pad(values(plain[name]), ((7, 2), (0, 0), (0, 0)))
        np.testing.assert_allclose(values(longer[name]), expected, atol=1e-3 * expected.max())


def test_blank_ends_do_not_make_up_a_bed(short):
    with pytest.raises(InputError, match="counts over 62 mm"):
        correct_attenuation(padded(short[0].slab(0, 10), 10, 10))


def test_a_blank_slice_in_the_body_is_a_gap(tmp_path, short):
    slices = uncorrected(short, "a")
    slices[5].PixelData = bytes(len(slices[5].PixelData))
    refusal(tmp_path, *slices).refused("1 slice(s)", f"z = {slices[5].ImagePositionPatient[2]:.0f} mm")


def test_stray_counts_beyond_the_body_make_no_gap(short):
    image = padded(short[0], 0, 6)
    image.values[-2, 40, 40] = image.values.max()
    np.testing.assert_array_equal(measured_part(image).values, short[0].values)


@pytest.mark.usefixtures("corrections")
def test_a_twin_that_is_blank_past_its_ct_calibrates_as_one_that_ends_there(tmp_path, short):
    def factor(name, twin):
        camera.save(tmp_path / name / "in", *uncorrected(short, "a"), *twin)
        assert cli("calibrate", "pet", tmp_path / name / "in", "--config", config(tmp_path / name)).code == 0
        return json.loads(next((tmp_path / name / "data/calibrations").iterdir()).read_text())["bq_per_ml"]

    ending = corrected(short, "a")[:10]
    for one in ending:
        one.NumberOfSlices = 10
    blank = corrected(short, "a", (np.arange(16) < 10)[:, None, None])
    assert factor("blank", blank) == pytest.approx(factor("ending", ending), rel=1e-3)
