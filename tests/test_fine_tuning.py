"""Training on a site's own scans."""

import hashlib
import re

import numpy as np
import pytest

from photopeak.core.dicom import simulated
from photopeak.core.errors import InputError
from photopeak.core.pet.scanner import Scanner
from photopeak.core.simulation import examples
from photopeak.core.simulation.sets import read_case
from photopeak.daemon import routing, site_sets
from photopeak.daemon.cli import learning
from photopeak.models import weights
from photopeak.models.density import task as density_task
from photopeak.models.density.task import DENSITY
from tests.support import camera
from tests.support.peers import toml
from tests.support.pet import corrected, ct, imaged, scanned_at, tagged, uncorrected
from tests.support.running import cli, results, spect_config

TRUTH = camera.windows(scale=1.0)[camera.PEAK]


def save_projections(folder, window=camera.PEAK):
    for study in (1, 2):
        scan = camera.encode({window: np.random.default_rng(study).poisson(20 * TRUTH)}, study=study)
        camera.save(folder / str(study), *tagged([scan], PatientID=str(study)))


@pytest.mark.parametrize("kind", ["spect", "pet"])
def test_a_site_fine_tunes_on_its_own_scans(tmp_path, monkeypatch, short, kind):
    """This site's scanners differ from any in training: a dead strip in the camera, and a slab for a couch."""
    monkeypatch.setattr(density_task, "_SLAB", 16)
    density = short[1].density.copy()
    density[:, 70:76, 15:80] = 0.8
    for study in (1, 2):
        if kind == "spect":
            views = np.random.default_rng(study).poisson(20 * TRUTH * (np.arange(64) // 4 != 8))
            scans = [camera.encode({camera.PEAK: views}, study=study)]
        else:
            ct = examples.placed(1000 * density - 1000, short[1].voxel_mm)
            scans = simulated.pet_slices(study, "NAC", short[0], camera.STARTED)
            scans += simulated.ct_slices(study, "CT", ct, camera.STARTED)
        for one in scans:
            one.PatientID = str(study)
        camera.save(tmp_path / "scans" / str(study), *scans)
    cli("train", kind, "--data", tmp_path / "scans/1", "--out", tmp_path / "w").refused("1 patient(s)")
    ran = cli("train", kind, "--data", tmp_path / "scans", "--out", tmp_path / "w", "--rounds", 2)
    before, after = map(float, re.search(r"from (\S+) to (\S+)\.", ran.out).groups())
    assert after < before

    route = {"name": "site", "match": {"Modality": scans[0].Modality}, "engine": kind, kind: {"weights": "w"}}
    (tmp_path / "c.toml").write_text(toml({"routes": [route]}))
    assert cli("process", tmp_path / "scans/1", "--out", tmp_path / "out", "--config", tmp_path / "c.toml").code == 0
    assert (
        hashlib.sha256((tmp_path / "w").read_bytes()).hexdigest()
        in results(tmp_path / "out")[kind][0].DerivationDescription
    )


def test_weights_that_are_in_use_outlast_a_fine_tuning_that_fails(tmp_path, monkeypatch):
    save_projections(tmp_path / "scans")
    (site := tmp_path / "site/w").parent.mkdir()
    site.write_bytes(before := (weights.SHIPPED / "views.safetensors").read_bytes())
    monkeypatch.setattr(learning, "_FINE_TUNING_RATE", 1.0)
    ran = cli("train", "spect", "--data", tmp_path / "scans", "--out", site, "--start-from", site, "--rounds", 1)
    assert (ran.code, "no better" in ran.err) == (2, True)
    assert list(site.parent.iterdir()) == [site]
    assert site.read_bytes() == before


def test_an_isotope_that_only_the_config_knows(tmp_path):
    save_projections(tmp_path / "scans", (396.0, 484.0))
    train = ("train", "spect", "--data", tmp_path / "scans", "--out", tmp_path / "w", "--rounds", 1)
    cli(*train).refused("0 patient(s)")
    tables = {
        "isotopes": {"Bi-213": {"half_life_hours": 0.76, "lines_kev": [440]}},
        "cameras": {"ours": {"manufacturer": "*", "collimators": {"MEGP": {"hole_mm": 3, "length_mm": 80}}}},
    }
    ran = cli(*train, "--config", spect_config(tmp_path, tables))
    assert "The loss on the patients kept for validation" in ran.out + ran.err


def scattered(scanned):
    return Scanner(96, 600).scatter_fraction(scanned[1].activity, scanned[1].density)


def test_a_pet_case_has_the_timing_and_scatter_that_its_header_and_the_config_state(tmp_path):
    timed = scanned_at(215)
    for study, image in (("a", timed[0]), ("b", imaged(timed[1], 215, scatter=True))):
        slices = tagged(uncorrected([image], study), ManufacturerModelName="Acme", ReconstructionMethod="OSEM TOF")
        slices = tagged(slices, CorrectedImage=["DECY", "SCAT"]) if study == "b" else slices
        camera.save(tmp_path / "scans", *tagged([*slices, *ct(timed, study)], PatientID=study))
    (tmp_path / "c.toml").write_text(toml({"pet_scanners": {"ours": {"model": "Acme", "tof_ps": 230}}}))
    settings = routing.load_settings(tmp_path / "c.toml")
    assert site_sets.build(DENSITY, [tmp_path / "scans"], settings, tmp_path / "set", lambda share: None) == []
    cases = [read_case(path) for path in (tmp_path / "set").glob("*.safetensors")]
    assert [float(one["tof_ps"]) for one in cases] == [230, 230]
    assert sorted(float(one["scatter_fraction"]) for one in cases) == pytest.approx([0, scattered(timed)], abs=0.03)


@pytest.mark.usefixtures("corrections")
def test_a_long_scanners_case_is_levelled_as_the_network_will_see_it(tmp_path, short):
    for study, length_mm in (("a", 150), ("b", 1280)):
        slices = tagged(uncorrected(short, study), FieldOfViewDimensions=[725, length_mm])
        camera.save(tmp_path / "scans", *tagged([*slices, *ct(short, study)], PatientID=study))
    site_sets.build(DENSITY, [tmp_path / "scans"], routing.load_settings(None), tmp_path / "set", lambda share: None)
    images = [read_case(path)["image"] for path in (tmp_path / "set").glob("*.safetensors")]
    plain, levelled = sorted(one[short[1].density > 0.9].sum() for one in images)
    assert 1.05 < levelled / plain < 1.5


@pytest.mark.usefixtures("corrections")
def test_a_pet_case_whose_header_is_silent_is_labelled_with_the_scanner_that_it_shows(tmp_path):
    timed = scanned_at(400)
    for study in "ab":
        scans = [*uncorrected(timed, study), *corrected(timed, study), *ct(timed, study)]
        camera.save(tmp_path / "scans", *tagged(scans, PatientID=study))
    assert site_sets.build(DENSITY, [tmp_path / "scans"], routing.load_settings(None), tmp_path / "set", print) == []
    labels = read_case(next((tmp_path / "set").glob("*.safetensors")))
    assert labels["tof_ps"] == pytest.approx(400, abs=150)
    assert labels["scatter_fraction"] == pytest.approx(scattered(timed), abs=0.03)


@pytest.mark.parametrize(
    "cause", ["looks attenuation-corrected", "time of flight against the header", "cuts off", "outline"]
)
def test_a_study_that_would_teach_something_false_is_left_out_and_named_before_its_twin(tmp_path, cause):
    fdg = examples.fdg_scan(slices=20, corrected="corrected" in cause)
    fdg = (imaged(fdg[1], 400, counts_per_slice=3e3), fdg[1]) if "outline" in cause else fdg
    slices = tagged(uncorrected(fdg, "a"), ReconstructionMethod="OSEM TOF" if "flight" in cause else "OSEM")
    twin = tagged(corrected(fdg, "a"), SeriesInstanceUID="1.1")
    camera.save(tmp_path / "scans", *slices, *twin, *ct(fdg, "a", field_mm=360 if "cuts" in cause else 600))
    with pytest.raises(InputError, match=f"0 patient.*{cause}"):
        site_sets.build(DENSITY, [tmp_path / "scans"], routing.load_settings(None), tmp_path / "set", print)
