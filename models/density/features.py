"""What the density networks see: a slice and its neighbours, on a scale of the image's own.

Volumes are [scan, z, y, x] on the scanner model's grid, and features are [scan, z, channel, y, x].
"""

from collections.abc import Callable
from functools import lru_cache

import torch
from torch import Tensor

from photopeak.models.tensors import blur

_NEIGHBOURS = (-13, -9, -6, -4, -2, -1, 0, 1, 2, 4, 6, 9, 13)
_NEAR = (-2, -1, 0, 1, 2)
_CORRECTED_NEIGHBOURS = (-10, -6, -4, -2, -1, 0, 1, 2, 4, 6, 10)
_DENSITY_NEIGHBOURS = (0, -8, -4, -2, -1, 1, 2, 4, 8)
DRAFT_CHANNELS = len(_NEIGHBOURS) + 3
FINAL_CHANNELS = len(_DENSITY_NEIGHBOURS) + len(_CORRECTED_NEIGHBOURS) + len(_NEAR) + 7
_BRIGHT_VOXELS = 300
"""A slice's bright level is exceeded over this area, about a neck's, so no hot organ can set it alone."""


Features = Callable[[slice], Tensor]
"""Makes those of a run of slices."""
WHOLE = slice(None)


@lru_cache(maxsize=16)
def _places(length: int, offsets: tuple[int, ...], device: torch.device) -> Tensor:
    return (torch.arange(length)[:, None] + torch.tensor(offsets)).clamp(0, length - 1).to(device)


def _around(volume: Tensor, run: slice, offsets: tuple[int, ...]) -> Tensor:
    return volume[:, _places(volume.shape[1], offsets, volume.device)[run]]


def _mean(volume: Tensor) -> Tensor:
    return volume.mean(dim=(1, 2, 3), keepdim=True)


def of_uncorrected(image: Tensor, offsets: tuple[int, ...] = _NEIGHBOURS) -> Features:
    smooth = blur(image, 1.2, 0.9, 0.9)
    bright = smooth.flatten(2).topk(_BRIGHT_VOXELS, sorted=False).values.amin(dim=2)
    levels = blur(torch.log(bright + 1e-4 * _mean(smooth)[..., 0, 0] + 1e-30), 4.0).exp()[..., None, None, None]

    def features(run: slice) -> Tensor:
        centre, own = (one[:, run, None] / levels[:, run] for one in (smooth, image))
        sharp = _around(image, run, offsets).div_(levels[:, run]).add_(0.06).log_().add_(1)
        # The faint signal in the air tells of scatter and of the couch, so it gets a channel of its own.
        return torch.cat([sharp, torch.log(centre + 0.004) / 2 + 1, centre.clamp(max=2), own.clamp(max=2)], dim=2)

    return features


def of_draft(image: Tensor, density: Tensor, log_field: Tensor) -> Features:
    """Adds the image as a draft density corrects it. There organs look as they should, and the draft's mistakes do not.

    Channel 0 is the draft's density.
    """
    corrected, uncorrected = image * log_field.exp(), of_uncorrected(image, _NEAR)
    smooth, tissue = blur(corrected, 1, 0.8, 0.8), (2 * density - 1).clamp(1e-4, 1)
    logs = torch.log(smooth + 0.1 * _mean(smooth) + 1e-30)
    weighted, weights = (blur(one.sum(dim=(2, 3)), 8.0) for one in (logs * tissue, tissue))
    levels = (weighted / weights).exp()[..., None, None, None]

    def features(run: slice) -> Tensor:
        centre = smooth[:, run, None] / levels[:, run]
        channels = [
            _around(density, run, _DENSITY_NEIGHBOURS),
            _around(corrected, run, _CORRECTED_NEIGHBOURS).div_(levels[:, run]).add_(0.15).log_().add_(0.5),
            torch.log(centre + 0.15) + 0.5,
            torch.log(centre.clamp(max=1) + 0.005) / 2 + 1,
            centre.clamp(max=2),
            log_field[:, run, None].clamp(min=-2) / 2,
            uncorrected(run),
        ]
        return torch.cat(channels, dim=2)

    return features
