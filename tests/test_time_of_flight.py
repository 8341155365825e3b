"""Whether a PET was reconstructed with time of flight, and at what resolution."""

import json

import pytest

from photopeak.config.equipment import built_in
from photopeak.core.dicom import enhanced_pet
from photopeak.core.dicom.pet import has_time_of_flight
from photopeak.core.errors import InputError
from photopeak.core.pet.calibration import Method
from photopeak.core.pet.scanner import Timing
from photopeak.models import correct_attenuation
from tests.support import camera
from tests.support.camera import make
from tests.support.peers import toml
from tests.support.pet import corrected, enhanced, percent_error, scanned_at, tagged, uncorrected
from tests.support.running import cli, process, record, refusal, results

pytestmark = pytest.mark.usefixtures("corrections")


@pytest.fixture(scope="module")
def timed():
    return scanned_at(215)


def config(folder, **scanners):
    (folder / "c.toml").write_text(toml({"node": {"data_dir": "data"}, "pet_scanners": scanners}))
    return folder / "c.toml"


def timing_of(made):
    parameters = record(made["pet"][0])["parameters"]
    return parameters["tof_ps"], parameters["tof_ps_from"]


@pytest.mark.parametrize(
    ("expected", "methods"),
    [
        (True, ["PSF+TOF 2i21s", "OSEM3D+TOF 8i5s", "BLOB-OS-TF", "VPFX", "VPFXS", "osem tof"]),
        (False, ["OSEM3D 2i24s", "OSEM2D 4i8s", "PSF 3i21s", "3D-RAMLA", "VPHD", "VPHDS", "OSEM non-TOF", "TOF: off"]),
        (True, ["PSF+TOF 4i5s RD322", "WB PSF+TOF 4i5s RD322"]),
        (False, ["PSF 4i5s RD322", "WB OSEM3D 8i5s RD85"]),
        (None, ["OSEM", "3D IR", "", "3D OSEM 2 12"]),
    ],
)
def test_makers_names_for_their_methods(expected, methods):
    assert {one: has_time_of_flight(make(ReconstructionMethod=one)) for one in methods} == dict.fromkeys(
        methods, expected
    )


@pytest.mark.parametrize(
    ("model", "tof_ps"),
    [
        ("Discovery MI", 375),
        ("Discovery MI DR", 550),
        ("Biograph128_mCT", 555),
        ("Biograph64_Vision 600", 215),
        ("GEMINI TF Big Bore", 585),
        ("Discovery IQ", None),
        ("", None),
    ],
)
def test_scanners_are_known_by_the_names_that_they_write(model, tof_ps):
    assert built_in().pet_scanner(model).tof_ps == tof_ps


def test_the_image_decides_if_the_header_is_silent_but_never_behind_septa(tmp_path, timed):
    made = process(tmp_path / "a", *uncorrected(timed, "a"), config=config(tmp_path))
    assert timing_of(made) == (pytest.approx(300, abs=100), "the image")
    slower = scanned_at(400)
    made = process(tmp_path / "c", *tagged(uncorrected(slower, "c"), CollimatorType="NONE"), config=config(tmp_path))
    assert timing_of(made) == (pytest.approx(400, abs=150), "the image")
    camera.save(tmp_path / "b", *tagged(uncorrected(slower, "b"), CollimatorType="RING"))
    assert cli("process", tmp_path / "b", "--out", tmp_path / "out", "--release").code == 0
    assert timing_of(results(tmp_path / "out")) == (None, None)


def test_a_known_resolution_gives_a_better_image(timed):
    judged, known = (correct_attenuation(timed[0], timing=one).image.values for one in (Timing(), Timing(True, 215)))
    assert percent_error(known, timed[1]) < 0.95 * percent_error(judged, timed[1])


def test_scatter_is_lowered_only_with_time_of_flight_and_only_by_the_method_of_format_5(timed, short):
    for source, excess in ((timed, 0.03), (short, 0)):
        before, now = (correct_attenuation(source[0], method=one).scanner for one in (Method.MATCHED, Method.WIDENED))
        assert before.scatter.fraction - now.scatter.fraction == pytest.approx(excess)


def test_a_resolution_in_nanoseconds_is_refused():
    with pytest.raises(InputError, match="150 to 750 ps"):
        Timing(True, 0.375)


def test_a_scanners_resolution_is_used_only_for_its_series_with_time_of_flight(tmp_path, short, timed):
    for name, source, method, expected in (
        ("a", timed, "OSEM3D+TOF 4i5s", (215, "the scanner's model")),
        ("b", short, "OSEM3D 4i5s", (None, None)),
    ):
        slices = tagged(
            uncorrected(source, name), ManufacturerModelName="Biograph64_Vision 600", ReconstructionMethod=method
        )
        assert timing_of(process(tmp_path / name, *slices, config=config(tmp_path))) == expected


def test_a_header_that_the_image_contradicts_holds_the_result(tmp_path, short, timed):
    for source, method in ((short, "PSF+TOF 2i21s"), (timed, "VPHD")):
        slices = tagged(uncorrected(source, "a"), ReconstructionMethod=method)
        refusal(tmp_path / method, *slices).refused("time of flight against the header")


@pytest.mark.parametrize(("stated", "expected"), [("TRUE", True), ("FALSE", False), (None, None)])
def test_enhanced_pet_states_it(timed, stated, expected):
    source = enhanced(uncorrected(timed, "e"))
    source.TimeOfFlightInformationUsed = stated
    assert has_time_of_flight(enhanced_pet.first_header(source)) is expected


def test_a_calibration_keeps_the_resolution_that_it_was_made_with(tmp_path, timed):
    def slices(study):
        return tagged(uncorrected(timed, study), ManufacturerModelName="Acme One")

    site = config(tmp_path, ours={"model": "acme*", "tof_ps": 230})
    camera.save(tmp_path / "pairs", *slices("a"), *corrected(timed, "a"))
    assert cli("calibrate", "pet", tmp_path / "pairs", "--config", site).code == 0
    config(tmp_path, ours={"model": "acme*", "tof_ps": 500})
    made = process(tmp_path / "b", *slices("b"), config=site)
    assert (made["pet"][0].Units, timing_of(made)) == ("BQML", (230, "the scanner's model"))

    (path,) = (tmp_path / "data/calibrations").iterdir()
    stored = json.loads(path.read_text()) | {"format": 2, "converged": False}
    del stored["method"], stored["tof_ps"]
    path.write_text(json.dumps(stored))
    made = process(tmp_path / "c", *slices("c"), config=site)
    assert (made["pet"][0].Units, timing_of(made)[1]) == ("BQML", "the image")
