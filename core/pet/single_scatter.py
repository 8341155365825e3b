"""The pairs of which one photon scatters once, summed over the places where it may: a single scatter simulation.

Each place has a leg to each detector of a ring. A pair starts on one leg, and the photon that comes to the place is
turned into another. Scatter is so smooth that a few places, detectors and rings will do.
"""

from functools import partial

import numpy as np
from scipy import special

from photopeak.core.arrays import FWHM_PER_SIGMA, Floats, centred, mix, radii, resampling_matrix
from photopeak.core.compiling import Array, compiled
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.threads import map_each

_RADIUS_MM, _DETECTORS = 420.0, 48
_PLACE_MM, _STEP_MM = 37.5, 12.5
"""How far apart the places are within a slice, and the samples along a leg."""
_LEAST_DENSITY = 0.02
_RING_MM, _REACH = 37.5, 6
"""How far apart the rings are, and from how many rings away scatter comes."""
_FARTHER_LOSS = 1.08
"""A photon that has lost energy is attenuated this much more."""
_COSINES = 500
RESOLUTIONS = (300, 375, 425, 450), (20, 17, 13, 11)
"""Lower limits of the energy window in keV, and the energy resolution in % of the crystals that they are used with."""


@compiled
def _sum_legs(pillars: Array, filled: Array, places: Array, legs: Array, away: int, sums: Array) -> None:
    """Fill `sums` [place, detector, (ring, kind)] from `pillars` [y, x, (z, kind)]. Ring 0 is at z = _REACH."""
    size = len(pillars)
    for p in range(len(places)):
        for d in range(legs.shape[1]):
            steps = np.hypot(legs[p, d, 0], legs[p, d, 1]) / _STEP_MM
            for step in range(int(steps)):
                part = (step + 0.5) / steps
                y = int(np.floor((places[p, 0] + part * legs[p, d, 0]) / _STEP_MM + size / 2))
                x = int(np.floor((places[p, 1] + part * legs[p, d, 1]) / _STEP_MM + size / 2))
                if not (0 <= y < size and 0 <= x < size):
                    break
                if filled[y, x]:
                    z = _REACH + away * (1 - part)
                    upper, below, above = np.float32(z - int(z)), np.uintp(2 * int(z)), np.uintp(2 * int(z) + 2)
                    for i in range(np.uintp(sums.shape[2])):  # Signed indices would stop this from being vectorised.
                        low = pillars[y, x, below + i]
                        sums[p, d, i] += low + upper * (pillars[y, x, above + i] - low)


