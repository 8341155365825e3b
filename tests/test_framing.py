"""The part of each slice that the density networks are shown."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from photopeak.core.pet.correction import on_working_grid
from photopeak.core.pet.couch import body_of
from photopeak.core.pet.scanner import Scanner
from photopeak.core.simulation import examples
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import Phantom, torso
from photopeak.daemon.engines.pet_scans import read_uncorrected
from photopeak.daemon.inputs import gather
from photopeak.models import correct_attenuation
from photopeak.models.density import estimation, framing
from photopeak.models.density.inference import load_model
from tests.support.data import shared


@given(st.sampled_from(range(96, 113, 2)), st.data())
def test_a_frame_lies_in_the_slice_and_holds_the_body_and_the_room_for_its_couch(size, data):
    top, left = (data.draw(st.integers(0, size - 8)) for _ in range(2))
    bottom, right = (data.draw(st.integers(first + 8, size)) for first in (top, left))
    density = np.zeros((1, size, size), np.float32)
    density[:, top:bottom, left:right] = 1
    (seen := np.zeros_like(density))[framing.middle(size)] = density[framing.middle(size)]
    _, rows, columns = framing.around(seen)
    assert 0 <= rows.start <= top
    assert min(bottom + 15, size) <= rows.stop <= size
    assert 0 <= columns.start <= left < right <= columns.stop <= size
    assert rows.stop - rows.start >= framing.ROWS
    assert columns.stop - columns.start >= framing.COLUMNS


def test_a_usual_patient_gets_the_frame_that_the_networks_learned_from():
    density = torso((8, 112, 112), 6.25, fdg=True).density
    assert framing.around(density) == framing.middle(112) == np.s_[:, 16:96, 8:104]


@pytest.mark.parametrize(
    ("axis", "voxels"), [(1, -26), (1, 15), (1, 24), (2, 23)], ids=["high", "low", "very low", "aside"]
)
def test_a_patient_far_from_the_middle_is_not_cut(axis, voxels):
    usual = torso((16, 112, 112), 6.25, fdg=True)
    moved = Phantom(*(np.roll(one, voxels, axis) for one in (usual.activity, usual.density)), 6.25)
    image = scan(np.random.default_rng(0), moved, Scanner(112, 700), Protocol(2e6, 2, 12))
    found = correct_attenuation(examples.placed(image, 6.25)).density.values
    beyond = np.ones(found.shape, bool)
    beyond[framing.middle(112)] = False
    assert found[beyond].sum() == pytest.approx(moved.density[beyond].sum(), rel=0.5)
    assert body_of(found).sum() == pytest.approx(body_of(moved.density).sum(), rel=0.1)


def test_the_haze_round_a_real_patient_is_not_taken_for_tissue():
    (series,) = gather([shared("data/pet-acrin016")], None).series
    image = on_working_grid(read_uncorrected(series).image.upright())[0].values[100:125]
    draft = estimation.first_look(load_model().network, image).density
    assert max(draft[:, :20].max(), draft[:, 90:].max()) < 0.4
