"""How the density networks learn: from a simulated uncorrected image, predict what attenuated it."""

from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy import fft
from torch import Tensor, nn
from torch.nn import functional

from photopeak.core.arrays import Floats, blur, centred, gaussian_matrix
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.pet.couch import body_of, with_skin
from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.core.simulation.sets import Case
from photopeak.models.density import estimation
from photopeak.models.density.features import Draft, of_draft, of_uncorrected
from photopeak.models.density.network import DENSEST, DensityNet, DraftNet
from photopeak.models.task import Batch, FirstStage, Samples, Task

_SLICES, _ROWS, _COLUMNS = 24, 80, 96


def _frame(rng: Generator, size: int) -> tuple[slice, slice]:
    """Rows and columns near the middle of a slice."""
    top, left = np.clip((size - _ROWS) // 2 + rng.integers(-8, 9), 0, size - _ROWS), rng.integers(size - _COLUMNS + 1)
    return slice(top, top + _ROWS), slice(left, left + _COLUMNS)


def _leverage(activity: Floats, level: float) -> Floats:
    """How much an error in each voxel's density [slice, y, x] spoils the corrected image, whose usual value is `level`.

    It shifts the activity there by about the error in attenuation times the mean of the line integrals through the
    voxel. That matters most where the voxel's own activity is low.
    """
    padded = (2 * _ROWS, 2 * _COLUMNS)
    y, x = (centred(size + 1)[:-1] for size in padded)
    kernel = fft.rfft2(fft.ifftshift(1 / (np.pi * np.hypot(np.hypot(y[:, None], x), np.float32(0.5)))))
    lines = fft.irfft2(fft.rfft2(activity, padded) * kernel)[:, :_ROWS, :_COLUMNS]
    shift = lines * np.float32(water_mu_per_cm(511) * VOXEL_MM / 10)
    return shift * (1 / (blur(activity, 0.7, 0.7) + 0.4 * level) + 0.1 / level)


def _sample(rng: Generator, case: Case) -> Samples:
    if "draft_density" in case and case.get("corrected"):  # Telling these apart is the draft's job.
        return {}
    (rows, columns), mirror = _frame(rng, case["density"].shape[2]), rng.choice([1, -1], p=[0.6, 0.4])

    def cropped(name: str) -> Floats:
        return np.ascontiguousarray(case[name][:, rows, columns][..., ::mirror])

    # Slices differ in sensitivity, and resampling from a scanner's own grid softens them.
    image = blur(cropped("image"), *rng.uniform(0, 0.5, 3)[[0, 1, 1]])
    image *= np.exp(rng.normal(0, rng.uniform(0, 0.04), (len(image), 1, 1)))
    density = np.minimum(cropped("density"), DENSEST)
    body = body_of(density)
    lung = (body & (density < 0.5)).sum(axis=(1, 2))
    odds = 1 + 3 * np.minimum(blur(lung.astype(np.float32), 1.5) / 100, 1).astype(float)  # Lungs are the hard part.
    slices = rng.choice(len(image), min(_SLICES, len(image)), replace=False, p=odds / odds.sum())
    # No image shows just where the couch's thin shells lie, so they are asked for blurred, and count for little.
    near = with_skin(body[slices])
    target = density[slices] * near + blur(density[slices] * ~near, 1.5, 1.5)
    draft = Draft(cropped("draft_density"), cropped("draft_log_field")) if "draft_density" in case else None
    scalars: list[Any] = [0, np.nan, np.nan, np.nan]  # Of a real scan it is known only that it is uncorrected.
    if "corrected" in case:
        scalars = [case["corrected"], case["scatter_fraction"] * 5, 500 / case["tof_ps"], np.log(case["updates"] / 40)]
    weight = np.where(near, np.float32(3), np.float32(1))
    if draft and near.any():
        activity = (cropped("activity") if "activity" in case else image * np.exp(draft.log_field))[slices]
        level = np.median(activity[near & body[slices]][::7]) + 0.1 * activity.mean() + 1e-9
        weight = np.where(near, np.clip(1.7 * _leverage(activity, level), 1, 7), weight)
    return {
        "features": (of_draft(image, draft) if draft else of_uncorrected(image))(slices),
        "density": np.minimum(target, DENSEST),
        "weight": weight,
        "scalars": np.tile(np.array(scalars, np.float32), (len(slices), 1)),
    }


def _blurred(images: Tensor, sigma: float) -> Tensor:
    rows, columns = (torch.from_numpy(gaussian_matrix(size, sigma)).to(images) for size in images.shape[1:])
    return rows @ images @ columns.T


def _loss(network: nn.Module, batch: Batch, hedging: float) -> Tensor:
    """More `hedging` makes a doubtful voxel the mean of what it may be, and less the likeliest."""
    (logits, scalars), truth = network(batch["features"]), batch["density"]
    error = DENSEST * torch.sigmoid(logits) - truth
    surprise = functional.binary_cross_entropy_with_logits(logits, truth / DENSEST, reduction="none")
    with torch.autocast(error.device.type, enabled=False):  # Detail finer than the scan's does no harm.
        sizes = (_blurred(error, 0.7).square() + 0.02**2).sqrt() + 0.5 * _blurred(error, 2.5).abs()
    voxels = (batch["weight"] * (hedging * surprise + sizes)).mean()
    # Attenuation depends on sums along lines, to which a thin couch in the wrong place still adds rightly.
    lines = sum(error.sum(dim=axis).abs().mean() for axis in (1, 2))
    corrected = functional.binary_cross_entropy_with_logits(scalars[:, 0], batch["scalars"][:, 0])
    known = torch.where(batch["scalars"].isnan(), scalars.detach(), batch["scalars"])
    protocol = functional.smooth_l1_loss(scalars[:, 1:], known[:, 1:], beta=0.2)
    return voxels + 0.006 * lines + 0.03 * corrected + 0.02 * protocol


def _drafted(network: nn.Module, case: Case) -> Case:
    draft = estimation.draft(case["image"], estimation.first_look(network, case["image"]), float(case["field_mm"]))
    return {"draft_density": draft.density.astype(np.float16), "draft_log_field": draft.log_field.astype(np.float16)}


_DRAFT = Task("draft", "pet", DraftNet, _sample, partial(_loss, hedging=1.5), cases_per_round=16, batch_size=16)
DENSITY = Task(
    "density",
    "pet",
    DensityNet,
    _sample,
    partial(_loss, hedging=0.2),
    cases_per_round=16,
    batch_size=32,
    first_stage=FirstStage(_DRAFT, _drafted, 0.15),
)
