"""Ordered-subsets expectation maximisation."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np

from photopeak.core.arrays import Floats, Indices, Progress, in_blocks, no_progress

Background = Floats | Callable[[Floats], Floats] | None
"""Counts that the projector does not explain. If they depend on the image, they are asked for before each pass."""


class Projector(Protocol):
    """A linear map from an image to views, whose first axis is the view."""

    def forward(self, image: Floats, views: Indices) -> Floats: ...

    def adjoint(self, data: Floats, views: Indices) -> Floats: ...


def interleave(views: Indices, subsets: int) -> list[Indices]:
    """Deal `views` into subsets, ordered so that each is far from the one before."""
    count = min(subsets, len(views))
    order = np.argsort([int(f"{i:016b}"[::-1], 2) for i in range(count)])
    return [views[first::count] for first in order]


def _per_view(values: Floats | np.float32, counts: Floats) -> Floats:
    """`values` with an entry for each view. Its other axes are not spread, so that picking views copies little."""
    return np.broadcast_to(values, np.broadcast_shapes(values.shape, (len(counts),) + (1,) * (counts.ndim - 1)))


def _add_up(total: Floats, *sensitivities: Floats) -> None:
    """It also keeps each of them from zero."""
    for one in sensitivities:
        total += one
    least = total * np.float32(1e-6) + np.float32(1e-20)
    for one in sensitivities:
        np.maximum(one, least, out=one)


def _rescale(image: Floats, factors: Floats, sensitivity: Floats, faint: Floats) -> None:
    image *= factors
    image /= sensitivity
    np.maximum(image, faint, out=image)


def updates(
    projector: Projector,
    counts: Floats,
    subsets: Sequence[Indices],
    *,
    efficiency: Floats | None = None,
    background: Background = None,
    start: Floats | None = None,
) -> Iterator[Floats]:
    """The image after each subset, without end. One array, `start` if it is given, is updated in place.

    `counts` are taken to be Poisson(efficiency * projection + background), and the other two broadcast against
    them. Where the efficiency is 0, nothing was measured.
    """
    efficiency = _per_view(np.float32(1) if efficiency is None else efficiency, counts)
    # A floor far below one count keeps the ratio finite, and the image clear of subnormal floats.
    floor = np.float32(max(float(counts.mean()), 1e-12) * 1e-6)
    sensitivities = [
        projector.adjoint(np.broadcast_to(efficiency[views], (len(views), *counts.shape[1:])), views)
        for views in subsets
    ]
    in_blocks(_add_up, total := np.zeros_like(sensitivities[0]), *sensitivities)
    seen = total > total.max() * 1e-6
    image = seen * np.float32(counts.sum(dtype=np.float64) / total.sum(dtype=np.float64))
    faint = image * np.float32(1e-9)
    image = image if start is None else start

    def compare(projected: Floats, ratio: Floats, weights: Floats, added: Floats) -> None:
        expected = projected * weights
        expected += added + floor
        ratio += floor
        ratio *= weights
        ratio /= expected

    while True:
        given = background(image) if callable(background) else background
        added = _per_view(np.float32(0) if given is None else given, counts)
        for views, sensitivity in zip(subsets, sensitivities, strict=True):
            ratio = counts[views]
            in_blocks(compare, projector.forward(image, views), ratio, efficiency[views], added[views])
            in_blocks(_rescale, image, projector.adjoint(ratio, views), sensitivity, faint)
            yield image


def advance(images: Iterator[Floats], steps: int, progress: Progress = no_progress) -> Floats:
    for step in range(1, steps + 1):
        image = next(images)
        progress(step / steps)
    return image


def osem(
    projector: Projector,
    counts: Floats,
    subsets: Sequence[Indices],
    iterations: int,
    *,
    efficiency: Floats | None = None,
    background: Background = None,
) -> Floats:
    """The image after `iterations` passes over all subsets. See `updates`."""
    images = updates(projector, counts, subsets, efficiency=efficiency, background=background)
    return advance(images, iterations * len(subsets))
