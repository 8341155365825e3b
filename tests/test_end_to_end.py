"""Console to node to PACS."""

import json
import os
import re
import signal
import subprocess

import numpy as np
import pydicom
import pytest
from matplotlib.image import imread
from scipy import ndimage

from photopeak.core.dicom.building import VERSION
from photopeak.models.density import inference as density
from photopeak.models.views import inference as views
from tests.support import camera, validation
from tests.support.data import shared
from tests.support.peers import ENGINES, PHOTOPEAK, Node, Orthanc, Pacs, storescu, until
from tests.support.running import cli, record


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """What Orthanc holds once both real studies have been sent twice, by the study that it is filed under."""
    folder, studies = (
        tmp_path_factory.mktemp("real"),
        [shared("data/spect-ge670-lu177"), shared("data/pet-acrin042/nac")],
    )
    with (
        Orthanc(folder / "orthanc") as orthanc,
        Node(folder, orthanc.destination, ENGINES, {"quiet_seconds": 600}) as node,
    ):
        for _ in range(2):
            subprocess.run(storescu(node.port, *studies), check=True)
            assert [job["state"] for job in node.settle()] == ["done", "done"]
        assert len(node.events("delivery_sent")) == len(orthanc.series()) == 2
        return {
            orthanc.get(f"/studies/{one['ParentStudy']}")["MainDicomTags"]["StudyInstanceUID"]: orthanc.datasets(one)
            for one in orthanc.series()
        }


@pytest.mark.parametrize(
    ("source", "count", "model"), [("spect-ge670-lu177/nm", 1, views), ("pet-acrin042/nac", 135, density)]
)
def test_orthanc_holds_valid_results_with_their_provenance(archive, tmp_path, source, count, model):
    sources = {one.SOPInstanceUID: one for one in map(pydicom.dcmread, (shared("data") / source).iterdir())}
    made = archive[next(iter(sources.values())).StudyInstanceUID]
    assert len(made) == count
    for one in made:
        parent = sources[one.SourceImageSequence[0].ReferencedSOPInstanceUID]
        assert (one.PatientID, one.FrameOfReferenceUID) == (parent.PatientID, parent.FrameOfReferenceUID)
        assert one.ImageType[:2] == ["DERIVED", "PRIMARY"]
        assert (one.SoftwareVersions, one.SyntheticData, one.ContentQualification) == (VERSION, "YES", "RESEARCH")
        equipment = {e.PurposeOfReferenceCodeSequence[0].CodeValue: e for e in one.ContributingEquipmentSequence}
        assert equipment["109101"].ManufacturerModelName == parent.ManufacturerModelName
        assert equipment["109102"].SoftwareVersions == VERSION
        assert equipment["109100"].SoftwareVersions == model.load_model().sha256 == record(one)["model"]["sha256"]
        assert model.load_model().sha256 in one.DerivationDescription
        assert any(code.CodeValue.startswith("AI_") for code in one.DerivationCodeSequence)
        assert "not a cleared medical device" in one.ImageComments
        assert validation.errors(camera.save(tmp_path, one)[0]) <= validation.errors(parent.filename)


def test_the_real_spect_lies_on_its_anatomy(archive):
    (made,) = next(series for series in archive.values() if len(series) == 1)
    assert "60 views measured, 60 synthesised" in made.DerivationDescription
    assert "187.2-228.8 keV" in made.DerivationDescription
    assert made.CorrectedImage == ["ATTN", "SCAT"]
    values, (z, y, x) = camera.read_volume(made)
    # On the CT the left kidney is centred near (87, 62, -145) mm, and the liver fills the right side at z = -25.
    near = np.ix_(np.abs(z + 145) < 70, np.abs(y - 62) < 60, np.abs(x - 87) < 60)
    centre = ndimage.center_of_mass(values[near] > 0.4 * values[near].max())
    found = [axis[index.ravel()[round(at)]] for axis, index, at in zip((z, y, x), near, centre, strict=True)]
    np.testing.assert_allclose(found, (-145, 62, 87), atol=15)
    top = values[np.abs(z + 25) < 15]
    assert top[..., x < 0].sum() > 2.5 * top[..., x > 0].sum()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    routes = [ENGINES[0] | {"spect": {"synthesis": False, "iterations": 2}}, ENGINES[1]]
    with Pacs() as pacs, Node(tmp_path_factory.mktemp("site"), pacs.destination, routes) as node:
        yield node, pacs
    assert "MARKED" not in node.log.read_text().upper()
    assert all(json.loads(line)["timestamp"] for line in node.log.read_text().splitlines())
    assert not [path for path in node.data.rglob("*") if "2.25" in path.name or path.stat().st_mode & 0o077]
    assert not re.search(rb"Marked|MARKED-ID", (node.data / "jobs.sqlite").read_bytes())


