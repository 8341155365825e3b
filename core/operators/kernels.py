"""The compiled inner loops of every projector.

A volume is a list of pillars, each a contiguous run of voxels along the scanner's axis, so one geometric weight
serves a whole pillar and every inner loop is vectorised. A view spreads each pillar over two detector bins and two
planes. What a plane stands for is the caller's business: a blur width, a time of flight, or a depth.

Axes: `pillars` [pillar, z]; `positions` [pillar, (x, y)], in voxels from the axis of rotation; `planes`
[plane, bin, z], with a guard bin at each end; `profile` [depth, (plane, gain)], one row a voxel, centred on the axis
and running towards the detector; `transmission` [pillar, z], in units of 1 / OPAQUE_TO_CLEAR.
"""

from typing import Any

import numpy as np

from photopeak.core.compiling import Array, compiled, inlined

OPAQUE_TO_CLEAR = 65535
_ONE, _HALF, _ZERO = np.float32(1), np.float32(0.5), np.float32(0)
_PER_UNIT = np.float32(1 / OPAQUE_TO_CLEAR)


@inlined
def _footprint(x: Any, y: Any, sin: Any, cos: Any, profile: Array, plane_count: int, bin_count: int) -> Any:
    """A pillar's first plane and bin, and its weights on that and the next of each."""
    across = y * sin - x * cos + np.float32(bin_count - 1) * _HALF
    first_bin = min(max(int(across), 0), bin_count - 2)
    # Voxels this wide tile the detector exactly at every angle, which linear weights do not.
    width = max(abs(sin), abs(cos))
    next_bin = min(max((across - np.float32(first_bin) - _HALF) / width + _HALF, _ZERO), _ONE)

    depth = x * sin + y * cos + np.float32(len(profile) - 1) * _HALF
    row = min(max(int(depth), 0), len(profile) - 2)
    beyond = depth - np.float32(row)
    plane = profile[row, 0] + beyond * (profile[row + 1, 0] - profile[row, 0])
    gain = profile[row, 1] + beyond * (profile[row + 1, 1] - profile[row, 1])
    first_plane = max(min(int(plane), plane_count - 2), 0)
    far = gain * (plane - np.float32(first_plane))
    near = gain - far
    return first_plane, first_bin, near - near * next_bin, near * next_bin, far - far * next_bin, far * next_bin


@compiled
def spread(
    pillars: Array, positions: Array, angle: float, profile: Array, transmission: Array | None, planes: Array
) -> None:
    """Add one view of `pillars` to `planes`."""
    sin, cos = np.float32(np.sin(angle)), np.float32(np.cos(angle))
    plane_count, bin_count, _ = planes.shape
    for i in range(len(pillars)):
        p, b, w00, w01, w10, w11 = _footprint(
            positions[i, 0], positions[i, 1], sin, cos, profile, plane_count, bin_count
        )
        q, c, j = np.uint64(p + 1), np.uint64(b + 1), np.uint64(i)
        p, b = np.uint64(p), np.uint64(b)
        if plane_count == 1 and transmission is None:
            for z in range(pillars.shape[1]):
                value = pillars[j, z]
                planes[0, b, z] += w00 * value
                planes[0, c, z] += w01 * value
            continue
        for z in range(pillars.shape[1]):
            value = pillars[j, z]
            if transmission is not None:
                value *= np.float32(transmission[j, z]) * _PER_UNIT
            planes[p, b, z] += w00 * value
            planes[p, c, z] += w01 * value
            planes[q, b, z] += w10 * value
            planes[q, c, z] += w11 * value


