import dataclasses
import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from photopeak.core.errors import InputError
from photopeak.core.simulation import objects, spect
from photopeak.core.simulation.sets import read_case, simulate
from photopeak.models import synthesize_views, training, weights
from photopeak.models.baselines import paper_unet
from photopeak.models.baselines.highresnet import HIGHRESNET
from photopeak.models.density import inference as density
from photopeak.models.density import task as density_task
from photopeak.models.optimiser import Optimiser
from photopeak.models.screen.inference import load_screen
from photopeak.models.screen.network import Screen
from photopeak.models.views import inference as views
from photopeak.models.views.task import VIEWS
from tests.support import camera
from tests.support.data import shared
from tests.support.running import cli

TRUTH = camera.windows(scale=1.0)[camera.PEAK]
COUNTS = np.random.default_rng(0).poisson(TRUTH).astype(np.float32)


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("factor", [2, 3])
def test_views_beat_interpolation_and_measured_ones_stay(factor, direction):
    measured, truth = COUNTS[::direction][::factor], TRUTH[::direction]
    full = synthesize_views(measured, factor, pixel_mm=6)
    assert (full.shape, full.dtype) == (truth.shape, np.float32)
    np.testing.assert_array_equal(full[::factor], measured)
    np.testing.assert_array_equal(full, synthesize_views(measured, factor, pixel_mm=6))
    linear = measured + (np.roll(measured, -1, axis=0) - measured) / factor
    assert error(full[1::factor], truth[1::factor]) < 0.4 * error(linear, truth[1::factor])
    assert full.sum() == pytest.approx(factor * measured.sum(), rel=2e-3)


def test_a_factor_of_one_denoises():
    assert error(synthesize_views(COUNTS, 1, pixel_mm=6), TRUTH) < 0.3 * error(COUNTS, TRUTH)


def test_an_open_arc_odd_frames_and_fine_pixels():
    arc = synthesize_views(COUNTS[:24:2, 1:, 1:-2], 2, pixel_mm=6, arc_deg=180)
    assert error(arc[1::2], TRUTH[1:24:2, 1:, 1:-2]) < 0.13
    fine = np.kron(TRUTH, np.ones((1, 3, 3))) / 9
    full = synthesize_views(np.random.default_rng(1).poisson(fine[::2]), 2, pixel_mm=2)
    assert error(full[1::2], fine[1::2]) < 0.15


def test_empty_views_stay_empty():
    assert not synthesize_views(np.zeros((16, 32, 32)), 2).any()


@pytest.mark.parametrize(
    ("counts", "factor", "pixel_mm", "cause"),
    [
        (COUNTS[0], 2, 6, "array"),
        (-COUNTS, 2, 6, "negative"),
        (COUNTS * np.nan, 2, 6, "finite"),
        (COUNTS, 0, 6, "factor"),
        (COUNTS, 2.5, 6, "factor"),
        (COUNTS[::6], 2, 6, "degrees apart"),
        (COUNTS, 2, 0.44, "pixels"),
    ],
)
def test_bad_views_are_refused(counts, factor, pixel_mm, cause):
    with pytest.raises(InputError, match=cause):
        synthesize_views(counts, factor, pixel_mm)


def test_the_real_bed_scores_well():
    scan = next(shared("data/spect-ge670-lu177/nm").iterdir())
    printed = subprocess.check_output([sys.executable, shared("tools/score_views.py"), scan], text=True)
    thirty, fifteen = map(json.loads, printed.splitlines())
    assert thirty["ratio"] <= 0.6
    assert fifteen["ratio"] <= 0.5
    assert max(abs(thirty["bias"]), abs(fifteen["bias"])) < 1


@pytest.mark.parametrize("load", [views.load_model, density.load_model, load_screen])
def test_each_model_card_describes_the_shipped_weights(load):
    shipped = load()
    card = (weights.SHIPPED / f"{shipped.name}.md").read_text()
    record = weights.read(weights.SHIPPED / f"{shipped.name}.safetensors")[1]
    assert shipped.sha256 in card
    assert record["done"] == record["rounds"] == int(re.search(r"--rounds (\d+)", card)[1])


