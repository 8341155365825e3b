"""How the density network learns: from a simulated uncorrected image, predict what attenuated it."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from photopeak.core.arrays import blur
from photopeak.core.simulation.sets import Case
from photopeak.models.density.features import featurer
from photopeak.models.density.network import DENSEST, DensityNet
from photopeak.models.task import Batch, Samples, Task

_SLICES, _ROWS, _COLUMNS = 8, 80, 96


def _sample(rng: Generator, case: Case) -> Samples:
    mirror = rng.choice([1, -1], p=[0.7, 0.3])
    image, density = case["image"][..., ::mirror], case["density"][..., ::mirror]
    size = image.shape[2]
    top = np.clip((size - _ROWS) // 2 + rng.integers(-3, 9), 0, size - _ROWS)
    left = rng.integers(size - _COLUMNS + 1)
    crop = (..., slice(top, top + _ROWS), slice(left, left + _COLUMNS))
    # Slices differ in sensitivity, and resampling from a scanner's own grid softens them.
    image = blur(image[crop], *rng.uniform(0, 0.55, 3)[[0, 1, 1]])
    image *= np.exp(rng.normal(0, rng.uniform(0, 0.04), (len(image), 1, 1)))
    slices = rng.choice(len(image), _SLICES, replace=False)
    scalars: list[Any] = [0, np.nan, np.nan, np.nan]  # Of a real scan it is known only that it is uncorrected.
    if "corrected" in case:
        scalars = [case["corrected"], case["scatter_fraction"] * 5, 500 / case["tof_ps"], np.log(case["updates"] / 40)]
    return {
        "features": featurer(image)(slices),
        "density": np.minimum(density[crop][slices], DENSEST),
        "scalars": np.tile(np.array(scalars, np.float32), (_SLICES, 1)),
    }


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    (logits, scalars), truth = network(batch["features"]), batch["density"]
    error = DENSEST * torch.sigmoid(logits) - truth
    voxels = functional.binary_cross_entropy_with_logits(logits, truth / DENSEST) + error.square().mean()
    # Attenuation depends on sums along lines, to which a thin couch in the wrong place still adds rightly.
    lines = sum(error.sum(dim=axis).abs().mean() for axis in (1, 2))
    corrected = functional.binary_cross_entropy_with_logits(scalars[:, 0], batch["scalars"][:, 0])
    known = torch.where(batch["scalars"].isnan(), scalars.detach(), batch["scalars"])
    protocol = functional.smooth_l1_loss(scalars[:, 1:], known[:, 1:], beta=0.2)
    return voxels + 0.5 * error.abs().mean() + 0.01 * lines + 0.02 * (corrected + protocol)


DENSITY = Task("density", "pet", DensityNet, _sample, _loss, cases_per_round=24, batch_size=12)
