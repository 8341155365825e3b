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
    """With a `reach`, each image also takes in those that lie so far before and after it in its stack."""

    def __init__(self, width: int, depth: int, reach: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(_layer(width, width) for _ in range(depth)))
        self.across = nn.Conv2d(width, width, (3, 1), 1, (reach, 0), (reach, 1), bias=False) if reach else None
        if self.across is not None:
            nn.init.zeros_(self.across.weight)

    def forward(self, features: Tensor, stacks: int) -> Tensor:
        if self.across is not None:  # With the channels last in memory, none of this copies.
            pixels = features.permute(0, 2, 3, 1)
            stacked = pixels.flatten(1, 2).unflatten(0, (stacks, -1)).permute(0, 3, 1, 2)
            features = features + self.across(stacked).permute(0, 2, 3, 1).reshape(pixels.shape).permute(0, 3, 1, 2)
        return features + self.layers(features)


class UNet(nn.Module):
    """A 2D U-Net whose finest level has half the input's resolution, which makes it four times cheaper.

    Any image size will do. With `scalars` it also takes in the image as a whole, and gives that many figures about
    it; without, every output pixel depends on its neighbourhood alone. If it is `solid`, its batch is of whole stacks
    of slices, which every level joins.
    """

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], scalars: int = 0, solid: bool = False) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(_layer(finer, width, kernel=2, stride=2), _Block(width, 2, solid * level))
            for level, (finer, width) in enumerate(pairwise([inputs, *widths]), start=1)
        )
        self.context = nn.Linear(widths[-1], widths[-1] + scalars) if scalars else None
        self.bottom = _Block(widths[-1], 1, solid * 2)
        self.narrow = nn.ModuleList(nn.Conv2d(width, finer, 1) for finer, width in pairwise(widths))
        self.up = nn.ModuleList(_Block(width, 2, solid * 1) for width in widths[:-1])
        self.head = nn.Conv2d(widths[0], 4 * outputs, 3, padding=1)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)
        self.scalars = scalars

    def forward(self, image: Tensor, stacks: int = 1) -> tuple[Tensor, Tensor]:
        height, width = image.shape[-2:]
        multiple = 2 ** len(self.down)
        if height % multiple or width % multiple:
            image = functional.pad(image, (0, -width % multiple, 0, -height % multiple), mode="replicate")
        features, skips = image.contiguous(memory_format=torch.channels_last), []
        for shrink, block in map(nn.Module.children, self.down):
            skips.append(features := block(shrink(features), stacks))
        summary = skips.pop().amax(dim=(2, 3)) / 4  # Unlike a mean, it ignores how much air the frame holds.
        if self.context is not None:
            summary = self.context(summary)
            features = features + summary[:, self.scalars :, None, None]
        features = self.bottom(features, stacks)
        for narrow, level in zip(self.narrow[::-1], self.up[::-1], strict=True):
            features = level(functional.interpolate(narrow(features), scale_factor=2) + skips.pop(), stacks)
        output = functional.pixel_shuffle(self.head(features), 2)
        return output[..., :height, :width].float(), summary[:, : self.scalars].float()
