"""What a simulator scans, and one built-in body that needs no data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats, Indices, centred


@dataclass(frozen=True, eq=False)
class Phantom:
    """Arrays are [z, y, x], towards the head, the back and the patient's left, centred on the scanner's axis."""

    activity: Floats
    density: Floats
    """Attenuation relative to water."""
    voxel_mm: float
    labels: Indices | None = None
    """`Tissue` values, for a phantom made from a labelled body."""


def axes_mm(shape: tuple[int, ...], voxel_mm: float) -> tuple[Floats, Floats, Floats]:
    """z, y and x of each voxel, shaped to broadcast."""
    z, y, x = (centred(size, voxel_mm) for size in shape)
    return z[:, None, None], y[None, :, None], x[None, None, :]


def lowest_mm(density: Floats, voxel_mm: float) -> float:
    """The y at which a body rests on its couch."""
    rows = np.flatnonzero(((density > 0.5).sum(axis=2) > 3).any(axis=0))
    return centred(density.shape[1], voxel_mm)[rows[-1]] if len(rows) else 100.0


def couch(
    shape: tuple[int, ...],
    voxel_mm: float,
    *,
    top_mm: float,
    width_mm: float = 430,
    depth_mm: float = 60,
    dish_mm: float = 25,
    shell_g_per_cm2: float = 0.4,
    foam: float = 0.05,
    board_g_per_cm2: float = 0.0,
) -> Floats:
    """The density [1, y, x] of a dished, foam-filled shell whose highest point is at y = `top_mm`, under a board."""
    _, y, x = axes_mm(shape, voxel_mm)
    across = np.minimum(np.abs(x) / (width_mm / 2), 1)
    upper = top_mm + dish_mm * (1 - across**2)
    lower = top_mm + (dish_mm + depth_mm) * (1 - across**2.5)

    def sheet(height_mm: Floats | float) -> Floats:
        return np.clip(1 - np.abs(y - height_mm) / voxel_mm, 0, None) * (10 / voxel_mm)

    shell = shell_g_per_cm2 * (sheet(upper) + sheet(lower) * (1 + across**2))
    density = shell + board_g_per_cm2 * sheet(top_mm) + foam * ((y > upper) & (y < lower))
    return (density * (across < 1)).astype(np.float32)


_Part = tuple[Iterable[float], Iterable[float], float, float]

# Centre (x, y, z) and semi-axes in mm, density, and uptake of FDG and of a somatostatin analogue. Later rows win.
_TORSO = {
    "body": ((0, 0, 0), (170, 112, 900), 1.0, 0.7, 0.5),
    "right lung": ((-76, 5, 105), (56, 76, 115), 0.26, 0.45, 0.25),
    "left lung": ((80, 8, 105), (52, 74, 115), 0.26, 0.45, 0.25),
    "heart": ((22, -30, 60), (55, 48, 50), 1.04, 2.0, 0.6),
    "liver": ((-62, -8, -15), (84, 76, 62), 1.05, 2.3, 3.5),
    "spleen": ((108, 36, -20), (30, 42, 44), 1.04, 1.8, 8.0),
    "right kidney": ((-66, 48, -110), (26, 26, 50), 1.03, 3.5, 7.0),
    "left kidney": ((66, 48, -95), (26, 26, 50), 1.03, 3.5, 7.0),
    "spine": ((0, 62, 0), (20, 22, 900), 1.25, 1.2, 0.6),
    "liver tumour": ((-80, -25, -12), (14, 14, 14), 1.04, 8.0, 20.0),
    "lung tumour": ((85, 25, 130), (11, 11, 11), 1.0, 7.0, 10.0),
}


def torso(shape: tuple[int, int, int], voxel_mm: float, *, fdg: bool) -> Phantom:
    """A torso of ellipsoids on a couch, with the liver on the right. No mirror or turn maps it onto itself."""
    parts = [(centre, radii, tissue, uptakes[not fdg]) for centre, radii, tissue, *uptakes in _TORSO.values()]
    return _ellipsoids(shape, voxel_mm, parts, couch(shape, voxel_mm, top_mm=105))


def random_torso(rng: Generator, shape: tuple[int, int, int], voxel_mm: float) -> Phantom:
    """The same parts moved, resized and filled anew, as a physicist's torso phantom might be."""
    scale, shift_mm = np.exp(rng.normal(0, 0.1, 3)), rng.normal(0, (8, 18, 70)) - (0, 0, 50)
    tracer, lung_density, lung_uptake = rng.integers(2), rng.uniform(0.15, 0.4), rng.choice([0, 1], p=[0.15, 0.85])
    parts = []
    for name, (centre, radii, tissue, *uptakes) in _TORSO.items():
        uptake = uptakes[tracer] * np.exp(rng.normal(0, 0.3))
        if "lung" in name.split()[1:]:
            tissue, uptake = lung_density, uptake * lung_uptake
        if name == "body" or rng.random() < 0.9:
            moved = np.add(centre, rng.normal(0, (5, 6, 15)) * (name != "body")) * scale + shift_mm
            parts.append((moved, radii * scale * np.exp(rng.normal(0, (0.07, 0.07, 0.15))), tissue, uptake))
    back_mm = parts[0][0][1] + parts[0][1][1]
    return _ellipsoids(shape, voxel_mm, parts, couch(shape, voxel_mm, top_mm=back_mm - rng.uniform(0, 20)))


def _ellipsoids(shape: tuple[int, int, int], voxel_mm: float, parts: Sequence[_Part], table: Floats) -> Phantom:
    z, y, x = axes_mm(shape, voxel_mm)
    activity, density = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
    for (cx, cy, cz), (rx, ry, rz), tissue, uptake in parts:
        radius = np.sqrt(((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 + ((z - cz) / rz) ** 2)
        share = np.clip((1 - radius) * min(rx, ry) / voxel_mm + 0.5, 0, 1)
        activity += share * (uptake - activity)
        density += share * (tissue - density)
    return Phantom(activity, np.maximum(density, table), voxel_mm)