def test_the_wrong_weights_are_refused(tmp_path):
    (tmp_path / "junk").write_bytes(b"junk")
    for path, cause in (
        (tmp_path / "junk", "not a Photopeak"),
        (weights.SHIPPED / "density.safetensors", "'views' model"),
    ):
        with pytest.raises(InputError, match=cause):
            views.load_model(path)


@pytest.fixture(scope="module")
def anatomy(tmp_path_factory):
    """Two bodies, which are far quicker to read than twelve."""
    folder = tmp_path_factory.mktemp("anatomy")
    shutil.copy(shared("data/anatomy/labels.json"), folder)
    for name in ("cptac_chest", "ts_example"):
        shutil.copytree(shared("data/anatomy") / name, folder / name)
    return folder


@pytest.fixture(scope="module")
def sets(tmp_path_factory, anatomy):
    folder = tmp_path_factory.mktemp("sets")
    for kind, cases in (("spect", 3), ("pet", 3), ("screen", 2)):
        assert cli("simulate", kind, "--anatomy", anatomy, "--out", folder / kind, "--cases", cases).code == 0
    return folder


def test_simulation_is_seeded_and_resumes(sets, anatomy):
    path = sets / "pet/training-000002.safetensors"
    before = path.read_bytes()
    path.unlink()
    command = ("simulate", "pet", "--anatomy", anatomy, "--out", sets / "pet", "--cases", 3)
    assert cli(*command).code == 0
    assert path.read_bytes() == before
    cli(*command, "--seed", 1).refused("other settings")


def test_a_monte_carlo_case_shows_the_same_patient(sets, anatomy, tmp_path, monkeypatch):
    monkeypatch.setattr(spect, "_PHOTONS", 30_000)
    simulate("spect", anatomy, tmp_path, cases=2, monte_carlo_every=2)
    slow, quick = (
        read_case(one / "training-000001.safetensors")["views"][:, 12:] for one in (tmp_path, sets / "spect")
    )
    assert 0.9 < np.corrcoef(slow.ravel(), quick.ravel())[0, 1] < 0.9999


def test_trained_weights_load(sets, tmp_path, monkeypatch):
    monkeypatch.setattr(density_task, "_SLAB", 24)
    cli("train", "pet", "--data", sets / "spect", "--out", tmp_path / "w").refused("too few pet cases")
    for rate in ("0", "3", "nan"):
        cli("train", "pet", "--data", sets / "pet", "--out", tmp_path / "w", "--rate", rate).refused("--rate must")
    options = ("--rounds", 1, "--batch", 1, "--rate", 0.002)
    assert cli("train", "pet", "--data", sets / "pet", "--out", tmp_path / "w", *options).code == 0
    assert density.load_model(tmp_path / "w").sha256 != density.load_model().sha256
    assert weights.read(tmp_path / "w")[1].items() >= {"batch": 1, "step": 1, "rate": 0.002}.items()
    assert (tmp_path / "w").stat().st_size < 2.1 * sum(map(torch.numel, density.load_model().network.parameters()))


@pytest.mark.parametrize(("rounds", "first_rounds"), [(100, 100), (300, 240), (6000, 240)])
def test_a_short_run_does_not_starve_the_first_network(sets, tmp_path, rounds, first_rounds):
    stage, reports = density_task.DENSITY.first_stage, []
    quick = dataclasses.replace(stage, task=dataclasses.replace(stage.task, cases_per_round=1))

    def interrupt(report):
        reports.append((report.model, report.rounds))
        raise KeyboardInterrupt

    task = dataclasses.replace(density_task.DENSITY, first_stage=quick)
    with pytest.raises(KeyboardInterrupt):
        training.train(task, sets / "pet", tmp_path / "w", rounds=rounds, report=interrupt)
    assert reports == [("draft", first_rounds)]


def test_the_screen_learns_from_simulation_only(sets, tmp_path):
    train = ("train", "screen", "--out", tmp_path / "w", "--rounds", 2, "--data")
    cli(*train, tmp_path).refused("simulate screen")
    assert cli(*train, sets / "screen").code == 0
    assert weights.load("screen", Screen, tmp_path / "w").sha256 != load_screen().sha256


