"""The density networks."""

import torch
from torch import Tensor, nn

from photopeak.models.density.features import DRAFT_CHANNELS, FINAL_CHANNELS
from photopeak.models.unet import UNet

DENSEST = 1.5
SCALARS = ("corrected_logit", "scatter_fraction", "tof_sharpness", "log_updates")
"""What they say of the scan itself. See `task` for their scales."""


class DraftNet(nn.Module):
    """Gives the logit of each voxel's density over DENSEST, couch included, and SCALARS."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(DRAFT_CHANNELS, 1, (24, 48, 72, 96), scalars=len(SCALARS))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scalars = self.unet(features)
        return logits[:, 0] - 2, scalars


class DensityNet(nn.Module):
    """Gives the same, having seen what came of the draft. It holds the draft's network, so that one file holds both."""

    def __init__(self) -> None:
        super().__init__()
        self.draft = DraftNet().requires_grad_(False)
        self.unet = UNet(FINAL_CHANNELS, 1, (32, 64, 112, 160), scalars=len(SCALARS))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scalars = self.unet(features)
        return logits[:, 0] + 0.7 * torch.logit(features[:, 0] / DENSEST, eps=2e-3), scalars
