"""Random numbers and fields for phantoms."""

import numpy as np
import torch
from numpy.random import Generator

from photopeak.core.arrays import Floats


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def smooth_noise(rng: Generator, shape: tuple[int, ...], scale_voxels: float) -> Floats:
    """A volume of roughly unit variance that varies over `scale_voxels`."""
    coarse = rng.standard_normal([int(size / scale_voxels) + 3 for size in shape], dtype=np.float32)
    fine = torch.nn.functional.interpolate(torch.from_numpy(coarse)[None, None], size=shape, mode="trilinear")
    return fine[0, 0].numpy() * np.float32(1.8)


def blob(
    rng: Generator, shape: tuple[int, ...], centre: Floats, radius_voxels: float
) -> tuple[tuple[slice, ...], Floats]:
    """A lumpy, tilted ellipsoid: the box of the volume that holds it, and the share of each voxel that it fills."""
    reach = 2 * radius_voxels + 1
    box = tuple(slice(max(0, int(c - reach)), min(n, int(c + reach) + 1)) for c, n in zip(centre, shape, strict=True))
    offsets = np.moveaxis(np.mgrid[box], 0, -1) - centre
    stretch = np.linalg.qr(rng.standard_normal((3, 3)))[0] * np.exp(rng.uniform(-0.4, 0.4, 3))
    distance = np.linalg.norm(offsets @ stretch, axis=-1)
    outline = radius_voxels * (1 + rng.uniform(0, 0.2) * smooth_noise(rng, distance.shape, radius_voxels + 1))
    return box, np.clip(outline - distance + 0.5, 0, 1).astype(np.float32)
