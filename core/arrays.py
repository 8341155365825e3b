"""Array types and small array tools."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from photopeak.core.threads import map_each

Floats = NDArray[np.floating[Any]]
Indices = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]

Progress = Callable[[float], None]
"""Told the fraction of a long piece of work that is done."""

FWHM_PER_SIGMA = 2.354820045
_BAND_ROWS, _DENSE_SIZE = 32, 128
_CACHED_VALUES = 2**17


def no_progress(fraction: float) -> None:
    """The `Progress` of work that nobody watches."""


def part(progress: Progress, start: float, stop: float) -> Progress:
    """The `Progress` of one stage, which runs from `start` to `stop` of the whole."""
    return lambda fraction: progress(start + fraction * (stop - start))


def centred(size: int, step: float = 1.0) -> Floats:
    """The positions of `size` samples about their middle."""
    return ((np.arange(size) - (size - 1) / 2) * step).astype(np.float32)


def radii(size: int) -> Floats:
    """[y, x]: how many voxels each lies from the middle of a square slice."""
    return np.hypot(*np.ix_(centred(size), centred(size)))


def between(mask: Mask, axis: int) -> Mask:
    """A volume's `mask`, with its gaps along one axis filled."""
    forwards, backwards = (np.moveaxis(one, axis, 0).copy() for one in (mask, np.flip(mask, axis)))
    for filled in (forwards, backwards):
        for before, layer in pairwise(filled):  # `accumulate` is slower, as it goes voxel by voxel.
            layer |= before
    return np.moveaxis(forwards & backwards[::-1], 0, axis)


def slabs(length: int, longest: int, margin: int) -> list[tuple[slice, slice]]:
    """Runs of slices that overlap by two margins, each with the part of it to keep."""
    count = max(1, -(-(length - 2 * margin) // (longest - 2 * margin)))
    cuts = np.linspace(margin, length - margin, count + 1).round().astype(int).tolist()
    return [
        (slice(start - margin, stop + margin), slice(margin if i else 0, -margin if i < count - 1 else None))
        for i, (start, stop) in enumerate(pairwise(cuts))
    ]


def in_blocks(work: Callable[..., object], *arrays: Floats) -> None:
    """Call `work` on the same few rows of each array, on every core. They stay in the cache between its steps."""
    largest = max(one.size for one in arrays)
    step = max(1, _CACHED_VALUES * len(arrays[0]) // max(1, largest))
    blocks = ([one[first : first + step] for one in arrays] for first in range(0, len(arrays[0]), step))
    map_each(lambda block: work(*block), blocks, parallel=largest > 4 * _CACHED_VALUES)


def mix(values: Floats, matrix: Floats, axis: int) -> Floats:
    """Apply `matrix` [new, old] along one axis. Its zeros away from the diagonal cost nothing."""
    matrix = matrix.astype(np.float32, copy=False)
    axis %= values.ndim
    before, after = values.shape[:axis], values.shape[axis + 1 :]
    stacked = values.reshape(math.prod(before), values.shape[axis], math.prod(after))
    mixed = np.empty((len(stacked), len(matrix), stacked.shape[2]), np.result_type(values, matrix))

    def fill(job: tuple[slice, tuple[slice, slice]]) -> None:
        some, (rows, columns) = job
        if after:
            np.matmul(matrix[rows, columns], stacked[some, columns], out=mixed[some, rows])
        else:
            np.matmul(stacked[some, columns, 0], matrix[rows, columns].T, out=mixed[some, rows, 0])

    step = max(1, _CACHED_VALUES // max(1, math.prod(stacked.shape[1:])))
    jobs = product([slice(first, first + step) for first in range(0, len(stacked), step)], _bands(matrix))
    map_each(fill, jobs, parallel=values.size > 4 * _CACHED_VALUES)
    return mixed.reshape(*before, len(matrix), *after)


def _bands(matrix: Floats) -> Iterator[tuple[slice, slice]]:
    """Runs of rows, each with the columns in which it is not zero."""
    if max(matrix.shape) <= _DENSE_SIZE:
        yield np.s_[:, :]
        return
    for first in range(0, len(matrix), _BAND_ROWS):
        used = np.flatnonzero(matrix[rows := slice(first, first + _BAND_ROWS)].any(axis=0))
        yield rows, slice(used[0], used[-1] + 1) if len(used) else slice(1)


def gaussian_matrix(size: int, sigma: float) -> Floats:
    """A blur that keeps a constant constant."""
    weights = np.exp(-0.5 * (np.arange(1 - size, size) / max(sigma, 1e-3)) ** 2)
    weights[weights < 1e-7] = 0  # Subnormal floats would slow the product a hundredfold.
    rows = sliding_window_view(weights, size)[::-1]
    return np.divide(rows, rows.sum(axis=1, keepdims=True), out=np.empty((size, size), np.float32))


def blur(values: Floats, *sigmas: float) -> Floats:
    """Gaussian blur of the last `len(sigmas)` axes, in samples."""
    for axis, sigma in enumerate(sigmas, start=-len(sigmas)):
        if sigma > 0:
            values = mix(values, gaussian_matrix(values.shape[axis], sigma), axis)
    return values


def faint(volume: Floats, share: float) -> Floats:
    """A share of each slice's mean, to keep a divisor from zero."""
    return np.float32(share) * volume.mean(axis=(1, 2), keepdims=True) + np.float32(1e-20)


def resampling_matrix(old: Floats, new: Floats, *, extend: bool = False) -> Floats:
    """Interpolation between evenly spaced positions, which averages where the new samples are the coarser.

    Past the old samples' edge the result is zero, or with `extend` the edge's value.
    """
    old_step, new_step = (abs(float(p[1] - p[0])) if len(p) > 1 else 1.0 for p in (old, new))
    inside = np.clip(new, old.min(), old.max())
    overlap = (old_step + max(old_step, new_step)) / 2 - np.abs(inside[:, None] - old)
    weights = np.clip(overlap, 0, old_step)
    weights /= weights.sum(axis=1, keepdims=True)
    if not extend:
        weights[np.abs(new - inside) > old_step / 2 + 1e-3] = 0
    return weights.astype(np.float32)
