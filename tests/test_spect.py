"""The SPECT engine, on counts from a projector that is not its own."""

import subprocess
from datetime import timedelta

import nibabel
import numpy as np
import pytest

from photopeak.daemon import api
from tests.support import camera, validation
from tests.support.camera import Encoding, ct, encode, hottest_mm, read_volume, windows
from tests.support.data import program, shared
from tests.support.running import cli, inspect, process, record, results, spect_config

TRUE_TOTAL = 10 * camera.total_activity()


def total(dataset):
    return read_volume(dataset)[0].sum()


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("every", "synthesis"), [(1, False), (2, True)])
def test_an_asymmetric_phantom_keeps_its_orientation_and_activity(tmp_path, direction, every, synthesis):
    dataset = encode(windows(), Encoding(direction=direction, first_view=7, every=every))
    (made,) = process(tmp_path, dataset, *ct(), synthesis=synthesis)["spect"]
    np.testing.assert_allclose(hottest_mm(made), camera.HOT_MM, atol=2)
    assert total(made) == pytest.approx(TRUE_TOTAL, rel=0.03)
    assert made.CorrectedImage == ["ATTN", "SCAT"]
    assert ("AI 24+96 views" in made.SeriesDescription) == synthesis
    assert made.SyntheticData == ("YES" if synthesis else "NO")


def test_the_scatter_method_follows_the_windows_and_the_ct(tmp_path):
    counts = windows()
    (dual,) = process(tmp_path / "2", encode({w: counts[w] for w in (camera.PEAK, camera.BELOW)}), *ct())["spect"]
    bare = encode({camera.PEAK: counts[camera.PEAK]})
    (single,) = process(tmp_path / "1", bare, *ct(), scatter="windows")["spect"]
    for name, datasets, asked, used in (
        ("a", [bare, *ct()], "auto", "ESSE"),
        ("b", [bare], "auto", "none"),
        ("c", [encode(counts), *ct()], "esse", "ESSE"),
        ("d", [encode(counts), *ct()], "none", "none"),
        ("e", [encode(counts)], "esse", "TEW"),
    ):
        (made,) = process(tmp_path / name, *datasets, scatter=asked, iterations=1)["spect"]
        assert record(made)["parameters"]["scatter"] == used
    assert "ESSE was not used: it needs a CT" in made.DerivationDescription
    assert record(dual)["parameters"]["scatter"] == "DEW"
    assert total(dual) == pytest.approx(TRUE_TOTAL * (1 + 0.3 * 0.15), rel=0.03)
    assert "NoSC" in single.SeriesDescription
    assert total(single) > 1.22 * TRUE_TOTAL


def test_both_lutetium_peaks_on_request(tmp_path):
    counts = windows() | {(101.7, 124.3): windows(scale=5, scatter=0)[camera.PEAK]}
    made = {
        str(peaks): process(tmp_path / str(peaks), encode(counts), peaks_kev=peaks)["spect"][0]
        for peaks in ([], [113], [113, 208])
    }
    assert record(made["[]"])["parameters"]["windows"].startswith("187.2-228.8")
    assert record(made["[113]"])["parameters"]["windows"] == "101.7-124.3 keV"
    assert total(made["[113, 208]"]) == pytest.approx(total(made["[]"]) + total(made["[113]"]), rel=1e-3)


def test_options_reach_the_reconstruction(tmp_path):
    cases = {"default": {}, "early": {"iterations": 1, "subsets": 5}, "smooth": {"filter_fwhm_mm": 30}}
    made = {name: process(tmp_path / name, encode(windows()), **options)["spect"][0] for name, options in cases.items()}
    peaks = {name: read_volume(one)[0].max() for name, one in made.items()}
    assert max(peaks["early"], peaks["smooth"]) < 0.8 * peaks["default"]
    assert "1 iterations of 5 subsets" in made["early"].DerivationDescription
    assert len({one.SeriesInstanceUID for one in made.values()}) == 3


def test_views_beyond_the_model_are_reconstructed_as_measured(tmp_path):
    (made,) = process(tmp_path, encode(windows(), Encoding(every=4)), synthesis=True)["spect"]
    assert "No views were synthesised: 12 views lie 30 degrees apart" in made.DerivationDescription
    assert "AI" not in made.SeriesDescription


