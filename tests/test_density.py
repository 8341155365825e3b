"""The PET density networks, their loss, and the weights of earlier releases."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

from photopeak.core import arrays
from photopeak.core.errors import InputError
from photopeak.core.pet.correction import solve_activity
from photopeak.core.pet.scanner import Scanner
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import torso
from photopeak.core.simulation.sets import pet_figures
from photopeak.models import correct_attenuation, tensors, weights
from photopeak.models.density import effect, estimation, loss, task
from photopeak.models.density.features import FINAL_CHANNELS, WHOLE, of_draft
from photopeak.models.density.inference import load_model
from photopeak.models.density.network import DENSEST, DensityNet
from photopeak.models.unet import UNet
from tests.support.pet import percent_error


def batched(volume):
    return torch.from_numpy(np.ascontiguousarray(volume[None, :, 8:88]))


def test_tensors_blur_as_arrays_do():
    values = np.random.default_rng(0).random((2, 5, 6, 7), np.float32)
    found = tensors.blur(torch.from_numpy(values), 0.5, 1, 2)
    np.testing.assert_allclose(found, arrays.blur(values, 0.5, 1, 2), rtol=1e-5)


def test_the_quick_effect_of_density_is_close_to_the_solved_one(fdg):
    image, phantom = fdg
    more = np.zeros_like(phantom.density)
    more[:, 44:50, 32:38], more[:, 50:54, 54:60] = 0.1, -0.1
    before, after = (solve_activity(image.values, phantom.density + one, Scanner(96, 600)) for one in (0, more))
    solved, quick = batched(arrays.blur(after - before, 0.7, 0.6, 0.6)), effect.change(batched(before), batched(more))
    assert np.corrcoef(solved.ravel(), quick.ravel())[0, 1] > 0.9
    assert 0.75 < quick.norm() / solved.norm() < 1.25


def test_blas_has_one_thread_during_a_correction_and_the_callers_number_after_it(short):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during = set()
    with threadpool_limits(limits=2, user_api="blas"):
        correct_attenuation(short[0], progress=lambda fraction: during.update(threads()))
        assert (during, threads()) == ({1}, {2})


def test_a_gpus_projector_is_the_cpus():
    slices, bins = torch.rand(3, 20, 24), torch.rand(3, 64, 112)
    pairs = zip(effect._by_matrix(20, 24, torch.device("cpu")), effect._by_kernels(20, 24), (slices, bins), strict=True)
    for by_matrix, by_kernels, values in pairs:
        np.testing.assert_allclose(by_matrix(values), by_kernels(values), rtol=1e-4, atol=1e-5)


def test_the_image_loss_leads_to_the_true_density(fdg):
    truth = fdg[1].density[24:32]
    volumes = {"density": truth, "activity": fdg[1].activity[24:32], "region": task._regions(truth)}
    batch = {name: batched(one) for name, one in volumes.items()}
    lung = (batch["region"] == loss.BODY) & (batch["density"] < 0.4)

    def with_lungs_denser_by(amount):
        return loss.image_loss(batch["density"] + amount * lung, batch)

    with_lungs_denser_by(amount := torch.tensor(0.1, requires_grad=True)).backward()
    slope = float(with_lungs_denser_by(0.11) - with_lungs_denser_by(0.09)) / 0.02
    assert float(amount.grad) == pytest.approx(slope, rel=0.02)
    assert with_lungs_denser_by(0) < 0.05 * min(with_lungs_denser_by(0.1), with_lungs_denser_by(-0.1))


def test_slices_are_joined_within_a_scan_and_not_between_scans():
    torch.manual_seed(0)
    network, features = load_model().network, torch.rand(2, 6, FINAL_CHANNELS, 32, 32)
    changed = features.clone()
    changed[0, 5] = 1
    moved = (network(changed)[0] - network(features)[0]).abs().amax(dim=(2, 3))
    assert moved[0, 4] > 1e-3 > moved[1].max()


def test_a_scan_in_runs_gives_what_it_gives_whole(fdg):
    network, volume = load_model().network, torch.from_numpy(fdg[0].values[None, :21, :90, :90])
    features = of_draft(volume, torch.ones_like(volume), torch.zeros_like(volume))
    runs = (features(slice(*ends))[0] for ends in ((0, 4), (4, 13), (13, 21)))
    for whole, in_runs in zip(network(features(WHOLE)), network.in_runs(runs), strict=True):
        np.testing.assert_allclose(in_runs, whole[0], atol=1e-3)


def test_fixed_statistics_fold_into_a_layer_exactly():
    layer, features = load_model().network.unet.down[1][0], torch.linspace(-1, 1, 2 * 48 * 64).view(2, 48, 8, 8)
    np.testing.assert_allclose(layer(features), layer[1](layer[0](features)).relu(), atol=1e-4)


def test_a_sites_scan_is_given_the_activity_that_its_scanner_and_ct_imply():
    phantom, scanner = torso((20, 96, 96), 6.25, fdg=True), Scanner(96, 600, tof_ps=400, views=48)
    image = scan(np.random.default_rng(0), phantom, scanner, Protocol(2e6, 2, 12))
    case = {"image": image, "density": phantom.density} | pet_figures(scanner, 600, 0.35, 24)
    activity = task._drafted(load_model().network, case)["activity"].astype(np.float32)
    assert percent_error(activity, phantom) < 8


def test_a_long_scans_density_has_no_seam(fdg, monkeypatch):
    network, image = load_model().network, np.concatenate([fdg[0].values[16:], fdg[0].values[:15:-1]])
    first = estimation.first_look(network, image)
    whole = estimation.final_look(network, image, first, 600, estimation.Estimate.scatter).density
    monkeypatch.setattr(estimation, "_LONGEST_SLAB", 32)
    in_slabs = estimation.final_look(network, image, first, 600, estimation.Estimate.scatter).density
    assert 0 < (np.abs(in_slabs - whole).sum(axis=(1, 2)) / whole.sum(axis=(1, 2))).max() < 0.02


def test_only_lungs_are_thinned_and_only_without_time_of_flight(fdg):
    density = fdg[1].density
    found = estimation.Estimate(density, 0, 0.3, None, 32)
    thinned = estimation.with_thinner_lungs(found).density
    lung = np.isclose(density, 0.26) & (fdg[1].activity > 0.4)
    assert thinned[lung].mean() == pytest.approx(0.26 * 0.91, rel=0.01)
    others = (density >= 0.9) | (fdg[1].activity == 0)
    np.testing.assert_array_equal(thinned[others], density[others])
    assert estimation.with_thinner_lungs(replace(found, tof_ps=400)).density is density


def test_site_weights_of_earlier_releases_give_what_they_gave(fdg, tmp_path):
    """Their second network made each slice alone, once, as the mean of the image's and its mirror image's."""
    torch.manual_seed(0)
    draft, second = load_model().network.draft, UNet(FINAL_CHANNELS, 1, (32, 64, 112, 160), scalars=4).eval()
    nn.init.normal_(second.head.weight, std=0.3)
    stored = nn.ModuleDict({"draft": draft, "unet": second}).state_dict()
    weights.write(tmp_path / "site", stored, {"model": "density"})

    network, image = load_model(tmp_path / "site").network, fdg[0].values[10:26]
    first = estimation.first_look(network, image, framed=False)
    log_field = estimation.draft_log_field(image, first, 600, first.scatter())
    features = of_draft(*(torch.from_numpy(one[None]) for one in (image, first.density, log_field)))(WHOLE)[0]
    with torch.no_grad():
        plain, mirrored = (
            DENSEST * torch.sigmoid(second(one)[0][:, 0] + 0.7 * torch.logit(one[:, 0] / DENSEST, eps=2e-3))
            for one in (features, features.flip(-1))
        )
    found = estimation.final_look(network, image, first, 600, estimation.Estimate.scatter).density
    np.testing.assert_allclose(found, (plain + mirrored.flip(-1)) / 2, atol=1e-4)

    weights.restore(wide := DensityNet().eval(), "density", tmp_path / "site")
    assert sum(map(torch.numel, network.parameters())) < 0.6 * sum(map(torch.numel, wide.parameters()))
    to_train = estimation.final_look(wide, image, first, 600, estimation.Estimate.scatter).density
    np.testing.assert_allclose(to_train, found, atol=1e-4)

    del stored["unet.head.bias"]
    weights.write(tmp_path / "damaged", stored, {"model": "density"})
    with pytest.raises(InputError, match="does not hold weights"):
        weights.restore(DensityNet(), "density", tmp_path / "damaged")
