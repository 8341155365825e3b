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


@compiled
def footprints(positions: Array, angle: float, profile: Array, plane_count: int, bin_count: int) -> tuple[Array, Array]:
    """Each pillar's first row of the flattened [plane, bin], and its weights [4, pillar].

    Those are on that bin and the next, in that plane and the next. A loop of their own lets them be vectorised.
    """
    sin, cos = np.float32(np.sin(angle)), np.float32(np.cos(angle))
    rows, weights = np.empty(len(positions), np.int32), np.empty((4, len(positions)), np.float32)
    # Voxels this wide tile the detector exactly at every angle, which linear weights do not.
    width = max(abs(sin), abs(cos))
    for i in range(len(positions)):
        across = positions[i, 1] * sin - positions[i, 0] * cos + np.float32(bin_count - 1) * _HALF
        rows[i] = _clipped(across, bin_count - 2)
        weights[1, i] = min(max((across - np.float32(rows[i]) - _HALF) / width + _HALF, _ZERO), _ONE)
        weights[0, i] = _ONE - weights[1, i]
    if plane_count == 1 and (profile[:, 1] == 1).all():
        weights[2:] = 0
        return rows, weights
    for i in range(len(positions)):
        depth = positions[i, 0] * sin + positions[i, 1] * cos + np.float32(len(profile) - 1) * _HALF
        row = _clipped(depth, len(profile) - 2)
        beyond, here, there = depth - np.float32(row), np.uint32(row), np.uint32(row + 1)
        plane = profile[here, 0] + beyond * (profile[there, 0] - profile[here, 0])
        gain = profile[here, 1] + beyond * (profile[there, 1] - profile[here, 1])
        first_plane = _clipped(plane, plane_count - 2)
        rows[i] += first_plane * np.int32(bin_count)
        far, first_bin, next_bin = gain * (plane - np.float32(first_plane)), weights[0, i], weights[1, i]
        weights[0, i], weights[1, i] = (gain - far) * first_bin, (gain - far) * next_bin
        weights[2, i], weights[3, i] = far * first_bin, far * next_bin
    return rows, weights


@inlined
def _clipped(place: Any, last: int) -> Any:
    return np.int32(max(min(place, np.float32(last)), _ZERO))


@inlined
def _corners(row: Any, bin_count: int) -> Any:
    """Signed indices would stop the loops that use them from being vectorised."""
    return np.uint64(row), np.uint64(row + 1), np.uint64(row + bin_count), np.uint64(row + bin_count + 1)


@compiled
def spread(
    pillars: Array, positions: Array, angle: float, profile: Array, transmission: Array | None, planes: Array
) -> None:
    """Add one view of `pillars` to `planes`."""
    plane_count, bin_count, length = planes.shape
    (rows, weights), flat = footprints(positions, angle, profile, plane_count, bin_count), planes.reshape(-1, length)
    if plane_count == 1 and transmission is None:
        for i in range(len(pillars)):
            (a, b, _, _), on_a, on_b = _corners(rows[i], bin_count), weights[0, i], weights[1, i]
            for z in range(pillars.shape[1]):
                value = pillars[i, z]
                flat[a, z] += on_a * value
                flat[b, z] += on_b * value
        return
    for i in range(len(pillars)):
        a, b, c, d = _corners(rows[i], bin_count)
        on_a, on_b, on_c, on_d = weights[0, i], weights[1, i], weights[2, i], weights[3, i]
        for z in range(pillars.shape[1]):
            value = pillars[i, z]
            if transmission is not None:
                value *= np.float32(transmission[i, z]) * _PER_UNIT
            flat[a, z] += on_a * value
            flat[b, z] += on_b * value
            flat[c, z] += on_c * value
            flat[d, z] += on_d * value


@compiled
def gather(
    pillars: Array, positions: Array, angle: float, profile: Array, transmission: Array | None, planes: Array
) -> None:
    """The adjoint of `spread`: add `planes` to `pillars`."""
    plane_count, bin_count, length = planes.shape
    (rows, weights), flat = footprints(positions, angle, profile, plane_count, bin_count), planes.reshape(-1, length)
    if plane_count == 1 and transmission is None:
        for i in range(len(pillars)):
            (a, b, _, _), on_a, on_b = _corners(rows[i], bin_count), weights[0, i], weights[1, i]
            for z in range(pillars.shape[1]):
                pillars[i, z] += on_a * flat[a, z] + on_b * flat[b, z]
        return
    for i in range(len(pillars)):
        a, b, c, d = _corners(rows[i], bin_count)
        on_a, on_b, on_c, on_d = weights[0, i], weights[1, i], weights[2, i], weights[3, i]
        for z in range(pillars.shape[1]):
            value = on_a * flat[a, z] + on_b * flat[b, z] + on_c * flat[c, z] + on_d * flat[d, z]
            if transmission is not None:
                value *= np.float32(transmission[i, z]) * _PER_UNIT
            pillars[i, z] += value


@compiled
def shift(pillars: Array, slices: Array, moved: Array) -> None:
    """Add to `moved` each pillar as it is so many `slices` further on. The opposite shift is the adjoint."""
    length = pillars.shape[1]
    for i in range(len(pillars)):
        whole = int(np.floor(slices[i]))
        for step in (whole, whole + 1):
            share = _ONE - np.float32(abs(slices[i] - step))
            source, target = np.uint64(max(step, 0)), np.uint64(max(-step, 0))
            for z in range(np.uint64(max(length - abs(step), 0))):
                moved[i, target + z] += share * pillars[i, source + z]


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