@pytest.fixture
def node(site):
    site[1].stored.clear()
    site[0].tables["node"] |= {"quiet_seconds": 0.5, "job_timeout_seconds": 900, "worker_memory_mb": 8192}
    assert site[0].reload()["event"] == "config_reloaded"
    return site[0]


@pytest.fixture
def stored(site):
    return site[1].stored


def change(node, **limits):
    node.tables["node"] |= limits
    node.reload()


def test_a_ct_in_time_is_waited_for(node, stored):
    change(node, quiet_seconds=600)
    node.send(camera.encode(camera.windows(), study=10))
    node.send(*camera.ct(study=10)[:12])
    assert "Waiting for a CT" in node.job_in("waiting")["reason"]
    node.send(*camera.ct(study=10)[12:])
    node.settle()
    assert [one.SeriesDescription.split()[1] for one in stored] == ["AC"]


def test_a_late_ct_still_yields_the_corrected_series_once(node, stored):
    node.send(camera.encode(camera.windows(), study=11))
    node.settle()
    node.send(*camera.ct(study=11))
    node.settle()
    node.send(*camera.ct(study=11, z_range=(-100, 150)))
    node.settle()
    assert [one.SeriesDescription.split()[1] for one in stored] == ["NoAC", "AC"]


def test_two_beds_give_one_result(node, stored):
    beds = [camera.encode(camera.windows(), study=12, series=3 + n, centre_z=-165.0 * n) for n in (0, 1)]
    node.send(*camera.ct(study=12, z_range=(-270, 100)), *beds)
    assert "made this result" in node.settle()[-1]["reason"]
    assert [record(one)["parameters"]["beds"] for one in stored] == [2]


def test_an_incomplete_series_is_held_then_resumes_and_never_loops(node, stored, pet_slices):
    node.send(*pet_slices[:10])
    assert "10 of 16" in node.job_in("held")["reason"]
    change(node, quiet_seconds=600)
    node.send(*pet_slices[10:])
    jobs = node.settle()
    assert (jobs[-1]["state"], len(stored)) == ("done", 16)

    for one in pet_slices:  # As a PACS might send them on, edited.
        one.InstitutionName = "Coerced"
    node.send(*pet_slices, *stored)
    node.settle()
    for one in stored:  # Even stripped of all that marks it as ours.
        del one.ContributingEquipmentSequence, one.Manufacturer
        one.CorrectedImage, one.AttenuationCorrectionMethod = ["DECY"], None
    node.send(*stored)
    assert len(node.settle()) == len(jobs)
    assert len(stored) == 16

    assert cli("retry", jobs[-1]["id"], "--config", node.config).code == 0
    until(lambda: len(stored) == 32)
    assert [one.SOPInstanceUID for one in stored[16:]] == [one.SOPInstanceUID for one in stored[:16]]


def test_refusals_end_visibly(node, stored):
    planar, pinhole = (camera.encode(camera.windows(), study=study) for study in (13, 14))
    planar.ImageType[2], pinhole.DetectorInformationSequence[0].CollimatorType = "STATIC", "PINH"
    node.send(planar, pinhole)
    assert [job["state"] for job in node.settle()[-2:]] == ["skipped", "held"]
    assert "pinhole" in cli("jobs", "--state", "held", "--config", node.config).out
    assert not stored


@pytest.mark.parametrize(
    ("study", "limits", "kill", "why"),
    [
        (20, {}, True, "died"),
        (21, {"job_timeout_seconds": 1}, False, "job_timeout_seconds"),
        (22, {"worker_memory_mb": 10}, False, "worker_memory_mb"),
    ],
)
def test_a_lost_worker_fails_its_own_job_only(node, stored, study, limits, kill, why):
    change(node, **limits)
    worker, started = until(lambda: node.events("worker_ready"))[-1]["pid"], len(node.events("job_started"))
    os.kill(worker, signal.SIGSTOP)
    node.send(*camera.ct(study=study), camera.encode(camera.windows(), study=study))
    until(lambda: node.events("job_started")[started:])
    if kill:
        os.kill(worker, signal.SIGKILL)
    job = node.job_in("failed")
    assert why in job["reason"]
    assert node.echoes()

    change(node, job_timeout_seconds=900, worker_memory_mb=8192)
    assert cli("retry", job["id"], "--config", node.config).code == 0
    assert node.job_in("done")["id"] == job["id"]
    assert len(stored) == 1


def test_the_demo(tmp_path):
    subprocess.run([*PHOTOPEAK, "demo"], cwd=tmp_path, check=True, capture_output=True)
    for name in ("spect", "pet"):
        picture = imread(tmp_path / f"photopeak-demo/{name}.png")[..., 0]
        assert 0.005 < (picture < 0.3).mean() < 0.3
        assert list((tmp_path / "photopeak-demo/pacs" / name).glob("*.dcm"))
