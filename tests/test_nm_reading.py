"""The same counts, however a vendor writes them, are the same projections."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from photopeak.config.equipment import built_in
from photopeak.core.dicom import files, nm
from photopeak.core.errors import InputError
from photopeak.core.spect.projections import Window
from photopeak.core.spect.windows import choose_peaks, identify_isotope
from tests.support import camera
from tests.support.camera import Encoding, encode, make
from tests.support.data import shared
from tests.support.running import process, record, refusal

RADII = 200.0 + np.arange(camera.VIEWS)
ENCODINGS = st.builds(
    Encoding,
    vendor=st.sampled_from(["GE MEDICAL SYSTEMS", "SIEMENS NM", "Philips", "Mediso"]),
    heads=st.integers(1, 3),
    direction=st.sampled_from([1, -1]),
    first_view=st.integers(0, camera.VIEWS - 1),
    mirrored=st.booleans(),
    upside_down=st.booleans(),
    shuffle=st.integers(0, 99),
)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    dataset = encode(camera.windows(), radii=RADII)
    return camera.read_volume(
        process(tmp_path_factory.mktemp("plain"), dataset, *camera.ct(), collimator="MELP")["spect"][0]
    )


@settings(max_examples=15)
@given(how=ENCODINGS, implicit=st.booleans(), position=st.sampled_from(["HFS", "FFS", "HFP", "FFP"]))
def test_any_encoding_gives_the_same_volume(tmp_path_factory, plain, how, implicit, position):
    dataset = encode(camera.windows(), how, radii=RADII)
    dataset.PatientPosition = position
    if implicit:
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    (made,) = process(tmp_path_factory.mktemp("any"), dataset, *camera.ct(), collimator="MELP")["spect"]
    values, axes = camera.read_volume(made)
    np.testing.assert_allclose(np.concatenate(axes), np.concatenate(plain[1]), atol=0.01)
    np.testing.assert_allclose(values, plain[0], atol=1e-3 * values.max())


def test_one_window_to_a_file_gives_the_same_volume_once(tmp_path, plain):
    parts = [encode({w: counts}, series=10 + i, radii=RADII) for i, (w, counts) in enumerate(camera.windows().items())]
    (made,) = process(tmp_path, *parts, *camera.ct(), collimator="MELP")["spect"]
    np.testing.assert_allclose(camera.read_volume(made)[0], plain[0], atol=1e-3 * plain[0].max())
    assert len(made.SourceImageSequence) == 3


@pytest.mark.parametrize("first_view", [6, 40])
@pytest.mark.parametrize("synthesis", [False, True])
def test_half_a_turn(tmp_path, first_view, synthesis):
    dataset = encode(camera.windows(), Encoding(heads=2, arc=180, first_view=first_view))
    (made,) = process(tmp_path, dataset, *camera.ct(), synthesis=synthesis, views_per_turn=96)["spect"]
    assert record(made)["parameters"]["views_synthesised"] == 24 * synthesis
    np.testing.assert_allclose(camera.hottest_mm(made), camera.HOT_MM, atol=3)
    assert camera.read_volume(made)[0].sum() == pytest.approx(10 * camera.total_activity(), rel=0.04)


def test_heads_that_each_make_a_whole_turn_are_summed():
    one, two = (nm.read_projections(encode(camera.windows(), how)) for how in (Encoding(), Encoding(heads=2, arc=720)))
    np.testing.assert_array_equal(two.counts[Window((camera.PEAK,))], 2 * one.counts[Window((camera.PEAK,))])
    assert (two.seconds_per_view, two.duration_s) == (40, 20 * 48)


def test_an_uncorrected_centre_of_rotation_is_applied():
    centred = nm.read_projections(encode(camera.windows())).counts[Window((camera.PEAK,))]
    dataset = encode({window: np.roll(views, 1, axis=2) for window, views in camera.windows().items()})
    dataset.DetectorInformationSequence[0].CenterOfRotationOffset = camera.PIXEL_MM
    np.testing.assert_allclose(nm.read_projections(dataset).counts[Window((camera.PEAK,))], centred, atol=1)
    dataset.CorrectedImage = "COR"
    np.testing.assert_array_equal(nm.read_projections(dataset).counts[Window((camera.PEAK,))], np.roll(centred, 1, 2))


def test_rescale_tags_are_applied():
    dataset = encode(camera.windows())
    stored = nm.read_projections(dataset).counts[Window((camera.PEAK,))]
    dataset.RescaleSlope = 0.25
    np.testing.assert_array_equal(nm.read_projections(dataset).counts[Window((camera.PEAK,))], stored / 4)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_ge_contoured_radii(tmp_path, syntax):
    dataset, offsets = encode(camera.windows(), Encoding(direction=1)), -np.arange(camera.VIEWS, dtype=float)
    dataset.RotationInformationSequence[0].RadialPosition = 260
    item = make()
    item.private_block(0x0013, "GEMS_GENIE_1", create=True).add_new(
        0x1E, "FD", np.outer(offsets, (0, 0, 1)).ravel().tolist()
    )
    dataset.private_block(0x0055, "GEMS_GENIE_1", create=True).add_new(0x22, "SQ", [item])
    dataset.file_meta.TransferSyntaxUID = syntax
    found = nm.read_projections(files.read(camera.save(tmp_path, dataset)[0]))
    np.testing.assert_allclose(found.orbit.radii_mm, 260 + offsets)


def test_siemens_axis_lies_below_the_table_and_its_collimator_is_read(tmp_path):
    dataset = encode(camera.windows(), Encoding("SIEMENS NM", heads=2))
    dataset.RotationInformationSequence[0].TableHeight = 150
    block = dataset.private_block(0x0061, "SIEMENS MED NM", create=True)
    block.add_new(0x55, "FL", 40.64)
    block.add_new(0x56, "FL", 3.393)
    (made,) = process(tmp_path, dataset)["spect"]
    np.testing.assert_allclose(camera.hottest_mm(made), camera.HOT_MM - (0, 150, 0), atol=3)
    assert record(made)["parameters"]["collimator"] == "2.94 x 40.64 mm"


def test_the_real_bed():
    projections = nm.read_projections(files.read(next(shared("data/spect-ge670-lu177/nm").iterdir())))
    (peak,) = choose_peaks(sorted(projections.counts), [208.4, 112.9], [208.4])
    assert [str(one) for one in (peak.window, peak.below, peak.above)] == [
        "187.2-228.8 keV",
        "166.89-186.31 keV",
        "229.63-251.16 keV",
    ]
    assert projections.sensitive_rows == range(20, 108)
    np.testing.assert_allclose(projections.top_of_axis_mm, (0.3, -6.9, 103.64), atol=0.01)


LINES = {name: one.lines_kev for name, one in built_in().isotopes.items()}


@pytest.mark.parametrize(
    ("limits", "isotope"),
    [
        ([(184.5, 225.5)], "Lu-177"),
        ([(156.4, 183.6), (187.2, 228.8), (228.8, 262)], "Lu-177"),
        ([(101.7, 124.3), (124.3, 146), (187.2, 228.8)], "Lu-177"),
        ([(126.45, 154.55), (114, 126)], "Tc-99m"),
        ([(129.5, 150.5), (108.5, 129.5)], "Tc-99m"),
        ([(143.1, 174.9), (130, 143.1)], "I-123"),
        ([(327.6, 400.4), (290, 327.6)], "I-131"),
        ([(154, 188), (220.5, 269.5)], "In-111"),
    ],
)
def test_the_isotope_is_told_from_the_windows(limits, isotope):
    assert identify_isotope([Window((one,)) for one in limits], LINES, None) == isotope


@pytest.mark.parametrize("limits", [[(63, 77)], [(229.6, 251.2)], [(126.5, 154.5), (327.6, 400.4)]])
def test_windows_that_fit_no_isotope_or_two_are_refused(limits):
    with pytest.raises(InputError, match=r"spect\.isotope"):
        identify_isotope([Window((one,)) for one in limits], LINES, None)


@pytest.mark.parametrize(
    ("text", "isotope"),
    [
        ("^177^Lutetium", "Lu-177"),
        ("Tc99m", "Tc-99m"),
        ("^99m^Technetium", "Tc-99m"),
        ("99mTc", "Tc-99m"),
        ("I 131", "I-131"),
        ("", None),
        ("^67^Gallium", None),
    ],
)
def test_radionuclide_names(text, isotope):
    assert built_in().isotope_named(text) == isotope


def _detector(**values):
    return lambda dataset: dataset.DetectorInformationSequence[0].update(values)


def _top(**values):
    return lambda dataset: dataset.update(values)


def _kind(kind):
    return _top(ImageType=["ORIGINAL", "PRIMARY", kind, "EMISSION"])


def _lose_a_frame(dataset):
    for keyword in ("EnergyWindowVector", "DetectorVector", "AngularViewVector", "RotationVector"):
        dataset[keyword].value = dataset[keyword].value[1:]
    dataset.NumberOfFrames -= 1
    dataset.PixelData = dataset.PixelData[2 * dataset.Rows * dataset.Columns :]


def _repeat_a_view(dataset):
    dataset.AngularViewVector[1] = 1


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (_kind("STATIC"), "planar"),
        (_kind("WHOLE BODY"), "planar"),
        (_kind("GATED TOMO"), "gated"),
        (_kind("DYNAMIC"), "dynamic"),
        (_kind("RECON TOMO"), "already a reconstruction"),
        (lambda dataset: dataset.RotationInformationSequence.append(make()), "several rotations"),
        (_detector(CollimatorType="PINH"), "pinhole"),
        (_detector(CollimatorType="FANB"), "converging"),
        (_detector(CollimatorGridName="SMARTZOOM"), "converging"),
        (_detector(ImageOrientationPatient=[0, 1, 0, 0, 0, -1]), "contradicts its StartAngle"),
        (_top(ManufacturerModelName="StarGuide"), "ring"),
        (_detector(GantryDetectorTilt=10), "tilted"),
        (_top(NumberOfDetectors=12), "ring"),
        (_top(NumberOfDetectors=2), "Views are missing"),
        (_lose_a_frame, "Views are missing"),
        (
            lambda dataset: dataset.RotationInformationSequence[0].update({"NumberOfFramesInRotation": 60}),
            "Views are missing",
        ),
        (lambda dataset: dataset.RotationInformationSequence[0].update({"AngularStep": 2}), "180 are needed"),
        (_repeat_a_view, "contradict their vectors"),
        (_top(NumberOfFrames=7), "does not number"),
        (_top(Rows=512, Columns=512), "limits of 8 and 256"),
        (_top(PixelData=bytes(1000)), "cut short"),
        (_top(PixelData=bytes(2 * 144 * 32 * 64)), "no counts"),
        (_top(LossyImageCompression="01"), "compressed with loss"),
        (_top(PixelSpacing=[6, 4]), "square"),
        (_top(PixelSpacing=None), "PixelSpacing"),
    ],
)
def test_refusals_name_the_cause(tmp_path, spoil, cause):
    spoil(dataset := encode(camera.windows()))
    refusal(tmp_path, dataset).refused(cause)
