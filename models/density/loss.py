"""What the density networks are asked for. Volumes are [scan, z, y, x]."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from photopeak.models.density import effect
from photopeak.models.density.features import WHOLE, of_draft
from photopeak.models.density.network import DENSEST, SCALARS
from photopeak.models.task import Batch
from photopeak.models.tensors import blur

AIR, SKIN, BODY = 0, 1, 2
"""The values of a batch's `region`."""


def _total(volume: Tensor) -> Tensor:
    return volume.sum(dim=(1, 2, 3), keepdim=True)


def _density_loss(logits: Tensor, batch: Batch, hedging: float) -> Tensor:
    """More `hedging` makes a doubtful voxel the mean of what it may be, and less the likeliest."""
    # No image shows just where the couch's thin shells lie, so they are asked for blurred, and count for little.
    near, density = batch["region"] != AIR, batch["density"]
    truth = (density * near + blur(density * ~near, 1.5, 1.5)).clamp(max=DENSEST)
    error = DENSEST * torch.sigmoid(logits) - truth
    surprise = functional.binary_cross_entropy_with_logits(logits, truth / DENSEST, reduction="none")
    # Detail finer than the scan's does no harm.
    sizes = (blur(error, 0.7, 0.7).square() + 0.02**2).sqrt() + 0.5 * blur(error, 2.5, 2.5).abs()
    # Attenuation depends on sums along lines, to which a thin couch in the wrong place still adds rightly.
    lines = sum(error.sum(dim=axis).abs().mean() for axis in (2, 3))
    return ((1 + 2 * near) * (hedging * surprise + sizes)).mean() + 0.006 * lines


def _scanner_loss(scalars: Tensor, batch: Batch) -> Tensor:
    truth = batch["scalars"][:, None].expand_as(scalars)
    corrected = functional.binary_cross_entropy_with_logits(scalars[..., 0], truth[..., 0])
    return 0.03 * corrected + 0.05 * functional.smooth_l1_loss(scalars[..., 1:], truth[..., 1:], beta=0.2)


def image_loss(density: Tensor, batch: Batch) -> Tensor:
    """How wrong the image is that this density corrects, after one overall factor for each scan."""
    activity, body = batch["activity"], (batch["region"] == BODY).float()
    truth, error = blur(activity, 0.7, 0.7, 0.7), effect.change(activity, density - batch["density"])

    def mean(values: Tensor, weights: Tensor, spare_voxels: float = 100) -> Tensor:
        return _total(values * weights) / (_total(weights) + spare_voxels)

    bias = (mean(error, body) / (mean(truth, body) + 1e-6)).clamp(min=-0.5)
    error = (error - bias * truth) / (1 + bias)
    floor = 0.15 * mean(torch.log(truth + 1e-3), body).exp()
    relative = 2 * torch.log1p(error.abs() / (truth + floor) / 2)
    lung = body * (batch["density"] < 0.4)
    lesions = body * (truth / (blur(truth, 2.5, 2.5, 2.5) + floor) - 1.3).clamp(0, 1)
    terms = (
        mean(relative, body)
        + 0.15 * mean(relative, lesions, 10)
        + 0.6 * ((mean(error.square(), body) + 1e-6) / (mean(truth.square(), body) + 1e-4)).sqrt()
        + 0.35 * torch.log1p(mean(error, lung, 500).abs() / (mean(truth, lung, 500) + floor))
    )
    return terms.mean()


def of_first_look(network: nn.Module, batch: Batch) -> Tensor:
    logits, scalars = network(batch["features"])
    return _density_loss(logits, batch, hedging=1.5) + _scanner_loss(scalars, batch)


def _revise(network: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    logits, scalars = network(of_draft(batch["image"], batch["draft_density"], batch["draft_log_field"])(WHOLE))
    density = DENSEST * torch.sigmoid(logits)
    return density, _density_loss(logits, batch, 0.2) + _scanner_loss(scalars, batch) + image_loss(density, batch)


def of_revisions(network: nn.Module, batch: Batch) -> Tensor:
    """The network revises the draft and then, unless the scan has time of flight, its own result."""
    if network.training:
        network.get_buffer("revises_itself").fill_(True)
    chosen = torch.nonzero(batch["scalars"][:, SCALARS.index("tof_sharpness")] == 0)[:, 0]
    density, first = _revise(network, batch)
    if not len(chosen):
        return first
    again, density = {name: one[chosen] for name, one in batch.items()}, density.detach()[chosen]
    field = effect.revised_field(again["image"], again["draft_log_field"], density - again["draft_density"])
    return (first + _revise(network, again | {"draft_density": density, "draft_log_field": field})[1]) / 2
