"""HighResNet, from uncorrected PET straight to corrected, on the scanner model's grid."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from photopeak.core.arrays import Floats
from photopeak.core.simulation.sets import Case
from photopeak.models.task import Batch, Samples, Task

TYPICAL_CORRECTION = 8.0
_PATCH = (12, 48, 64)
_SLAB, _OVERLAP = 64, 8
_BRIGHTEST = 100
"""Times an image's level. One patch with a leak or a urine bag would swamp the statistics that batch norm keeps."""


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for width in (inputs, outputs):
            convolution = nn.Conv3d(width, outputs, 3, padding=dilation, dilation=dilation, bias=False)
            self.layers.extend([nn.BatchNorm3d(width), nn.LeakyReLU(), convolution])

    def forward(self, features: Tensor) -> Tensor:
        added = self.layers(features)
        return added + functional.pad(features, (0, 0, 0, 0, 0, 0, 0, added.shape[1] - features.shape[1]))


class HighResNet(nn.Sequential):
    """Twenty layers at full resolution: one, then three residual pairs at each of three dilations, then the output."""

    def __init__(self) -> None:
        super().__init__(nn.Conv3d(1, 16, 3, padding=1, bias=False), nn.BatchNorm3d(16), nn.LeakyReLU())
        for before, width, dilation in ((16, 16, 1), (16, 32, 2), (32, 64, 4)):
            self.extend([_Residual(inputs, width, dilation) for inputs in (before, width, width)])
        self.append(nn.Conv3d(64, 1, 1))


def _level(image: Floats) -> np.float32:
    """The paper's images are in SUV. An uncorrected one has no scale, so its mean over a body's area stands in."""
    return np.float32(image.sum(dtype=np.float64) / len(image) / 3000 + 1e-30)


def _sample(rng: Generator, case: Case) -> Samples:
    if case.get("corrected"):
        return {}
    image, level = case["image"], _level(case["image"])
    room = np.subtract(image.shape, _PATCH)
    firsts = np.clip([rng.integers(room[0] + 1), *rng.normal(room[1:] / 2, 6).astype(int)], 0, room)
    patch = (None, None, *(slice(first, first + size) for first, size in zip(firsts, _PATCH, strict=True)))
    if image[patch].max() > _BRIGHTEST * level:
        return {}
    return {"image": image[patch] / level, "activity": case["activity"][patch] / (level * TYPICAL_CORRECTION)}


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    return functional.mse_loss(
        network(batch["image"].contiguous(memory_format=torch.channels_last_3d)).float(), batch["activity"]
    )


def predict(network: nn.Module, image: Floats) -> Floats:
    """The activity [z, y, x], on the image's scale."""
    level, slabs = _level(image), []
    for first in range(0, len(image), _SLAB):
        start = max(first - _OVERLAP, 0)
        slab = torch.from_numpy(image[start : first + _SLAB + _OVERLAP] / level)[None, None]
        slabs.append(
            network(slab.contiguous(memory_format=torch.channels_last_3d))[0, 0, first - start :][:_SLAB].numpy()
        )
    return np.maximum(np.concatenate(slabs), 0) * level * np.float32(TYPICAL_CORRECTION)


HIGHRESNET = Task("highresnet", "pet", HighResNet, _sample, _loss, cases_per_round=4, batch_size=2, adam_rate=1e-3)
