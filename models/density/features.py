"""What the density networks see: a slice and its neighbours, on a scale of the image's own.

Volumes are [scan, z, y, x] on the scanner model's grid, and features are [scan, z, channel, y, x].
"""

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


def _around(volume: Tensor, offsets: tuple[int, ...]) -> list[Tensor]:
    reach, length = max(offsets), volume.shape[1]
    first, last = (volume[:, end, None].expand(-1, reach, -1, -1) for end in (0, -1))
    longer = torch.cat([first, volume, last], dim=1)
    return [longer[:, reach + offset :][:, :length] for offset in offsets]


def _joined(*channels: Tensor) -> Tensor:
    """With the channels last in memory, as the networks want them. A few slices at a time stay in the cache."""
    joined = channels[0].new_empty((*channels[0].shape, len(channels))).movedim(-1, 2)
    for first in range(0, joined.shape[1], 4):
        joined[:, first : first + 4] = torch.stack([one[:, first : first + 4] for one in channels], dim=2)
    return joined


def _mean(volume: Tensor) -> Tensor:
    return volume.mean(dim=(1, 2, 3), keepdim=True)


def _uncorrected(image: Tensor, offsets: tuple[int, ...]) -> list[Tensor]:
    smooth = blur(image, 1.2, 0.9, 0.9)
    bright = smooth.flatten(2).topk(_BRIGHT_VOXELS, sorted=False).values.amin(dim=2)
    level = blur(torch.log(bright + 1e-4 * _mean(smooth)[..., 0, 0] + 1e-30), 4.0).exp()[..., None, None]
    sharp, centre = [torch.log(one / level + 0.06) + 1 for one in _around(image, offsets)], smooth / level
    # The faint signal in the air tells of scatter and of the couch, so it gets a channel of its own.
    return [*sharp, torch.log(centre + 0.004) / 2 + 1, centre.clamp(max=2), (image / level).clamp(max=2)]


def of_uncorrected(image: Tensor) -> Tensor:
    return _joined(*_uncorrected(image, _NEIGHBOURS))


def of_draft(image: Tensor, density: Tensor, log_field: Tensor) -> Tensor:
    """Adds the image as a draft density corrects it. There organs look as they should, and the draft's mistakes do not.

    Channel 0 is the draft's density.
    """
    corrected = image * log_field.exp()
    smooth, tissue = blur(corrected, 1, 0.8, 0.8), (2 * density - 1).clamp(1e-4, 1)
    logs = torch.log(smooth + 0.1 * _mean(smooth) + 1e-30)
    weighted, weights = (blur(one.sum(dim=(2, 3)), 8.0) for one in (logs * tissue, tissue))
    level = (weighted / weights).exp()[..., None, None]
    centre = smooth / level
    return _joined(
        *_around(density, _DENSITY_NEIGHBOURS),
        *(torch.log(one / level + 0.15) + 0.5 for one in _around(corrected, _CORRECTED_NEIGHBOURS)),
        torch.log(centre + 0.15) + 0.5,
        torch.log(centre.clamp(max=1) + 0.005) / 2 + 1,
        centre.clamp(max=2),
        log_field.clamp(min=-2) / 2,
        *_uncorrected(image, _NEAR),
    )
