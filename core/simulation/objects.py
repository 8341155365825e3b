"""Test objects: water tanks that hold shapes, patterns or spheres."""

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats
from photopeak.core.simulation import shapes
from photopeak.core.simulation.phantom import Phantom, axes_mm, couch
from photopeak.core.simulation.random import log_uniform

Size = tuple[int, int, int]

FILLINGS = {
    "shapes": 0.45,
    "cold": 0.12,
    "spheres": 0.11,
    "rods": 0.11,
    "chessboard": 0.07,
    "cross": 0.07,
    "stripes": 0.07,
}
"""With the odds of each."""
NEMA_DIAMETERS_MM = (10, 13, 17, 22, 28, 37)
_NEMA_RING_MM = 57.2


def _share(inside_mm: Floats, voxel_mm: float) -> Floats:
    return np.clip(inside_mm / voxel_mm + 0.5, 0, 1).astype(np.float32)


def sphere(size: Size, voxel_mm: float, centre_mm: Floats, diameter_mm: float) -> Floats:
    """The share of each voxel that lies in a sphere about (z, y, x). The shares add up to its true volume."""
    squared = sum((axis - at) ** 2 for axis, at in zip(axes_mm(size, voxel_mm), centre_mm, strict=True))
    share = _share(diameter_mm / 2 - np.sqrt(squared), voxel_mm)
    return share * np.float32(min(1, float(np.pi / 6 * (diameter_mm / voxel_mm) ** 3 / share.sum())))


def nema_spheres(size: Size, voxel_mm: float, turn_rad: float = 0.0) -> list[Floats]:
    """One for each of NEMA_DIAMETERS_MM, on their ring in the middle slice."""
    angles = turn_rad + np.arange(6) * np.pi / 3
    centres = _NEMA_RING_MM * np.stack([np.zeros(6), np.sin(angles), np.cos(angles)], axis=1)
    return [sphere(size, voxel_mm, *one) for one in zip(centres, NEMA_DIAMETERS_MM, strict=True)]


def jaszczak(size: Size, voxel_mm: float) -> Floats:
    """The water of the large Jaszczak cylinder."""
    z, y, x = axes_mm(size, voxel_mm)
    return _share(108 - np.hypot(x, y), voxel_mm) * _share(93 - np.abs(z), voxel_mm)


def nema_body(size: Size, voxel_mm: float) -> Floats:
    """The water of the NEMA body phantom, without its lung insert: a half disc on a base with round corners."""
    z, y, x = axes_mm(size, voxel_mm)
    outline = np.where(y < 35, 147 - np.hypot(x, y - 35), 77 - np.hypot(np.maximum(np.abs(x) - 70, 0), y - 35))
    return _share(outline, voxel_mm) * _share(97 - np.abs(z), voxel_mm)


def filled_jaszczak(size: Size, voxel_mm: float, level: float = 1.0) -> Phantom:
    water = jaszczak(size, voxel_mm)
    return Phantom(water * np.float32(level), water, voxel_mm)


def filled_nema(size: Size, voxel_mm: float, level: float = 1.0, background: float = 0.0) -> Phantom:
    """`background` is a share of the spheres' `level`."""
    water, spheres = nema_body(size, voxel_mm), np.sum(nema_spheres(size, voxel_mm), axis=0)
    return Phantom((spheres + background * (water - spheres)) * np.float32(level), water, voxel_mm)


def random_filling(rng: Generator) -> str:
    return str(rng.choice(list(FILLINGS), p=list(FILLINGS.values())))


def fill(rng: Generator, filling: str, water: Floats, voxel_mm: float) -> Floats:
    """The activity in a tank of `water`, for one of FILLINGS."""
    z, y, x = axes_mm(water.shape, voxel_mm)
    activity = np.full(water.shape, 1 if filling == "cold" else rng.choice([0.0, 0.1, 1.0]), np.float32)
    if filling in ("shapes", "cold"):
        for place in rng.choice(np.flatnonzero(water > 0.5), rng.integers(10, 26)):
            centre, radius = np.array(np.unravel_index(place, water.shape), float), log_uniform(rng, 5, 32) / voxel_mm
            box, share = shapes.place(rng, shapes.SHAPES[rng.integers(3)], water.shape, centre, radius)
            activity[box] += share * ((filling == "shapes") * log_uniform(rng, 1.5, 12) - activity[box])
    elif filling == "spheres":
        activity += log_uniform(rng, 3, 15) * np.sum(nema_spheres(water.shape, voxel_mm, rng.uniform(0, 7)), axis=0)
    else:
        turn, pitch_mm = rng.uniform(0, np.pi), rng.uniform(25, 80)
        across = [x * np.cos(t) + y * np.sin(t) for t in (turn, turn + np.pi / 2)]
        u, v, w = (np.sin(2 * np.pi * one / pitch_mm) for one in (*across, z))
        arms = (pitch_mm / 4 - np.minimum(*np.abs(across))) / 10
        pattern = {"rods": u + v - 1, "chessboard": u * v * w, "cross": arms, "stripes": u}[filling]
        activity += np.clip(pattern * 3 + 0.5, 0, 1) * (rng.choice([0.01, 2.0, 5.0]) - activity)
    if rng.random() < 0.6:
        activity *= 0.05 + shapes.fourier_field(rng, water.shape, 120 / voxel_mm)
    return activity * water


def random_object(rng: Generator, size: Size, voxel_mm: float) -> Phantom:
    z, y, x = axes_mm(size, voxel_mm)
    half_width_mm = min(rng.uniform(80, 170), 0.42 * size[2] * voxel_mm)
    half_depth_mm = half_width_mm * rng.choice([1, rng.uniform(0.65, 1)])
    radius = np.hypot((x - rng.normal(0, 6)) / half_width_mm, (y - rng.normal(0, 10)) / half_depth_mm)
    water = _share((1 - radius) * half_depth_mm, voxel_mm) * (z < rng.uniform(20, 250))
    activity = fill(rng, random_filling(rng), water, voxel_mm)
    return Phantom(activity, np.maximum(water, couch(size, voxel_mm, top_mm=half_depth_mm + 10)), voxel_mm)
