"""How the density networks learn: from a simulated uncorrected image, predict what attenuated it."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from photopeak.core.arrays import Floats, blur
from photopeak.core.pet.couch import body_of, with_skin
from photopeak.core.simulation.sets import Case
from photopeak.models.density import estimation
from photopeak.models.density.features import Draft, of_draft, of_uncorrected
from photopeak.models.density.network import DENSEST, DensityNet, DraftNet
from photopeak.models.task import Batch, FirstStage, Samples, Task

_SLICES, _ROWS, _COLUMNS = 16, 80, 96


def _sample(rng: Generator, case: Case) -> Samples:
    if "draft_density" in case and case.get("corrected"):  # Telling these apart is the draft's job.
        return {}
    mirror = rng.choice([1, -1], p=[0.7, 0.3])
    size = case["image"].shape[2]
    top = np.clip((size - _ROWS) // 2 + rng.integers(-3, 9), 0, size - _ROWS)
    left = rng.integers(size - _COLUMNS + 1)

    def cropped(name: str) -> Floats:
        return case[name][:, top : top + _ROWS, left : left + _COLUMNS][..., ::mirror]

    # Slices differ in sensitivity, and resampling from a scanner's own grid softens them.
    image = blur(cropped("image"), *rng.uniform(0, 0.55, 3)[[0, 1, 1]])
    image *= np.exp(rng.normal(0, rng.uniform(0, 0.04), (len(image), 1, 1)))
    density = np.minimum(cropped("density"), DENSEST)
    body = body_of(density)
    lung = (body & (density < 0.5)).sum(axis=(1, 2))
    odds = 1 + 3 * np.minimum(blur(lung.astype(np.float32), 1.5) / 100, 1).astype(float)  # Lungs are the hard part.
    slices = rng.choice(len(image), _SLICES, replace=False, p=odds / odds.sum())
    # No image shows just where the couch's thin shells lie, so they are asked for blurred, and count for little.
    near = with_skin(body[slices])
    target = density[slices] * near + blur(density[slices] * ~near, 1.5, 1.5)
    scalars: list[Any] = [0, np.nan, np.nan, np.nan]  # Of a real scan it is known only that it is uncorrected.
    if "corrected" in case:
        scalars = [case["corrected"], case["scatter_fraction"] * 5, 500 / case["tof_ps"], np.log(case["updates"] / 40)]
    draft = Draft(cropped("draft_density"), cropped("draft_log_field")) if "draft_density" in case else None
    return {
        "features": (of_draft(image, draft) if draft else of_uncorrected(image))(slices),
        "density": np.minimum(target, DENSEST),
        "weight": np.where(near, 3, 1).astype(np.float32),
        "scalars": np.tile(np.array(scalars, np.float32), (_SLICES, 1)),
    }


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    (logits, scalars), truth = network(batch["features"]), batch["density"]
    error = DENSEST * torch.sigmoid(logits) - truth
    surprise = functional.binary_cross_entropy_with_logits(logits, truth / DENSEST, reduction="none")
    voxels = (batch["weight"] * (surprise + 0.5 * error.abs())).mean()
    # Attenuation depends on sums along lines, to which a thin couch in the wrong place still adds rightly.
    lines = sum(error.sum(dim=axis).abs().mean() for axis in (1, 2))
    corrected = functional.binary_cross_entropy_with_logits(scalars[:, 0], batch["scalars"][:, 0])
    known = torch.where(batch["scalars"].isnan(), scalars.detach(), batch["scalars"])
    protocol = functional.smooth_l1_loss(scalars[:, 1:], known[:, 1:], beta=0.2)
    return voxels + 0.004 * lines + 0.01 * corrected + 0.005 * protocol


def _drafted(network: nn.Module, case: Case) -> Case:
    draft = estimation.draft(case["image"], estimation.first_look(network, case["image"]), float(case["field_mm"]))
    return {"draft_density": draft.density.astype(np.float16), "draft_log_field": draft.log_field.astype(np.float16)}


_DRAFT = FirstStage(Task("draft", "pet", DraftNet, _sample, _loss, cases_per_round=16, batch_size=16), _drafted, 0.3)
DENSITY = Task("density", "pet", DensityNet, _sample, _loss, cases_per_round=16, batch_size=16, first_stage=_DRAFT)
