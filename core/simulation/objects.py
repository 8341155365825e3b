"""Random test objects: water cylinders that hold shapes, rods and patterns."""

import numpy as np
from numpy.random import Generator

from photopeak.core.simulation.phantom import Phantom, axes_mm, couch
from photopeak.core.simulation.random import blob, log_uniform, smooth_noise


def random_object(rng: Generator, shape: tuple[int, int, int], voxel_mm: float) -> Phantom:
    z, y, x = axes_mm(shape, voxel_mm)
    half_width_mm = min(rng.uniform(70, 170), 0.42 * shape[2] * voxel_mm)
    half_depth_mm = half_width_mm * rng.choice([1, rng.uniform(0.65, 1)])
    y, x = y - rng.normal(0, 10), x - rng.normal(0, 6)
    radius = np.hypot(x / half_width_mm, y / half_depth_mm)
    water = np.clip((1 - radius) * half_depth_mm / voxel_mm + 0.5, 0, 1) * (z < rng.uniform(20, 250))
    activity = np.full(shape, rng.choice([0.0, 0.1, 1.0]), np.float32)

    kind = rng.choice(["shapes", "rods", "chessboard", "stripes"], p=[0.6, 0.2, 0.1, 0.1])
    if kind == "shapes":
        for place in rng.choice(np.flatnonzero(water > 0.5), rng.integers(3, 25)):
            box, share = blob(rng, shape, np.array(np.unravel_index(place, shape)), log_uniform(rng, 5, 35) / voxel_mm)
            activity[box] += share * (log_uniform(rng, 1, 12) * (rng.random() < 0.75) - activity[box])
    else:
        turn, pitch_mm = rng.uniform(0, np.pi), rng.uniform(25, 80)
        u, v = (np.sin(2 * np.pi * (x * np.cos(t) + y * np.sin(t)) / pitch_mm) for t in (turn, turn + np.pi / 2))
        pattern = {"rods": u + v - 1, "chessboard": u * v * np.sin(2 * np.pi * z / pitch_mm), "stripes": u}[kind]
        activity += np.clip(pattern * 3 + 0.5, 0, 1) * (rng.choice([0.01, 2.0, 5.0]) - activity)
    activity *= water * np.exp(rng.choice([0, 0.4]) * smooth_noise(rng, shape, 50 / voxel_mm))
    density = np.maximum(water, couch(shape, voxel_mm, top_mm=half_depth_mm + 10))
    return Phantom(activity, density.astype(np.float32), voxel_mm)
