"""PET scatter by Monte Carlo. The simulator blurs its scatter as the correction does, so it cannot judge that blur."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import FWHM_PER_SIGMA, blur, centred, mix
from photopeak.core.compiling import compiled
from photopeak.core.simulation.monte_carlo import cross_sections, scan
from photopeak.core.simulation.monte_carlo.cross_sections import ELECTRON_KEV, STEP_KEV
from photopeak.core.simulation.monte_carlo.transport import compton_cosine, turned
from photopeak.core.simulation.phantom import Phantom, axes_mm

_RADIUS_MM, _AT_ONCE = 420.0, 1_000_000
_SMOOTH_DEG, _SMOOTH_MM = 8, 15
_SEPTA_SINE = 0.12
"""Septa 54 mm long and 6.5 mm apart pass no photon steeper than this."""


@dataclass(frozen=True)
class Ring:
    """A cylinder of detectors that moves evenly along the patient. Oblique lines go to the slice at their middle."""

    length_mm: float
    least_kev: float
    energy_fwhm_percent: float
    septa: bool = False


PUBLISHED = {
    "Biograph mCT": Ring(218, 435, 12),
    "Discovery 690": Ring(157, 425, 12.4),
    "Discovery STE": Ring(157, 425, 17),
    "Discovery STE with septa": Ring(70, 375, 17, septa=True),
}
"""See docs/pet.md for their scatter fractions by NEMA NU 2."""


def line_source(slices):
    """NEMA NU 2's, in its cylinder."""
    _, y, x = axes_mm(shape := (slices, 96, 96), 6.25)
    density = np.broadcast_to(np.clip((101.5 - np.hypot(x, y)) / 6.25 + 0.5, 0, 1), shape).astype(np.float32)
    (activity := np.zeros_like(density))[:, 55, 48] = 1
    return Phantom(activity, density, 6.25)


def nema_percent(scanner, source):
    """The share of the counts that are scattered, within 12 cm of the axis and 7.5 cm of the middle."""
    survival, middle = scanner.survival(source.density), np.abs(centred(len(source.density))) < 12
    counts, scatter = scanner.with_body(source.activity, source.density, survival).detect(source.activity, survival)
    return 100 * float(scatter[:, :, 29:67, middle].sum() / counts[:, :, 29:67, middle].sum())


@compiled
def _arrival(rng, start, u, v, w, density, voxel_mm, water, densest, window):
    """Where a photon meets the ring, how far it went, whether it scattered, and its chance of being counted."""
    (x, y, z), (slices, rows, columns), (least_kev, sigma_kev, steepest) = start, density.shape, window
    energy, path = ELECTRON_KEV, 0.0
    while energy > least_kev - 3 * sigma_kev:
        step = rng.standard_exponential() / (water[int(energy / STEP_KEV), 0] * densest)
        i, j, k = (x + step * u) / voxel_mm, (y + step * v) / voxel_mm, (z + step * w) / voxel_mm
        if abs(i) >= columns / 2 or abs(j) >= rows / 2 or abs(k) >= slices / 2:
            level, along = u * u + v * v, x * u + y * v
            step = (np.sqrt(along**2 + level * (_RADIUS_MM**2 - x * x - y * y)) - along) / level
            chance = max(1 - abs(w) / steepest, 0) * (energy + sigma_kev * rng.standard_normal() > least_kev)
            return x + step * u, y + step * v, z + step * w, path + step, energy < ELECTRON_KEV, chance
        x, y, z, path = x + step * u, y + step * v, z + step * w, path + step
        if rng.random() * densest < density[int(k + slices / 2), int(j + rows / 2), int(i + columns / 2)]:
            cosine = compton_cosine(rng, energy)
            energy /= 1 + energy / ELECTRON_KEV * (1 - cosine)
            u, v, w = turned(rng, u, v, w, cosine)
    return x, y, z, path, True, 0.0


@compiled
def _count(rng, sites, steepest, length_mm, tables, scatter):
    """Add scattered pairs to `scatter` [view, depth, bin, z], and return the true ones. Depths are 4 voxels long."""
    (views, depths, bins, slices), voxel_mm, trues = scatter.shape, tables[1], 0.0
    for site in sites:
        start = float(site[0]), float(site[1]), float(site[2])
        u, v, w = turned(rng, 0.0, 0.0, 1.0, steepest * (2 * rng.random() - 1))
        x1, y1, z1, path1, scattered1, chance1 = _arrival(rng, start, u, v, w, *tables)
        if chance1 == 0:
            continue
        x2, y2, z2, path2, scattered2, chance2 = _arrival(rng, start, -u, -v, -w, *tables)
        weight = chance1 * chance2 * max(1 - abs(z1 - z2) / length_mm, 0)
        if not (scattered1 or scattered2):
            trues += weight
        elif weight > 0:
            view = round(np.arctan2(x1 - x2, y1 - y2) / np.pi * views)
            sign, angle = (1 if 0 <= view < views else -1), view % views * np.pi / views
            across = ((y1 + y2) * np.sin(angle) - (x1 + x2) * np.cos(angle)) / 2
            d, b = sign * (path2 - path1) / 8 / voxel_mm + depths / 2, across / voxel_mm + bins / 2
            k = (z1 + z2) / 2 / voxel_mm + slices / 2
            if 0 <= d < depths and 0 <= b < bins and 0 <= k < slices:
                scatter[view % views, int(d), int(b), int(k)] += weight
    return trues


def smoothed(sinogram, scanner, ring):
    """Scatter is smooth, so what the count of pairs leaves of noise can be blurred away."""
    whole_turn, sigma = np.concatenate([sinogram, sinogram[:, ::-1, ::-1]]), scanner.views * _SMOOTH_DEG / 180
    sinogram = ndimage.gaussian_filter1d(whole_turn, sigma, axis=0, mode="wrap")[: scanner.views]
    return blur(sinogram, _SMOOTH_MM / scanner.voxel_mm, (5 if ring.septa else _SMOOTH_MM) / scanner.voxel_mm)


def followed(rng, phantom, scanner, ring, pairs, gantry=1.0):
    """`scanner`, with this phantom's scatter as `pairs` pairs of photons give it, times what a `gantry` adds."""
    density, size, trues = np.ascontiguousarray(phantom.density, np.float32), scanner.size, 0.0
    window = ring.least_kev * 1.0, ring.energy_fwhm_percent / 100 * ELECTRON_KEV / FWHM_PER_SIGMA
    window += (_SEPTA_SINE if ring.septa else 1e9,)
    tables = density, float(phantom.voxel_mm), cross_sections.water(), float(density.max()), window
    counted = np.zeros((scanner.views, size // 4, size, len(density)), np.float32)
    for _ in range(pairs // _AT_ONCE):
        sites = scan.emit(rng, phantom, ((ELECTRON_KEV, 1.0),), _AT_ONCE)
        # Pairs that start any steeper are seldom turned into the ring.
        trues += _count(rng, sites, 0.2 if ring.septa else 0.8, float(ring.length_mm), tables, counted)
    probes = np.zeros((size // 4, size, size), np.float32)
    probes[np.arange(size) // 4, np.arange(size), size // 2] = 0.25
    timing = scanner.projector.forward(scanner.field.pack(probes), np.arange(1))[0].sum(axis=1)
    shares = mix(smoothed(counted, scanner, ring), timing, 1) * np.float32(gantry / trues)
    return replace(scanner, scatter=lambda trues, *_: shares * trues.sum())
