"""The part of each slice that the networks are shown. In more air than they learned from, they see tissue in it."""

import math

import numpy as np

from photopeak.core.arrays import Floats, Mask
from photopeak.core.pet.couch import body_of

ROWS, COLUMNS = 80, 96
"""What they learn from."""
_STEP = 16
"""The networks pad any other size to a multiple of this."""
_SKIN, _COUCH = 2, 16
"""The room that is left round the body, and behind it, in voxels."""

type Frame = tuple[slice, slice, slice]
"""Indexes a volume [z, y, x] on the scanner model's grid, with the couch towards +y."""
WHOLE_SLICES: Frame = np.s_[:, :, :]


def middle(size: int) -> Frame:
    return slice(None), _span(size, ROWS, size // 2, size // 2), _span(size, COLUMNS, size // 2, size // 2)


def around(density: Floats) -> Frame:
    """The middle, moved and grown until it holds the body and its couch. `density` is what was seen in the middle."""
    body, (every, rows, columns) = body_of(density).any(axis=0), middle(density.shape[1])
    return every, _holding(body.any(axis=1), rows, _COUCH), _holding(body.any(axis=0), columns, _SKIN)


def _holding(body: Mask, seen: slice, room_after: int) -> slice:
    """A body that comes to the edge of what was seen may go on to the edge of the slice."""
    if not body.any():
        return slice(0, len(body))
    first, last = np.flatnonzero(body)[[0, -1]].tolist()
    start = 0 if first - _SKIN < seen.start else first - _SKIN
    stop = len(body) if last + _SKIN >= seen.stop else min(last + 1 + room_after, len(body))
    return _span(len(body), seen.stop - seen.start, start, stop)


def _span(size: int, least: int, start: int, stop: int) -> slice:
    """The most central span that covers `start` to `stop`."""
    length = min(max(least, _STEP * math.ceil((stop - start) / _STEP)), size)
    first = min(max((size - length) // 2, stop - length), start)
    return slice(first, first + length)