def test_a_site_adds_a_camera_and_an_isotope(tmp_path):
    tables = {
        "isotopes": {"Ga-67": {"half_life_hours": 78.3, "lines_kev": [93.3, 184.6], "peaks_kev": [93.3]}},
        "cameras": {"acme": {"manufacturer": "Acme*", "collimators": {"MEGP": {"hole_mm": 2, "length_mm": 40}}}},
    }
    dataset = encode({(84, 102.6): windows()[camera.PEAK]}, Encoding("Acme Ltd"))
    (made,) = process(tmp_path, dataset, config=spect_config(tmp_path, tables))["spect"]
    assert (record(made)["parameters"]["isotope"], record(made)["parameters"]["collimator"]) == ("Ga-67", "acme MEGP")
    assert "assumed" not in made.DerivationDescription


def test_an_unknown_collimator_is_declared(tmp_path):
    dataset = encode(windows(), Encoding("SIEMENS NM"))
    dataset.DetectorInformationSequence[0].CollimatorGridName = "@16790840"
    assert "siemens MELP (2.94 x 40.64 mm) was assumed" in process(tmp_path, dataset)["spect"][0].DerivationDescription


def _with(slices, **values):
    for one in slices:
        one.update(values)
    return slices


@pytest.mark.parametrize(
    ("slices", "why"),
    [
        (list, "The study has no CT"),
        (lambda: _with(ct(), FrameOfReferenceUID="2.25.7"), "frame of reference"),
        (lambda: _with(ct(), PatientID="OTHER"), "patient ID"),
        (lambda: _with(ct(), LossyImageCompression="01"), "compressed with loss"),
        (lambda: _with(ct(), RescaleIntercept=3000), "not Hounsfield"),
        (lambda: ct()[:8] + ct()[11:], "Slices are missing"),
        (lambda: ct(z_range=(200, 400)), "covers only 0%"),
        (lambda: ct(shift=(0, 130, 0), field_mm=500), "does not line up"),
    ],
)
def test_a_ct_that_does_not_fit_is_not_used_and_the_result_says_so(tmp_path, slices, why):
    (made,) = process(tmp_path, encode(windows()), *slices())["spect"]
    assert "NoAC" in made.SeriesDescription
    assert "ATTN" not in made.CorrectedImage
    assert why in made.DerivationDescription
    assert total(made) < 0.4 * TRUE_TOTAL


def test_the_ct_that_covers_most_is_chosen(tmp_path):
    offered = [*ct(series=2, z_range=(0, 100)), *ct(series=3), *_with(ct(series=4), FrameOfReferenceUID="2.25.7")]
    (made,) = process(tmp_path, encode(windows()), *offered)["spect"]
    related = {
        one.PurposeOfReferenceCodeSequence[0].CodeValue: one.SeriesInstanceUID for one in made.RelatedSeriesSequence
    }
    assert related == {"121323": "2.25.1.1", "122403": "2.25.1.3"}


def test_a_short_ct_limits_the_volume_and_says_so(tmp_path):
    (made,) = process(tmp_path, encode(windows()), *ct(z_range=(0, 100)))["spect"]
    assert "AC(part)" in made.SeriesDescription
    assert -16 < read_volume(made)[1][0][0] < 0
    np.testing.assert_allclose(hottest_mm(made), camera.HOT_MM, atol=2)


def test_air_that_reads_high_does_not_attenuate(tmp_path):
    slices = ct()
    for one in slices:
        one.PixelData = np.where(one.pixel_array == 24, 60, one.pixel_array).astype("<i2").tobytes()
    assert total(process(tmp_path, encode(windows()), *slices)["spect"][0]) == pytest.approx(TRUE_TOTAL, rel=0.015)


def test_a_truncated_body_is_extended(tmp_path):
    (made,) = process(tmp_path, encode(windows()), *ct(field_mm=230))["spect"]
    assert "extended with water" in made.DerivationDescription
    assert total(made) == pytest.approx(TRUE_TOTAL, rel=0.04)


def test_siemens_transform_moves_the_volume_onto_its_ct(tmp_path):
    shift, matrix = np.array([30, -24, 12]), np.eye(4)
    matrix[:3, 3] = shift
    dataset = encode(windows(), Encoding("SIEMENS NM", heads=2))
    dataset.private_block(0x0043, "SIEMENS MED NM", create=True).add_new(0x02, "FL", matrix.ravel().tolist())
    (made,) = process(tmp_path, dataset, *ct(shift=shift))["spect"]
    np.testing.assert_allclose(hottest_mm(made), camera.HOT_MM + shift, atol=2)
    assert total(made) == pytest.approx(TRUE_TOTAL, rel=0.03)


def _bed(centre_z, series, scale=10, **more):
    how = Encoding(direction=(-1) ** series, first_view=5 * series)
    return encode(windows(scale, centre_z=centre_z, long=True), how, series=series, centre_z=centre_z, **more)


