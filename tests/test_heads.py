"""Brain scans: one bed, often in a narrow field."""

import numpy as np
import pytest

from photopeak.core.errors import InputError
from photopeak.core.pet.calibration import Method
from photopeak.core.pet.scanner import VOXEL_MM, Timing
from photopeak.core.simulation import examples
from photopeak.core.volume import Volume
from photopeak.daemon.engines.pet_scans import Scan
from photopeak.daemon.inputs import gather
from photopeak.models import correct_attenuation
from photopeak.models.density.inference import FORMER_WEIGHTS
from tests.support.data import shared
from tests.support.heads import head_scan, random_head
from tests.support.pet import BQ_PER_ML, calibrated_earlier, config, tagged, uncorrected, values
from tests.support.running import process, record, refusal

pytestmark = pytest.mark.usefixtures("corrections")


def cut(image, field_mm):
    margin = (image.shape[1] - round(field_mm / VOXEL_MM)) // 2
    return image[:, margin:-margin, margin:-margin]


def scanned(tof_ps=None, field_mm=600, cut_mm=250):
    """The uncorrected image, and the values of its CT-corrected twin."""
    rng = np.random.default_rng(1)
    image, twin, _ = head_scan(rng, random_head(rng), tof_ps, field_mm, cut_mm)
    return examples.placed(cut(image, cut_mm), VOXEL_MM), cut(twin, cut_mm)


@pytest.mark.parametrize(
    ("tof_ps", "method", "field_mm", "cut_mm"),
    [(None, "VPHD", 600, 250), (None, "VPHD", 300, 300), (380, "VPFX", 600, 250)],
)
def test_a_head_in_a_narrow_field_is_corrected_and_not_held(tmp_path, tof_ps, method, field_mm, cut_mm):
    image, twin = scanned(tof_ps, field_mm, cut_mm)
    slices = tagged(uncorrected([image], "a"), ReconstructionMethod=method)
    found = values(process(tmp_path, *slices, config=config(tmp_path))["pet"])
    ratios = (found / np.maximum(twin, 1e-6))[twin > 0.3 * twin.max()]
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert ratios.std() < 0.07


def test_a_route_says_what_a_heads_header_does_not(tmp_path):
    slices = tagged(uncorrected(scanned(), "a"), ReconstructionMethod="OSEM")
    refusal(tmp_path / "a", *slices).refused("pet.time_of_flight")
    for method, stated, timed in (("OSEM", False, False), ("OSEM", True, True), ("VPHD", True, False)):
        site, folder = config(tmp_path, time_of_flight=stated), tmp_path / f"{method}{stated}"
        (made, *_) = process(folder, *tagged(slices, ReconstructionMethod=method), config=site)["pet"]
        assert (record(made)["parameters"]["tof_ps"] is not None) == timed


def test_a_narrow_field_hides_neither_a_cut_trunk_nor_a_correction(fdg):
    with pytest.raises(InputError, match="runs past"):
        correct_attenuation(examples.placed(cut(fdg[0].values[:16], 312), VOXEL_MM))
    image, twin = scanned()
    with pytest.raises(InputError, match="looks attenuation-corrected"):
        correct_attenuation(Volume(twin, image.affine), timing=Timing(False))


def test_a_real_corrected_phantom_in_a_narrow_field_is_refused_by_its_image():
    (series,) = gather([shared("data/pet-phantoms/ge-iq-uniform")], None).series
    with pytest.raises(InputError, match="looks attenuation-corrected"):
        correct_attenuation(Scan.of(series).image, timing=Timing(False))


@pytest.mark.parametrize("format_", [4, 5])
def test_a_calibration_of_format_4_or_5_keeps_its_correction(tmp_path, format_):
    rng, site = np.random.default_rng(1), config(tmp_path, time_of_flight=True)
    phantom = random_head(rng)
    image = examples.placed(cut(head_scan(rng, phantom, 380, 350, 350)[0], 350), VOXEL_MM)
    calibrated_earlier(tmp_path, slices := uncorrected([image], "a"), image, format_)
    found = values(process(tmp_path / "a", *slices, config=site)["pet"]) / BQ_PER_ML
    earlier, later = (
        correct_attenuation(image, timing=Timing(True), method=one, weights_path=FORMER_WEIGHTS).image.values
        for one in (Method(format_), Method(format_ + 1))
    )
    np.testing.assert_allclose(found, earlier, atol=2e-3 * earlier.max())
    assert not np.allclose(found, later, atol=2e-3 * earlier.max())
