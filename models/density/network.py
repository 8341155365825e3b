"""The density network."""

from torch import Tensor, nn

from photopeak.models.density.features import CHANNELS
from photopeak.models.unet import UNet

DENSEST = 1.5
SCALARS = ("corrected_logit", "scatter_fraction", "tof_sharpness", "log_updates")
"""What it says of the scan itself. See `task` for their scales."""


class DensityNet(nn.Module):
    """Gives the logit of each voxel's density over DENSEST, couch included, and SCALARS."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(CHANNELS, 1, (24, 48, 72, 96), scalars=len(SCALARS))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits, scalars = self.unet(features)
        return logits[:, 0] - 2, scalars