@compiled
def _join_legs(starts: Array, ends: Array, directions: Array, chances: Array, counts: Array) -> None:
    """Add to `counts` [detector, detector, ring], for the pairs of detectors whose line crosses the field."""
    for p in range(len(starts)):
        for a in range(_DETECTORS):
            for apart in range(_DETECTORS // 8, _DETECTORS - _DETECTORS // 8 + 1):
                b, turn = (a + apart) % _DETECTORS, 1.0
                for axis in range(3):
                    turn += directions[p, a, axis] * directions[p, b, axis]
                chance = chances[int(turn * _COSINES + 0.5)]
                if chance > 0:
                    for ring in range(starts.shape[2]):
                        counts[a, b, ring] += chance * starts[p, a, ring] * ends[p, b, ring]


def _chances(least_kev: float) -> Floats:
    """By 1 - cosine: the chance per steradian that a photon is turned so far (Klein and Nishina), and is counted."""
    cosine = 1 - np.arange(2 * _COSINES + 1) / _COSINES
    energy, sigma = 1 / (2 - cosine), np.interp(least_kev, *RESOLUTIONS) / 100 / FWHM_PER_SIGMA
    turned = energy**2 * (energy + 1 / energy - 1 + cosine**2)
    counted = special.ndtr((energy - least_kev / 511) / sigma)
    chances = turned / (2 * np.pi * np.trapezoid(turned, dx=1 / _COSINES)) * counted / counted[0]
    return np.where(chances > 3e-3 * chances[0], chances, 0).astype(np.float32)


def _coarse(volume: Floats, voxel_mm: float, step_mm: float) -> Floats:
    """From [z, y, x] to [y, x, z]."""
    old = centred(volume.shape[1], voxel_mm)
    matrix = resampling_matrix(old, centred(round(len(old) * voxel_mm / step_mm), step_mm))
    return np.moveaxis(mix(mix(volume, matrix, 1), matrix, 2), 0, -1)


def _places(density: Floats, voxel_mm: float) -> tuple[Floats, Floats]:
    """[place, (y, x)] in mm, each at its tissue's centre, and the density there [place, z]."""
    coarse, mm = _coarse(density, voxel_mm, _PLACE_MM), centred(density.shape[1], voxel_mm)
    total, used = density.sum(axis=0), coarse.max(axis=2) > _LEAST_DENSITY
    moments = _coarse(np.stack([total * mm[:, None], total * mm, total]), voxel_mm, _PLACE_MM)[used]
    return moments[:, :2] / moments[:, 2:], coarse[used]


def _from_rings_away(pillars: Floats, places: Floats, masses: Floats, chances: Floats, away: int) -> Floats:
    """[detector, detector, ring]: what scatters so far along the patient from each ring."""
    angles, rings = np.arange(_DETECTORS) * 2 * np.pi / _DETECTORS, masses.shape[1] - 2 * _REACH - 1
    outwards = np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)
    legs = _RADIUS_MM * outwards - np.insert(places, 2, away * _RING_MM, axis=1)[:, None]
    lengths = np.linalg.norm(legs, axis=2, keepdims=True)
    directions = legs / lengths
    # The detector's solid angle, in units that give a true pair's line the weight 1.
    seen = (2 * _RADIUS_MM * (directions * outwards).sum(axis=2, keepdims=True) / lengths**2).astype(np.float32)
    sums = np.zeros((len(places), _DETECTORS, 2 * rings), np.float32)
    _sum_legs(pillars, pillars[..., 1::2].max(axis=2) > 1e-3, places, legs, away, sums)
    level = np.sqrt(1 - directions[..., 2:] ** 2, dtype=np.float32)
    emitted, paths = sums[..., 0::2] / level, sums[..., 1::2] / level
    starts = emitted * np.exp(-paths) * seen * masses[:, None, _REACH + away : _REACH + away + rings]
    ends, counts = np.exp(-_FARTHER_LOSS * paths) * seen, np.zeros((_DETECTORS, _DETECTORS, rings), np.float32)
    _join_legs(starts, ends, directions, chances, counts)
    return counts + counts.transpose(1, 0, 2)


def _on_lines(counts: Floats, views: int, bins_mm: Floats) -> Floats:
    """From [detector, detector, ring] to [view, bin, ring]."""
    half_turns, aside = np.arange(views)[:, None] / views, np.arcsin(bins_mm / _RADIUS_MM) / np.pi
    ends = np.stack([half_turns - aside, half_turns + 1 + aside]) * _DETECTORS / 2
    (a, b), (past_a, past_b) = np.floor(ends).astype(int), (ends % 1).astype(np.float32)[..., None]
    corners = [
        counts[(a + i) % _DETECTORS, (b + j) % _DETECTORS] * (of_a * of_b)
        for i, of_a in enumerate((1 - past_a, past_a))
        for j, of_b in enumerate((1 - past_b, past_b))
    ]
    return np.sum(corners, axis=0)


def scattered_once(activity: Floats, density: Floats, voxel_mm: float, views: int, least_kev: float) -> Floats:
    """A sinogram with one time bin, on the true pairs' scale. The patient goes on unchanged past both ends."""
    slices_mm = centred(len(density), voxel_mm)
    rings_mm = centred(int(len(density) * voxel_mm / _RING_MM) + 2, _RING_MM)
    layers_mm = rings_mm[0] + _RING_MM * np.arange(-_REACH, len(rings_mm) + _REACH + 1)
    layered, mu_per_mm = resampling_matrix(slices_mm, layers_mm, extend=True), float(water_mu_per_cm(511)) / 10
    in_field = radii(density.shape[1]) <= density.shape[1] / 2  # The corners may reach the ring.
    activity, density = mix(activity, layered, 0), mix(density, layered, 0) * in_field
    kinds = [_coarse(one * _STEP_MM, voxel_mm, _STEP_MM) for one in (activity / voxel_mm, density * mu_per_mm)]
    pillars = np.ascontiguousarray(np.stack(kinds, axis=3), np.float32).reshape(*kinds[0].shape[:2], -1)
    places, densities = _places(density, voxel_mm)
    masses = densities * (mu_per_mm * _PLACE_MM**2 * _RING_MM)
    each = map_each(partial(_from_rings_away, pillars, places, masses, _chances(least_kev)), range(-_REACH, _REACH + 1))
    lines = _on_lines(np.sum(each, axis=0), views, centred(density.shape[1], voxel_mm))
    return mix(lines, resampling_matrix(rings_mm, slices_mm), 2)[:, None]
