"""The compiled loops that follow photons.

A site is a place where a photon starts or interacts: a row of (x, y, z, its direction on arrival, keV, weight), in mm
from the middle of the phantom. An emission has no direction. Tables are those of `cross_sections`.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from photopeak.core.compiling import Array, compiled, inlined
from photopeak.core.simulation.monte_carlo.cross_sections import (
    ELECTRON_KEV,
    IODINE_EDGE_KEV,
    IODINE_XRAY_CHANCE,
    IODINE_XRAY_KEV,
    KEV_ANGSTROM,
    STEP_KEV,
    TRANSFER_STEP,
)

_MOST_ORDERS = 12


@inlined
def _row(energy_kev: Any) -> int:
    return int(energy_kev * (1 / STEP_KEV) + 0.5)


@inlined
def _compton(energy_kev: Any, cosine: Any) -> Any:
    """The share of its energy that a photon keeps, and Klein and Nishina's formula, which is 2 straight ahead."""
    ratio = 1 / (1 + energy_kev * (1 / ELECTRON_KEV) * (1 - cosine))
    return ratio, ratio * (1 + ratio * (ratio - 1 + cosine * cosine))


@compiled
def compton_cosine(rng: Generator, energy_kev: float) -> float:
    while True:
        cosine = 2 * rng.random() - 1
        if 2 * rng.random() < _compton(energy_kev, cosine)[1]:
            return cosine


@compiled
def _coherent_cosine(rng: Generator, energy_kev: float, form: Array) -> float:
    widest = energy_kev / KEV_ANGSTROM / TRANSFER_STEP
    while True:
        transfer = np.searchsorted(form[:, 1], rng.random() * form[int(widest), 1])
        cosine = 1 - 2 * (transfer / widest) ** 2
        if 2 * rng.random() < 1 + cosine**2:
            return float(cosine)


@compiled
def turned(rng: Generator, u: float, v: float, w: float, cosine: float) -> tuple[float, float, float]:
    """A direction at this angle to (u, v, w)."""
    sine, azimuth = np.sqrt(max(1 - cosine**2, 0)), 2 * np.pi * rng.random()
    a, b, level = sine * np.cos(azimuth), sine * np.sin(azimuth), np.hypot(u, v)
    if level < 1e-6:
        return a, b, cosine * w
    return u * cosine + (a * u * w - b * v) / level, v * cosine + (a * v * w + b * u) / level, w * cosine - a * level


@compiled
def interactions(
    rng: Generator, emissions: Array, density: Array, voxel_mm: float, water: Array, form: Array, least_kev: float
) -> Array:
    """The sites where these photons interact, found by delta tracking. Absorption lowers a weight and ends nothing."""
    sites, count = np.empty((len(emissions) * _MOST_ORDERS, 8), np.float32), 0
    densest, (slices, rows, columns) = max(density.max(), 1e-6), density.shape
    for one in emissions:
        x, y, z, _, _, _, energy, weight = one.astype(np.float64)
        u, v, w = turned(rng, 0.0, 0.0, 1.0, 2 * rng.random() - 1)
        orders = 0
        while energy > least_kev and orders < _MOST_ORDERS:
            table = water[_row(energy)]
            step = rng.standard_exponential() / (table[0] * densest)
            x, y, z = x + step * u, y + step * v, z + step * w
            i, j, k = x / voxel_mm + columns / 2, y / voxel_mm + rows / 2, z / voxel_mm + slices / 2
            if not (0 <= i < columns and 0 <= j < rows and 0 <= k < slices):
                break
            if rng.random() * densest >= density[int(k), int(j), int(i)]:
                continue
            sites[count] = (x, y, z, u, v, w, energy, weight)
            count, orders, weight = count + 1, orders + 1, weight * (table[1] + table[2])
            if rng.random() * (table[1] + table[2]) < table[1]:
                cosine = compton_cosine(rng, energy)
                energy *= _compton(energy, cosine)[0]
            else:
                cosine = _coherent_cosine(rng, energy, form)
            u, v, w = turned(rng, u, v, w, cosine)
    return sites[:count].copy()


