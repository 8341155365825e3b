"""The screen's network, which judges each slice."""

import torch
from torch import Tensor, nn

from photopeak.models.density.features import Features, of_uncorrected
from photopeak.models.unet import Layer

_NEIGHBOURS = (-4, -1, 0, 1, 4)
USUAL_COUNTS = 1e5


def features(image: Tensor) -> Features:
    """Of one image [z, y, x] on the scanner model's grid."""
    return of_uncorrected(image[None], _NEIGHBOURS)


class Screen(nn.Module):
    """From features [slice, channel, y, x] to four figures for each slice.

    Three are log odds: that it is attenuation-corrected, that its scatter was subtracted, and that it has time of
    flight. The last is the log of its `outline_counts` over USUAL_COUNTS.
    """

    def __init__(self) -> None:
        super().__init__()
        layers = [Layer(len(_NEIGHBOURS) + 3, 16, kernel=2, stride=2)]
        for finer, width in ((16, 24), (24, 40), (40, 56), (56, 80)):
            layers += [Layer(finer, width, stride=2), Layer(width, width)]
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(80, 4)

    def forward(self, features: Tensor) -> Tensor:
        found = self.layers(features.contiguous(memory_format=torch.channels_last))
        return self.head(found.amax(dim=(2, 3))).float()
