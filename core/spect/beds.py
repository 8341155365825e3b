"""Joining the beds of a long scan."""

from collections.abc import Sequence

import numpy as np

from photopeak.core.volume import Volume


def join(beds: Sequence[Volume]) -> Volume:
    """One volume on the first bed's grid. Where beds overlap, each fades out towards its own end."""
    if len(beds) == 1:
        return beds[0]
    first = beds[0].grid
    spans = [np.linalg.solve(first.affine, bed.affine)[0, 3] + np.array([0, len(bed.values) - 1]) for bed in beds]
    start, stop = round(np.min(spans)), round(np.max(spans)) + 1
    grid, slices = first.slab(start, stop), np.arange(start, stop)
    total, weight = np.zeros(grid.shape, np.float32), np.zeros((len(slices), 1, 1), np.float32)
    for bed, (top, bottom) in zip(beds, spans, strict=True):
        inside = np.minimum(slices - top, bottom - slices)
        # The faint tail bridges a gap of a row or two between beds that only just meet.
        share = np.where(inside > -0.5, (inside + 1) ** 2, 1e-3 * (inside > -3)).astype(np.float32)[:, None, None]
        total += share * bed.resampled(grid, extend=True).values
        weight += share
    return Volume(total / np.maximum(weight, 1e-9), grid.affine)
