"""The small U-Net that both models are built on."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional


def _layer(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class _Block(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_layer(width, width) for _ in range(depth)))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layers(features)


class UNet(nn.Module):
    """A 2D U-Net whose finest level has half the input's resolution, which makes it four times cheaper.

    Any image size will do. With `scalars` it also takes in the image as a whole, and gives that many figures about
    it; without, every output pixel depends on its neighbourhood alone.
    """

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], scalars: int = 0) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_layer(finer, width, kernel=2, stride=2), _Block(width, 2))
            for finer, width in pairwise([inputs, *widths])
        )
        self.context = nn.Linear(widths[-1], widths[-1] + scalars) if scalars else None
        self.bottom = _Block(widths[-1], 1)
        self.narrow = nn.ModuleList(nn.Conv2d(width, finer, 1) for finer, width in pairwise(widths))
        self.up = nn.ModuleList(_Block(width, 2) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.scalars = scalars

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        height, width = image.shape[-2:]
        multiple = 2 ** len(self.down)
        if height % multiple or width % multiple:
            image = functional.pad(image, (0, -width % multiple, 0, -height % multiple), mode="replicate")
        features, skips = image.contiguous(memory_format=torch.channels_last), []
        for level in self.down:
            skips.append(features := level(features))
        summary = skips.pop().amax(dim=(2, 3)) / 4  # Unlike a mean, it ignores how much air the frame holds.
        if self.context is not None:
            summary = self.context(summary)
            features = features + summary[:, self.scalars :, None, None]
        features = self.bottom(features)
        for narrow, level in zip(self.narrow[::-1], self.up[::-1], strict=True):
            features = level(functional.interpolate(narrow(features), scale_factor=2) + skips.pop())
        output = functional.pixel_shuffle(self.head(features), 2)
        return output[..., :height, :width].float(), summary[:, : self.scalars].float()