@compiled
def crystal_losses(rng: Generator, energy_kev: float, thickness_mm: float, iodide: Array, photons: int) -> Array:
    """[energy]: the share of photons, entering a crystal square on, that carry this much out of it again."""
    losses = np.zeros(len(iodide))
    for _ in range(photons):
        energy, depth, u, v, w = energy_kev, 0.0, 0.0, 0.0, 1.0
        while energy > 0:
            absorbing, scattering = iodide[_row(energy)]
            depth += w * rng.standard_exponential() / (absorbing + scattering)
            if not 0 < depth < thickness_mm:
                break
            if rng.random() * (absorbing + scattering) < absorbing:
                energy = IODINE_XRAY_KEV if energy > IODINE_EDGE_KEV and rng.random() < IODINE_XRAY_CHANCE else 0.0
                cosine = 2 * rng.random() - 1
            else:
                cosine = compton_cosine(rng, energy)
                energy *= _compton(energy, cosine)[0]
            u, v, w = turned(rng, u, v, w, cosine)
        if energy < energy_kev:
            losses[_row(energy)] += 1 / photons
    return losses


@compiled
def water_to_detector(pillars: Array, voxel_mm: float, angle: float) -> Array:
    """[depth, across, z]: the mm of water between the detector and each node of a grid that turns with it.

    `pillars` is the density [y, x, z], with a border of air in y and x.
    """
    (rows, columns, slices), sin, cos = pillars.shape, np.sin(angle), np.cos(angle)
    size = int(np.hypot(rows, columns)) + 2
    paths = np.zeros((size, size, slices), np.float32)
    for d in range(size - 2, -1, -1):
        paths[d] = paths[d + 1]
        depth = d + 0.5 - (size - 1) / 2
        for a in range(size):
            across = a - (size - 1) / 2
            x, y = depth * sin - across * cos + (columns - 1) / 2, depth * cos + across * sin + (rows - 1) / 2
            if 0 <= x < columns - 1 and 0 <= y < rows - 1:
                i, j, path = int(x), int(y), paths[d, a]
                for dj in range(2):
                    for di in range(2):
                        share = np.float32(voxel_mm * (1 - abs(x - i - di)) * (1 - abs(y - j - dj)))
                        pillar = pillars[j + dj, i + di]
                        for z in range(slices):
                            path[z] += share * pillar[z]
    return paths


@compiled
def force(
    sites: Array,
    angle: float,
    paths: Array,
    voxel_mm: float,
    water: Array,
    form: Array,
    counted: Array,
    steps_mm: tuple[float, float],
    planes: Array,
) -> None:
    """Forced detection: add to `planes` [depth, row, column, window] the chance that each site yields a count.

    `counted` [energy, window] is that chance for a source in air. `steps_mm` are the planes' spacing and the pixels'.
    """
    sin, cos, (deep, rows, columns, windows) = np.sin(angle), np.cos(angle), planes.shape
    size, slices, per_voxel, per_plane, per_pixel = (
        len(paths),
        paths.shape[2],
        1 / voxel_mm,
        1 / steps_mm[0],
        1 / steps_mm[1],
    )
    for n in range(len(sites)):
        x, y, z, energy, weight = sites[n, 0], sites[n, 1], sites[n, 2], sites[n, 6], sites[n, 7]
        depth, across = x * sin + y * cos, y * sin - x * cos
        plane, row, column = depth * per_plane + deep / 2, z * per_pixel + rows / 2, across * per_pixel + columns / 2
        if not (0 <= plane < deep and 0 <= row < rows and 0 <= column < columns):
            continue
        along = min(max(depth * per_voxel + (size - 1) / 2, 0), size - 1.001)
        d, a = int(along), min(max(int(across * per_voxel + size / 2), 0), size - 1)
        k = min(max(int(z * per_voxel + slices / 2), 0), slices - 1)
        path = paths[d, a, k] + (along - d) * (paths[d + 1, a, k] - paths[d, a, k])

        before = after = _row(energy)
        unchanged, changed = 1.0, 0.0
        if sites[n, 3] != 0 or sites[n, 4] != 0 or sites[n, 5] != 0:
            cosine = min(sites[n, 3] * sin + sites[n, 4] * cos, 1)
            ratio, formula = _compton(energy, cosine)
            after = _row(energy * ratio)
            changed = weight * water[before, 3] * formula * np.exp(-water[after, 0] * path)
            transfer = int(energy * np.sqrt((1 - cosine) / 2) * (1 / KEV_ANGSTROM / TRANSFER_STEP) + 0.5)
            unchanged = water[before, 4] * form[transfer, 0] * (1 + cosine * cosine)
        unchanged = weight * unchanged * np.exp(-water[before, 0] * path) if unchanged > 1e-4 else 0.0
        for w in range(windows):
            planes[int(plane), int(row), int(column), w] += unchanged * counted[before, w] + changed * counted[after, w]
