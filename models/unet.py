"""The small U-Net that the view and density models are built on."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Layer(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False), nn.BatchNorm2d(outputs)
        )

    def forward(self, features: Tensor) -> Tensor:
        convolution: Any = self[0]
        norm: Any = self[1]
        if norm.training:
            return norm(convolution(features)).relu_()
        # Fixed statistics fold into the convolution, which saves a pass over the features.
        gain = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
        weight, bias = convolution.weight * gain[:, None, None, None], norm.bias - gain * norm.running_mean
        return functional.conv2d(features, weight, bias, convolution.stride, convolution.padding).relu_()


class _Block(nn.Module):
    """With a `reach`, each image also takes in those that lie so far before and after it in its stack."""

    def __init__(self, width: int, depth: int, reach: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(Layer(width, width) for _ in range(depth)))
        self.across = nn.Conv2d(width, width, (3, 1), dilation=(reach, 1), bias=False) if reach else None
        if self.across is not None:
            nn.init.zeros_(self.across.weight)

    def forward(self, runs: list[Tensor], stacks: int) -> list[Tensor]:
        joined = runs if self.across is None else _joined(self.across, runs, stacks)
        return [one + self.layers(one) for one in joined]


def _joined(across: nn.Conv2d, runs: list[Tensor], stacks: int) -> Iterator[Tensor]:
    """With the channels last in memory, none of the reshaping copies."""
    stacked = [one.permute(0, 2, 3, 1).flatten(1, 2).unflatten(0, (stacks, -1)).permute(0, 3, 1, 2) for one in runs]
    reach = across.dilation[0]
    nothing = torch.zeros_like(stacked[0][:, :, :reach])
    for i, (run, own) in enumerate(zip(runs, stacked, strict=True)):
        before = stacked[i - 1][:, :, -reach:] if i else nothing
        after = stacked[i + 1][:, :, :reach] if i + 1 < len(runs) else nothing
        added = across(torch.cat([before, own, after], dim=2)).add_(own)
        yield added.permute(0, 2, 3, 1).reshape(run.permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)


class UNet(nn.Module):
    """A 2D U-Net whose finest level has half the input's resolution, which makes it four times cheaper.

    Any image size will do. With `scalars` it also takes in the image as a whole, and gives that many figures about
    it; without, every output pixel depends on its neighbourhood alone. If it is `solid`, its batch is of whole stacks
    of slices, which every level joins.
    """

    def __init__(self, inputs: int, outputs: int, widths: Sequence[int], scalars: int = 0, solid: bool = False) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(Layer(finer, width, kernel=2, stride=2), _Block(width, 2, solid * level))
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
        return self.in_runs([image], stacks)

    def in_runs(self, images: Iterable[Tensor], stacks: int = 1) -> tuple[Tensor, Tensor]:
        """The same, for one stack that comes in runs short enough to stay in the cache, and of four slices or more."""
        multiple, sizes = 2 ** len(self.down), []

        def padded(image: Tensor) -> Tensor:
            sizes.append(image.shape[-2:])
            if any(more := [-size % multiple for size in sizes[0]]):
                image = functional.pad(image, (0, more[1], 0, more[0]), mode="replicate")
            return image.contiguous(memory_format=torch.channels_last)

        runs: Iterable[Tensor] = map(padded, images)
        skips = []
        for shrink, block in map(nn.Module.children, self.down):
            skips.append(runs := block(list(map(shrink, runs)), stacks))
        # Unlike a mean, the maximum ignores how much air the frame holds.
        summaries = [one.amax(dim=(2, 3)) / 4 for one in skips.pop()]
        if self.context is not None:
            summaries = list(map(self.context, summaries))
            runs = [one + said[:, self.scalars :, None, None] for one, said in zip(runs, summaries, strict=True)]
        runs = self.bottom(runs, stacks)
        for narrow, level in zip(self.narrow[::-1], self.up[::-1], strict=True):
            finer = (functional.interpolate(narrow(one), scale_factor=2) for one in runs)
            runs = level([one + skip for one, skip in zip(finer, skips.pop(), strict=True)], stacks)
        output = torch.cat([functional.pixel_shuffle(self.head(one), 2) for one in runs])
        return output[..., : sizes[0][0], : sizes[0][1]].float(), torch.cat(summaries)[:, : self.scalars].float()
