"""The view network."""

import torch
from torch import Tensor, nn

from photopeak.models.unet import UNet
from photopeak.models.views.features import CHANNELS


class ViewNet(nn.Module):
    """Makes one noise-free view at a time, as a factor on a first guess."""

    def __init__(self) -> None:
        super().__init__()
        self.unet = UNet(CHANNELS, 1, (32, 64, 96))

    def forward(self, features: Tensor, guess: Tensor) -> Tensor:
        return guess * torch.exp(0.5 * self.unet(features)[0][:, 0].clamp(-12, 6))