def test_cases_that_are_added_during_a_run_join_it(sets, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS_PER_CHECKPOINT", 1)
    folder, counts = shutil.copytree(sets / "spect", tmp_path / "set"), []

    def add_a_case(report):
        counts.append(weights.read(tmp_path / "w")[1]["cases"])
        shutil.copy(folder / "training-000001.safetensors", folder / f"training-9{report.round}.safetensors")

    training.train(dataclasses.replace(VIEWS, cases_per_round=1), folder, tmp_path / "w", rounds=3, report=add_a_case)
    assert counts == [2, 2, 3]


def test_highresnet_learns_from_no_patch_that_holds_a_leak():
    image = np.ones((12, 48, 64), np.float32)
    case = {"image": image, "activity": 8 * image}
    assert HIGHRESNET.sample(np.random.default_rng(0), case)["image"].shape == (1, 1, 12, 48, 64)
    image[6, 20:22, 30:32] = 1000
    assert not HIGHRESNET.sample(np.random.default_rng(0), case)


def test_a_step_that_overflows_leaves_the_weights_finite():
    layer = torch.nn.Conv2d(2, 2, 1)
    (layer(torch.ones(1, 2, 1, 1)) * torch.inf).sum().backward()
    Optimiser(layer).step(1e-3, 1)
    assert all(one.isfinite().all() for one in layer.parameters())


def test_a_stopped_run_resumes_to_the_same_weights(sets, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_ROUNDS_PER_CHECKPOINT", 1)
    small = dataclasses.replace(VIEWS, cases_per_round=2)

    def interrupt(report):
        raise KeyboardInterrupt

    training.train(small, sets / "spect", tmp_path / "whole", rounds=3)
    with pytest.raises(KeyboardInterrupt):
        training.train(small, sets / "spect", tmp_path / "resumed", rounds=3, report=interrupt)
    early = weights.read(tmp_path / "resumed")[0]["unet.head.weight"].clone()
    training.train(small, sets / "spect", tmp_path / "resumed", rounds=3)
    whole, resumed = (weights.read(tmp_path / name)[0] for name in ("whole", "resumed"))
    torch.testing.assert_close(resumed, whole)
    assert not torch.allclose(early, resumed["unet.head.weight"])


def test_the_papers_unet_trains_and_is_chosen_by_name(sets, tmp_path, monkeypatch):
    monkeypatch.setattr(paper_unet, "_WIDTH", 2)
    for name in ("u4", "u5", "u6"):
        out = tmp_path / f"{name}.safetensors"
        assert cli("train", "spect", "--model", name, "--data", sets / "spect", "--out", out, "--rounds", 1).code == 0
    thirty = COUNTS[np.arange(30) * 48 // 30, 1:]
    full = synthesize_views(thirty, 4, 6, model="paper", weights_path=tmp_path)
    assert full.shape == (120, 31, 64)
    np.testing.assert_array_equal(full[::4], thirty)
    with pytest.raises(InputError, match="turns 48 views"):
        synthesize_views(COUNTS, 2, 6, model="paper", weights_path=tmp_path)


def test_each_of_the_papers_unets_fills_its_own_angle():
    """Networks that add their shift to views which hold their own angle."""

    class Turning(torch.nn.Module):
        def __init__(self, name):
            super().__init__()
            self.shift = paper_unet.SETUPS[name].shift

        def forward(self, views):
            return (views * 116 + self.shift).round() % 120 / 116

    model = weights.Model("paper", "", torch.nn.ModuleDict({name: Turning(name) for name in ("u4", "u5", "u6")}))
    wanted = np.flatnonzero(np.arange(120) % 4)
    made = paper_unet.predict(model, np.arange(0, 120, 4, dtype=np.float32)[:, None, None], wanted / 4)
    np.testing.assert_allclose(made.ravel(), wanted, rtol=1e-5)


@pytest.mark.parametrize("filling", objects.FILLINGS)
def test_every_filling_is_seeded_varied_and_inside_its_tank(filling):
    water = objects.jaszczak((24, 48, 48), 5.0)
    first, again, other = (objects.fill(np.random.default_rng(seed), filling, water, 5.0) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert error(other, first) > 0.05
    assert first.min() == first[water == 0].max() == 0
    assert first[water == 1].std() > 0.05 * first[water == 1].mean()
