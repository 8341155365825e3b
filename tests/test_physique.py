"""The bodies that the PET model learns from."""

import numpy as np
import pytest
from scipy import ndimage

from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.core.simulation import disease, physique
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.figure import Figure, holds
from photopeak.core.simulation.mending import mended
from photopeak.core.simulation.patients import random_physique
from photopeak.core.simulation.uptake import random_uptake
from tests.support.data import shared


@pytest.fixture(scope="module")
def bodies():
    return {body.name: body for body in read_bodies(shared("data/anatomy"))}


@pytest.mark.parametrize("size", [95, 96])
def test_a_layer_that_grows_moves_only_what_lies_outside_it(size):
    radius = np.hypot(*np.ogrid[-47.5:48, -47.5:48])[None, :size, :size].astype(np.float32)
    layer = ((radius > 15) & (radius < 20)).astype(np.float32)
    was = physique._swollen(radius[..., None], layer)[..., 0]
    assert (was < 14).sum() == pytest.approx((radius < 14).sum(), rel=0.04)
    assert (was < 24).sum() - (radius < 24).sum() == pytest.approx(layer.sum(), rel=0.08)


def test_mending_gives_a_chest_its_organs_on_their_own_sides(bodies):
    source = bodies["cptac_chest"]
    labels = mended(source).labels
    assert not holds(source.labels, "liver", "heart").any()
    lung, liver, heart = (ndimage.center_of_mass(holds(labels, name)) for name in ("lung", "liver", "heart"))
    assert liver[0] < heart[0] < lung[0]
    assert liver[2] < lung[2] < heart[2]
    assert 0.8 < holds(labels, "liver").sum() * 64e-6 < 2.2
    assert not (ndimage.binary_dilation(holds(labels, "lung")) & holds(labels, "fat")).any()
    assert (labels[-1] > 0).sum() * 16 == pytest.approx(np.pi * 58**2, rel=0.05)


def test_mending_takes_out_contrast_agent(bodies):
    source = bodies["lidc_chest"]
    before, after = (np.median(one.hounsfield[one.labels == Tissue["heart"]]) for one in (source, mended(source)))
    assert after <= 60 < 100 < before
    assert [bodies[name].measured for name in ("lidc_chest", "ts_s0004")] == [True, False]


def test_one_body_gives_many_builds(bodies):
    shares = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        one = random_physique(rng, bodies["lidc_chest"], random_uptake(rng, (1, 0, 0, 0)), 45, (24, 96, 96), VOXEL_MM)
        assert min(one.activity.min(), one.density.min()) >= 0
        assert 0.1 < np.median(one.density[holds(one.labels, "lung")]) < 0.5
        shares.append(holds(one.labels, "fat").sum() / holds(one.labels, "soft_tissue").sum())
    assert max(shares) > 1.5 * min(shares)


def test_gas_fills_the_front_of_the_bowel_and_nothing_else():
    labels = np.full((24, 48, 48), Tissue["soft_tissue"], np.uint8)
    labels[:, 8:40, 8:40] = Tissue["stomach_bowel"]
    gas, hottest = np.zeros(labels.shape), 0
    for seed in range(12):
        figure = Figure(*np.ones((2, *labels.shape), np.float32), labels, np.arange(24.0), VOXEL_MM)
        disease.add_gas(np.random.default_rng(seed), figure)
        assert not figure.activity[figure.density == 0].any()
        hottest = max(hottest, figure.activity.max())
        gas += 1 - figure.density
    assert not gas[labels == Tissue["soft_tissue"]].any()
    assert gas[:, :24].sum() > 2 * gas[:, 24:].sum() > 0
    assert hottest > 1.5


def test_central_tumours_are_solid_and_join_the_mediastinum():
    labels = np.full((24, 48, 48), Tissue["lung"], np.uint8)
    labels[..., :6] = Tissue["blood_pool"]
    grown = np.zeros(labels.shape)
    for seed in range(12):
        density = np.where(holds(labels, "lung"), 0.25, 1).astype(np.float32)
        figure = Figure(density.copy(), density, labels, np.arange(24.0), VOXEL_MM)
        disease.add_central_tumours(np.random.default_rng(seed), figure)
        assert (figure.density[figure.activity > 9] > 0.6).all()
        grown += holds(labels, "lung") & (figure.density > 0.9)
    assert grown[..., :14].sum() > 2 * grown[..., 14:].sum() > 0