@compiled
def gather(
    pillars: Array, positions: Array, angle: float, profile: Array, transmission: Array | None, planes: Array
) -> None:
    """The adjoint of `spread`: add `planes` to `pillars`."""
    sin, cos = np.float32(np.sin(angle)), np.float32(np.cos(angle))
    plane_count, bin_count, _ = planes.shape
    for i in range(len(pillars)):
        p, b, w00, w01, w10, w11 = _footprint(
            positions[i, 0], positions[i, 1], sin, cos, profile, plane_count, bin_count
        )
        q, c, j = np.uint64(p + 1), np.uint64(b + 1), np.uint64(i)
        p, b = np.uint64(p), np.uint64(b)
        if plane_count == 1 and transmission is None:
            for z in range(pillars.shape[1]):
                pillars[j, z] += w00 * planes[0, b, z] + w01 * planes[0, c, z]
            continue
        for z in range(pillars.shape[1]):
            value = w00 * planes[p, b, z] + w01 * planes[p, c, z] + w10 * planes[q, b, z] + w11 * planes[q, c, z]
            if transmission is not None:
                value *= np.float32(transmission[j, z]) * _PER_UNIT
            pillars[j, z] += value


@compiled
def _convolve(source: Array, taps: Array, stride: int, out: Array) -> None:
    """Convolve a flat array with the symmetric kernel whose centre and right half are `taps`."""
    for i in range(len(source)):
        out[i] = taps[0] * source[i]
    for distance in range(1, len(taps)):
        tap, shift = taps[distance], distance * stride
        if tap == 0 or shift >= len(source):
            break
        for target, values in ((out[shift:], source[:-shift]), (out[:-shift], source[shift:])):
            for i in range(len(target)):
                target[i] += tap * values[i]


@compiled
def _blur(plane: Array, taps: Array, scratch: Array) -> None:
    flat = plane.reshape(-1)
    _convolve(flat, taps, 1, scratch)
    _convolve(scratch, taps, plane.shape[1], flat)


@compiled
def collapse(planes: Array, taps: Array) -> None:
    """Leave in plane 0 the sum of all planes, plane k blurred in turn by `taps[k]` down to `taps[0]`.

    The blur runs over the flattened plane, so z must end in padding as long as the total blur is wide.
    """
    scratch = np.empty(planes[0].size, np.float32)
    for k in range(len(planes) - 1, -1, -1):
        _blur(planes[k], taps[k], scratch)
        if k > 0:
            source, target = planes[k].reshape(-1), planes[k - 1].reshape(-1)
            for i in range(len(target)):
                target[i] += source[i]


@compiled
def expand(planes: Array, taps: Array) -> None:
    """The adjoint of `collapse`: fill every plane from plane 0."""
    scratch = np.empty(planes[0].size, np.float32)
    for k in range(len(planes)):
        if k > 0:
            source, target = planes[k - 1].reshape(-1), planes[k].reshape(-1)
            for i in range(len(target)):
                target[i] = source[i]
        _blur(planes[k], taps[k], scratch)


@compiled
def accumulate(planes: Array) -> None:
    """Replace each plane by half of itself plus all later planes: the path from its middle to the detector."""
    beyond = np.zeros(planes[0].size, np.float32)
    for k in range(len(planes) - 1, -1, -1):
        plane = planes[k].reshape(-1)
        for i in range(len(plane)):
            own = plane[i]
            plane[i] = beyond[i] + _HALF * own
            beyond[i] += own


@compiled
def footprints(positions: Array, angle: float, profile: Array, plane_count: int, bin_count: int) -> tuple[Array, Array]:
    """The weights of `spread` as a table [pillar, 4], with the rows of the flattened [plane, bin] that they go to."""
    sin, cos = np.float32(np.sin(angle)), np.float32(np.cos(angle))
    rows, weights = np.empty((len(positions), 4), np.int64), np.empty((len(positions), 4), np.float32)
    for i in range(len(positions)):
        p, b, w00, w01, w10, w11 = _footprint(
            positions[i, 0], positions[i, 1], sin, cos, profile, plane_count, bin_count
        )
        first = p * bin_count + b
        rows[i] = (first, first + 1, first + bin_count, first + bin_count + 1)
        weights[i] = (w00, w01, w10, w11)
    return rows, weights
