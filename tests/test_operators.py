import operator

import numpy as np
import pytest
import torch

from photopeak.core.arrays import between, centred, in_blocks, mix, resampling_matrix
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.operators.osem import interleave, osem
from photopeak.core.spect.collimator import Response
from photopeak.core.spect.projector import Orbit, SpectProjector
from photopeak.core.spect.torch_projector import TorchProjector
from photopeak.core.threads import map_each
from photopeak.core.volume import Grid, Volume

SIZE, ROWS = 40, 21
FIELD, ANGLES = Field.disc(SIZE), np.radians(np.arange(0, 360, 15.0))
ORBIT = Orbit(ANGLES, 160 + 40 * np.sin(ANGLES) ** 2)
MEGP = Response(3.0, 58, 208)
MU = np.random.default_rng(0).uniform(0, 0.2, (ROWS, SIZE, SIZE)).astype(np.float32)


def spect(mu=MU):
    return SpectProjector(FIELD, ORBIT, 4.0, MEGP, mu)


OPERATORS = {
    "lines": lambda: LineProjector(FIELD, ANGLES),
    "time of flight": lambda: LineProjector(FIELD, ANGLES, tof_sigma=4),
    "exponential": lambda: LineProjector(FIELD, ANGLES, gain_per_voxel=0.04),
    "sloping": lambda: LineProjector(FIELD, ANGLES, tof_sigma=4, slopes=np.linspace(-1.6, 1.6, len(ANGLES))),
    "blur": lambda: spect(None),
    "blur and attenuation": spect,
    "torch": lambda: TorchProjector(spect(), torch.device("cpu")),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint(name):
    projector, rng, views = OPERATORS[name](), np.random.default_rng(1), np.array([5, 0, 3, 22, 9])
    image = rng.standard_normal((len(FIELD.positions), ROWS), dtype=np.float32)
    projected = projector.forward(image, views)
    data = projected + rng.standard_normal(projected.shape, dtype=np.float32) * projected.std()
    there = np.vdot(projected.astype(float), data)
    assert np.vdot(image.astype(float), projector.adjoint(data, views)) == pytest.approx(there, rel=1e-5)


@pytest.mark.parametrize(("view", "depth"), [(0, 12), (6, -6), (12, -12)])
def test_a_sloping_line_is_filed_under_the_slice_of_its_middle(view, depth):
    volume = np.zeros((ROWS, 41, 41), np.float32)
    volume[10, 20 + 12, 20 - 6] = 1
    seen = LineProjector(Field.disc(41), ANGLES, slopes=0.3).project(volume)[view].sum(axis=(0, 1))
    assert (seen.sum(), seen @ np.arange(ROWS)) == pytest.approx((1, 10 - 0.3 * depth), abs=1e-4)


@pytest.mark.parametrize("gain", [0, 0.04])
def test_what_all_time_bins_share_is_back_projected_as_if_it_were_repeated(gain):
    projector, views = LineProjector(FIELD, ANGLES, tof_sigma=4, gain_per_voxel=gain), np.array([5, 0, 3])
    shared = np.broadcast_to(projector.untimed.project(MU)[views], projector.project(MU)[views].shape)
    np.testing.assert_allclose(projector.adjoint(shared, views), projector.adjoint(shared.copy(), views), rtol=1e-5)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))]
)
def test_torch_reconstructs_as_numba_does(device):
    counts, subsets = spect().project(MU * Field.disc(SIZE, 28).mask * 100), interleave(np.arange(len(ANGLES)), 4)
    expected, found = (
        osem(one, counts, subsets, 2) for one in (spect(), TorchProjector(spect(), torch.device(device)))
    )
    assert np.abs(found - expected).max() < 2e-3 * expected.max()


@pytest.mark.parametrize("pixel_mm", [2.2, 4.4])
@pytest.mark.parametrize("y", [8, 32, 56])
def test_a_point_lands_where_and_as_wide_as_the_collimator_says(y, pixel_mm):
    volume = np.zeros((41, 65, 65), np.float32)
    volume[20, y, 28] = 1
    orbit = Orbit(np.array([0, np.pi]), np.array([200.0, 200.0]))
    behind, front = SpectProjector(Field.disc(65), orbit, pixel_mm, MEGP).project(volume)
    for view, distance_mm, column in ((behind, 200 - (y - 32) * pixel_mm, 36), (front, 200 + (y - 32) * pixel_mm, 28)):
        fwhm_mm = np.hypot(3 * (1 + distance_mm / (58 - 20 / 10.3)), 3.8)
        assert view.sum() == pytest.approx(1, abs=1e-3)
        assert np.unravel_index(view.argmax(), view.shape) == (20, column)
        assert 2.355 * np.sqrt(view.sum(axis=1) @ centred(41, pixel_mm) ** 2) == pytest.approx(fwhm_mm, rel=0.01)


