"""Findings that change both uptake and density, which a model must not mistake for one another."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats, blur
from photopeak.core.simulation.figure import Figure
from photopeak.core.simulation.random import blob, log_uniform


def _trail(
    rng: Generator, shape: tuple[int, ...], centre: Floats, heading: Floats, radius: float, steps: int
) -> Iterator[tuple[tuple[slice, ...], Floats]]:
    """Overlapping blobs along a wandering path, in voxels."""
    for _ in range(steps):
        yield blob(rng, shape, centre, radius * rng.uniform(0.7, 1.1))
        heading = heading / np.linalg.norm(heading) + rng.normal(0, 0.4, 3)
        centre = np.clip(centre + 1.2 * radius * heading, 0, np.array(shape) - 1)


def add_gas(rng: Generator, figure: Figure) -> None:
    """Fill runs of bowel with gas. It rises, so most lies at the front. Some runs have a wall that takes up tracer."""
    if len(places := np.argwhere(figure.holds("stomach_bowel"))) < 200:
        return
    room = np.clip(6 * figure.soft("stomach_bowel", 7) - 0.8, 0, 1) * figure.holds("stomach_bowel", "fat")
    for _ in range(rng.poisson(rng.choice([0.5, 3, 7]) * min(len(places) / 4000, 1))):
        centre = min(rng.choice(places, 3), key=lambda place: place[1]).astype(float)
        radius, heading = log_uniform(rng, 7, 28) / figure.voxel_mm, rng.normal(0, (1, 0.4, 1))
        run = list(_trail(rng, room.shape, centre, heading, radius, int(rng.integers(1, 7))))
        avid, uptake = rng.random() < 0.3, log_uniform(rng, 1.5, 9)
        for box, share in run if avid else ():
            figure.paint(box, share * room[box], uptake, 1.0)
        patches = np.clip(figure.noise(rng, 25) + rng.uniform(-0.8, 1.2), 0, 1) if avid else np.ones_like(room)
        for box, share in run:
            figure.paint(box, share**2 * room[box] * patches[box], 0.0, 0.0)


def add_central_tumours(rng: Generator, figure: Figure) -> None:
    """Grow masses and chains of nodes from the lungs' roots, where most large lung tumours lie."""
    lung, middle = figure.soft("lung", 6), figure.soft("blood_pool", 12) + figure.soft("heart", 12)
    if len(places := np.argwhere((lung > 0.3) & (lung < 0.8) & (middle > 0.15))) < 50:
        return
    room = np.clip(3 * figure.soft("lung", 3) + 4 * middle - 0.7, 0, 1) * ~figure.holds("bone", "heart", "liver", "air")
    for _ in range(rng.poisson(rng.choice([0.3, 2]))):
        radius, uptake = log_uniform(rng, 7, 26) / figure.voxel_mm, log_uniform(rng, 1.5, 14)
        centre, heading = rng.choice(places).astype(float), rng.normal(0, 1, 3)
        for box, share in _trail(rng, room.shape, centre, heading, radius, int(rng.integers(1, 6))):
            figure.paint(box, share * room[box], uptake * log_uniform(rng, 0.6, 1.3), 1.03)


def add_nodules(rng: Generator, figure: Figure) -> None:
    """Seed the lungs with tumours a voxel or three across. Their own density is much of their correction."""
    places = np.argwhere(figure.holds("lung"))
    for place in rng.choice(places, rng.poisson(rng.choice([0, 2, 6]))) if len(places) > 500 else ():
        radius = log_uniform(rng, 3.5, 11) / figure.voxel_mm
        box, share = blob(rng, figure.labels.shape, place + rng.uniform(-0.5, 0.5, 3), radius)
        figure.paint(box, share, log_uniform(rng, 1.5, 16), 1.03)


def add_spills(rng: Generator, figure: Figure) -> None:
    """Now and then add what outshines the whole body: a leak at the injection site, a full bladder, or a urine bag."""
    solid = blur((figure.density > 0.5).astype(np.float32), *[15 / figure.voxel_mm] * 3)
    kinds = (  # Chance, where, radius in mm, uptake.
        (0.06, (solid > 0.5) & (solid < 0.7), (5, 16), (30, 1500)),
        (0.4, figure.holds("bladder"), (20, 42), (15, 100)),
        (0.03, (solid > 0.01) & (solid < 0.1), (15, 40), (10, 80)),
    )
    for chance, where, radii_mm, uptakes in kinds:
        if rng.random() < chance and len(places := np.argwhere(where)):
            box, share = blob(
                rng, where.shape, rng.choice(places).astype(float), log_uniform(rng, *radii_mm) / figure.voxel_mm
            )
            figure.paint(box, share, log_uniform(rng, *uptakes), 1.0)
