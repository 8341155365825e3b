import copy
import hashlib
import pickle

import pytest
from hypothesis import HealthCheck, settings

from photopeak import models
from photopeak.core.dicom import simulated
from photopeak.core.simulation import examples
from photopeak.models.density.inference import FORMER_WEIGHTS
from tests.support import camera
from tests.support.peers import Pacs

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fdg():
    """An uncorrected image of the built-in torso, and the torso."""
    return examples.fdg_scan(slices=40)


@pytest.fixture(scope="session")
def short():
    """As `fdg`, and as short as the model takes."""
    return examples.fdg_scan(slices=16)


@pytest.fixture(scope="session")
def _pet_slices(short):
    slices = simulated.pet_slices("tests", "NAC", short[0], camera.STARTED)
    for one in slices:
        one.PatientName, one.PatientID, one.AccessionNumber = "Marked^Name", "MARKED-ID", "MARKED-ACC"
    return slices


@pytest.fixture
def pet_slices(_pet_slices):
    return copy.deepcopy(_pet_slices)


@pytest.fixture(scope="session")
def _remembered():
    return {}


@pytest.fixture
def corrections(_remembered, monkeypatch):
    """The options of each correction that the engine asks for. Most tests send one image, so results are kept."""
    real, asked = models.correct_attenuation, []

    def correct(image, *, progress, **options):
        asked.append(options)
        if options["weights_path"] not in (None, FORMER_WEIGHTS):
            return real(image, **options)
        if (key := hashlib.sha256(pickle.dumps((image.values, image.affine, options))).digest()) not in _remembered:
            _remembered[key] = real(image, **options)
        return _remembered[key]

    monkeypatch.setattr(models, "correct_attenuation", correct)
    return asked


@pytest.fixture
def pacs():
    with Pacs() as peer:
        yield peer