def test_attenuation_follows_beers_law_at_every_angle():
    volume = np.zeros((ROWS, 41, 41), np.float32)
    volume[10, 20, 20] = 1
    water = np.broadcast_to(np.clip(15.5 - np.hypot(*np.ix_(centred(41), centred(41))), 0, 1), volume.shape)
    totals = SpectProjector(Field.disc(41), ORBIT, 4.0, MEGP, 0.15 * water).project(volume).sum(axis=(1, 2))
    np.testing.assert_allclose(totals, np.exp(-0.15 * 15 * 0.4), rtol=0.015)


def test_a_uniform_disc_projects_without_ripple():
    sinogram = LineProjector(Field.disc(128), np.radians([45.0])).project(np.ones((1, 128, 128), np.float32))
    np.testing.assert_allclose(sinogram[0, 0, 44:84, 0], 2 * np.sqrt(64**2 - centred(40) ** 2), rtol=0.012)


@pytest.mark.parametrize(("views", "subsets"), [(120, 8), (15, 8), (7, 8), (61, 1)])
def test_subsets_hold_every_view_once(views, subsets):
    dealt = interleave(np.arange(views), subsets)
    assert sorted(np.concatenate(dealt)) == list(range(views))
    assert all(len(one) for one in dealt)


def test_resampling_keeps_a_point_in_its_place_on_a_turned_grid():
    values = np.zeros((20, 30, 30), np.float32)
    values[5, 10, 22] = 1
    volume = Volume(values, Grid.axial(values.shape, (-4, 3, 3), np.array([-45, -45, 40])).affine)
    turn = np.array([[0.8, -0.6, 0, 0], [0.6, 0.8, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    for matrix in (np.eye(4), turn):
        grid = Grid((50, 60, 60), matrix @ Grid.axial((50, 60, 60), (2, 2, 2), np.array([-60, -60, -50])).affine)
        found = volume.resampled(grid).values
        centre = [np.average(index, weights=found) for index in np.indices(found.shape)]
        np.testing.assert_allclose(grid.position_mm(*centre), (21, -15, 20), atol=0.2)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("shape", [(900, 3, 4), (900, 30, 40)])
def test_a_long_axis_is_mixed_in_bands_to_the_same_result(axis, shape):
    values = np.moveaxis(np.random.default_rng(0).random(shape, np.float32), 0, axis)
    matrix = resampling_matrix(np.arange(900.0), np.arange(-300, 900, 3.0))
    expected = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
    for found in (mix(values, matrix, axis), *map_each(lambda one: mix(one, matrix, axis), [values] * 4)):
        np.testing.assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("shape", [(3, 4, 5), (701, 30, 40), (3, 600, 600)])
def test_blocks_take_in_every_row_once(shape):
    values, added = np.zeros(shape, np.float32), np.arange(shape[0], dtype=np.float32)[:, None, None] + 1
    in_blocks(operator.iadd, values, added)
    assert (values == added).all()


def test_shared_work_keeps_its_order():
    assert map_each(lambda size: len(np.sort(np.ones(size))), range(20_000, 0, -100)) == list(range(20_000, 0, -100))


@pytest.mark.parametrize("bad", [0, 1, 57, 199])
def test_an_error_in_shared_work_is_raised_once_all_of_it_has_stopped(bad):
    busy = set()

    def work(item):
        if item == bad:
            raise KeyError(item)
        busy.add(item)
        np.sort(np.ones(20_000))
        busy.remove(item)

    with pytest.raises(KeyError, match=str(bad)):
        map_each(work, range(200))
    assert not busy


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gaps_are_filled_along_one_axis(axis):
    mask = np.random.default_rng(0).random((7, 8, 9)) < 0.2
    so_far = mask.cumsum(axis)
    assert (between(mask, axis) == (so_far > 0) & (so_far - mask < mask.sum(axis, keepdims=True))).all()