def test_two_beds_join_without_a_seam(tmp_path):
    lower = _bed(-165.5, 4, scale=5, seconds=10, started=camera.STARTED + timedelta(minutes=20))
    (made,) = process(tmp_path, _bed(0.0, 3), lower, *ct(z_range=(-270, 100)))["spect"]
    values, (z, y, x) = read_volume(made)
    assert (z[0], z[-1]) == pytest.approx((-258.5, 93), abs=3.1)
    profile = values[:, np.abs(y) < 70][:, :, np.abs(x) < 70].mean(axis=(1, 2))[z < -60]
    np.testing.assert_allclose(profile, 10, rtol=0.03)
    np.testing.assert_allclose(hottest_mm(made), camera.HOT_MM, atol=2)
    assert record(made)["parameters"]["beds"] == 2


def test_scans_of_one_place_or_of_other_days_are_not_joined(tmp_path):
    later = _bed(-165.5, 5, started=camera.STARTED + timedelta(days=1))
    made = process(tmp_path, _bed(0.0, 3), _bed(0.0, 4), later, iterations=1)["spect"]
    assert [record(one)["parameters"]["beds"] for one in made] == [1, 1, 1]


def _calibrate(folder, *datasets, at="2026-02-23 18:28"):
    """One half-life before the scan the phantom held 200 MBq."""
    camera.save(folder / "phantom", *datasets)
    return cli(
        "calibrate",
        "spect",
        folder / "phantom",
        "--config",
        spect_config(folder),
        "--activity-mbq",
        200,
        "--measured-at",
        at,
    )


def test_a_calibration_gives_becquerels_and_suv_for_its_own_camera_only(tmp_path):
    assert _calibrate(tmp_path, encode(windows()), *ct()).code == 0
    patient = encode(windows(scale=15), study=2, seconds=10)
    patient.PatientWeight = 50
    injected = {"RadionuclideTotalDose": 1000, "RadiopharmaceuticalStartDateTime": "20260223182800"}
    patient.RadiopharmaceuticalInformationSequence = [camera.make(**injected)]
    config = spect_config(tmp_path, outputs=["nm", "pet"])
    made = process(tmp_path / "a", patient, *ct(study=2), config=config)
    (volume,) = made["spect"]
    assert total(volume) * 0.6**3 == pytest.approx(300e6, rel=0.005)
    assert volume.RealWorldValueMappingSequence[0].MeasurementUnitsCodeSequence[0].CodeValue == "Bq/ml"
    assert "Bq/mL at the start of the acquisition, 2026-03-02 10:00:00" in volume.DerivationDescription
    (as_pet,) = [one for one in inspect(tmp_path / "a/out") if one["modality"] == "PT"]
    assert as_pet["suv_max"] == pytest.approx(read_volume(volume)[0].max() * 50e3 / 500e6, rel=0.005)

    assert "counts" in process(tmp_path / "no ct", patient, config=config)["spect"][0].SeriesDescription
    patient.DeviceSerialNumber = "another"
    other = process(tmp_path / "b", patient, *ct(study=2), config=config)
    assert "counts" in other["spect"][0].SeriesDescription
    assert other["spect-as-pet"][0].Units == "CNTS"


def test_calibration_refuses_what_would_give_a_wrong_factor(tmp_path):
    _calibrate(tmp_path / "1", encode(windows())).refused("needs a CT")
    _calibrate(tmp_path / "2", _bed(0.0, 3), *ct()).refused("reaches the end")
    _calibrate(tmp_path / "3", encode(windows()), *ct(), at="2025-02-23 18:28").refused("half-lives")
    assert not list(tmp_path.rglob("*.json"))


def test_every_output_holds_the_same_volume_and_is_valid(tmp_path):
    source = encode(windows(), Encoding(every=2))
    camera.save(tmp_path / "in", source, *ct())
    config = spect_config(tmp_path, synthesis=True, outputs=["nm", "pet", "projections"])
    assert cli("process", tmp_path / "in", "--out", tmp_path / "out", "--config", config, "--nifti").code == 0
    made = results(tmp_path / "out")
    values, (z, y, x) = read_volume(made["spect"][0])

    slices = np.stack([one.pixel_array * float(one.RescaleSlope) for one in made["spect-as-pet"]])
    np.testing.assert_allclose(slices, values, atol=1e-4 * values.max())
    np.testing.assert_allclose([one.ImagePositionPatient for one in made["spect-as-pet"]], [(x[0], y[0], k) for k in z])
    nifti = nibabel.load(next(tmp_path.rglob("*.nii.gz")))
    np.testing.assert_allclose(nifti.get_fdata().T, values, atol=1e-4 * values.max())
    np.testing.assert_allclose(nibabel.affines.apply_affine(nifti.affine, (3, 2, 1)), (-x[3], -y[2], z[1]))

    (tomo,) = made["projections-1"]
    assert (tomo.NumberOfFrames, tomo.RotationInformationSequence[0].AngularStep) == (360, 3)
    np.testing.assert_array_equal(tomo.pixel_array[:120:5], np.rint(windows()[camera.PEAK][::2]))
    assert (
        tomo.CountsAccumulated == int(tomo.pixel_array.sum()) == pytest.approx(5.0 * source.pixel_array.sum(), rel=2e-3)
    )
    for folder in (tmp_path / "out").iterdir():
        assert not validation.errors(folder / "00001.dcm")
    cli("process", tmp_path / "out", "--out", tmp_path / "again").refused("own output")


