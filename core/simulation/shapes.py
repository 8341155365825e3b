"""Random solid shapes, and random fields to fill them with."""

from collections.abc import Callable
from itertools import product

import numpy as np
from numpy.random import Generator
from scipy import special
from scipy.spatial.transform import Rotation

from photopeak.core.arrays import Floats

Shape = Callable[[Generator, Floats], Floats]
"""Given points [..., 3] in units of its radius, says about how far inside each one is."""


def _polar(points: Floats) -> tuple[Floats, Floats, Floats]:
    """The distance, the angle from the pole, and the angle round it."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.linalg.norm(points, axis=-1), np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)


def harmonic(rng: Generator, points: Floats) -> Floats:
    """A sphere perturbed by spherical harmonics."""
    distance, polar, azimuth = _polar(points)
    outline = np.zeros_like(distance)
    for degree in rng.integers(2, 7, 5):
        wave = special.sph_harm_y(degree, rng.integers(degree + 1), polar, azimuth + rng.uniform(0, 2 * np.pi))
        outline += rng.normal(0, 0.4) * wave.real
    return np.exp(outline) - distance


def superformula(rng: Generator, points: Floats) -> Floats:
    """Gielis' curve of one angle, times another of the other."""

    def curve(angle: Floats) -> Floats:
        turned, (root, first, second) = rng.integers(2, 8) * angle / 4, rng.uniform((1, 0.6, 0.6), (5, 5, 5))
        return (np.abs(np.cos(turned)) ** first + np.abs(np.sin(turned)) ** second) ** (-1 / root)

    distance, polar, azimuth = _polar(points)
    return curve(polar) * (1 + (curve(azimuth) - 1) * np.sin(polar)) - distance


def perlin(rng: Generator, points: Floats) -> Floats:
    """A ball eaten into by gradient noise."""
    gradients, scaled = rng.standard_normal((8, 8, 8, 3)), points * rng.uniform(0.6, 1.6) + rng.random(3)
    cells, within = np.floor(scaled).astype(int), scaled % 1
    fade = within**3 * (within * (6 * within - 15) + 10)
    noise = np.zeros(points.shape[:-1])
    for corner in product((0, 1), repeat=3):
        gradient = gradients[tuple(np.moveaxis((cells + corner) % 8, -1, 0))]
        noise += np.where(corner, fade, 1 - fade).prod(axis=-1) * (gradient * (within - corner)).sum(axis=-1)
    return 1 + rng.uniform(0.4, 1) * noise - np.linalg.norm(points, axis=-1)


SHAPES: tuple[Shape, ...] = (harmonic, superformula, perlin)


def place(
    rng: Generator, shape: Shape, size: tuple[int, ...], centre: Floats, radius_voxels: float
) -> tuple[tuple[slice, ...], Floats]:
    """A shape turned at random: the box of the volume that holds it, and the share of each voxel that it fills."""
    reach = 1.8 * radius_voxels + 1
    box = tuple(slice(max(0, int(c - reach)), min(n, int(c + reach) + 1)) for c, n in zip(centre, size, strict=True))
    points = (np.moveaxis(np.mgrid[box], 0, -1) - centre) @ Rotation.from_quat(rng.standard_normal(4)).as_matrix()
    inside = np.minimum(shape(rng, points / radius_voxels) * radius_voxels, reach - np.linalg.norm(points, axis=-1))
    return box, np.clip(inside + 0.5, 0, 1).astype(np.float32)


def fourier_field(rng: Generator, size: tuple[int, ...], period_voxels: float, cutoff: int = 8) -> Floats:
    """A random Fourier series whose terms fall as the squared frequency to the power 0.9, scaled to 0..1."""
    orders = np.arange(-cutoff, cutoff + 1)
    squared = orders[:, None, None] ** 2 + orders[:, None] ** 2 + orders**2
    terms = rng.standard_normal(squared.shape) * np.exp(2j * np.pi * rng.random(squared.shape))
    terms /= np.maximum(squared, 1) ** 0.9
    for length in size:
        terms = np.tensordot(terms, np.exp(2j * np.pi * np.outer(orders, np.arange(length)) / period_voxels), (0, 0))
    return ((terms.real - terms.real.min()) / np.ptp(terms.real)).astype(np.float32)