@pytest.mark.parametrize("option", ["+ti", "+tb", "+td"])
@pytest.mark.parametrize(
    ("charset", "name"),
    [(["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎"), ("ISO_IR 144", "Иванов^Иван"), ("GB18030", "王^小东")],
)
def test_names_and_odd_uids_survive_any_encoding(tmp_path, option, charset, name):
    source = encode(windows(), Encoding(every=4))
    source.update({"SpecificCharacterSet": charset, "PatientName": name, "SOPInstanceUID": "1.02.003"})
    source.update({"InstitutionName": name[-2:], "RequestAttributesSequence": [camera.make(ReasonForStudy=name[-2:])]})
    (path,) = camera.save(tmp_path / "in", source)
    subprocess.run([program("dcmconv"), option, path, path], check=True)
    (made,) = process(tmp_path, iterations=2)["spect"]
    assert made.PatientName == name
    assert (
        made.RequestAttributesSequence[0].ReasonForStudy
        == made.ContributingEquipmentSequence[0].InstitutionName
        == name[-2:]
    )
    assert made.SourceImageSequence[0].ReferencedSOPInstanceUID == "1.02.003"
    np.testing.assert_allclose(hottest_mm(made), camera.HOT_MM, atol=6)


def test_the_python_call(tmp_path):
    camera.save(tmp_path, encode(windows()), *ct())
    result = api.reconstruct_spect(tmp_path, synthesis=False, iterations=4)
    assert result.volume.values.sum() == pytest.approx(TRUE_TOTAL, rel=0.03)
    assert result.provenance.parameters["iterations"] == 4


def _interfile(folder, direction, start, more=""):
    """Interfile's angle 0 is in front of a supine patient, where the camera's view 24 is."""
    sign = -1 if direction == "CW" else 1
    taken = (24 + sign * (round(start / 7.5) + np.arange(camera.VIEWS))) % camera.VIEWS
    camera.views()[taken].astype(">f4").tofile(folder / "scan.img")
    (folder / "scan.hdr").write_text(
        "\ufeff!INTERFILE :=\r\n!name of data file := C:\\old\\scan.img\r\n!type of data := Tomographic\r\n"
        "!number format := short float\r\n!Number Of Bytes Per Pixel := 4 ; comment\r\n!matrix size [1] := 64\r\n"
        "!matrix size [2] := 32\r\nscaling factor (mm/pixel) [1] := 6\r\n!number of projections := 48\r\n"
        f"!extent of rotation := 360\r\ndirection of rotation := {direction}\r\nstart angle := {start}\r\n{more}"
    )
    return cli("process", folder, "--out", folder / "out", "--config", spect_config(folder))


@pytest.mark.parametrize(("direction", "start"), [("CW", 180), ("CCW", 45)])
def test_interfile_orientation(tmp_path, direction, start):
    assert _interfile(tmp_path, direction, start, "radius := 220").code == 0
    np.testing.assert_allclose(hottest_mm(results(tmp_path / "out")["spect"][0]), camera.HOT_MM - (0, 0, 93), atol=4)


@pytest.mark.parametrize(
    ("line", "cause"), [("radius := 22,5", "decimal point"), ("data offset in bytes := 8", "shorter")]
)
def test_interfile_refusals(tmp_path, line, cause):
    _interfile(tmp_path, "CW", 0, line).refused(cause)


def test_the_simset_rods(tmp_path):
    assert cli("process", shared("data/spect-simset-rods"), "--out", tmp_path).code == 0
    (made,) = results(tmp_path)["spect"]
    views = np.fromfile(shared("data/spect-simset-rods/input.s"), "<f4")
    assert total(made) == pytest.approx(views.sum() / 120, rel=0.03)
    assert "Tc-99m was assumed" in made.DerivationDescription
    assert not validation.errors(next(tmp_path.rglob("*.dcm")))
