"""One bed of a brain PET, from a head that is unlike those of training."""

from dataclasses import replace

import numpy as np

from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.pet.scatter import Compton
from photopeak.core.simulation.pet import Protocol, scan_and_twin
from photopeak.core.simulation.phantom import Phantom, axes_mm
from photopeak.core.simulation.random import log_uniform, smooth_noise

_SHAPE = (26, 96, 96)


def random_head(rng):
    """Shells of scalp, skull, cortex and white matter, over a face and neck, in a thin holder."""
    z, y, x = axes_mm(_SHAPE, VOXEL_MM)
    x, y = x - rng.normal(0, 4), y - rng.normal(0, 4)
    wide, long, high = rng.normal((76, 97, 72), 4)
    depth_mm = (1 - np.sqrt((x / wide) ** 2 + (y / long) ** 2 + (z / high) ** 2)) * wide
    face_mm = np.minimum((1 - np.hypot(x / (wide - 8), (y + 12) / (long - 10))) * wide, -z)
    cortex, soft = rng.uniform(3, 9), rng.uniform(0.6, 1.2)
    layers = (
        (np.maximum(depth_mm, face_mm), soft, 1.0),
        (depth_mm - 5, 0.5, 1.4),
        (depth_mm - 12, cortex * np.exp(0.2 * smooth_noise(rng, _SHAPE, 2)), 1.04),
        (depth_mm - 28 + 8 * smooth_noise(rng, _SHAPE, 3), 0.4 * cortex, 1.03),
    )
    activity, density = np.zeros((2, *_SHAPE), np.float32)
    for inside_mm, uptake, tissue in layers:
        share = np.clip(inside_mm / VOXEL_MM + 0.5, 0, 1)
        activity += share * (uptake - activity)
        density += share * (tissue - density)
    holder = (np.abs(np.hypot(x, y - long + 95) - 105) < VOXEL_MM / 2) * (y > 20) * np.float32(rng.uniform(0.2, 0.6))
    return Phantom(activity, np.maximum(density, holder), VOXEL_MM)


def head_scan(rng, phantom, tof_ps, field_mm, cut_mm):
    """The uncorrected image and its CT-corrected twin, reconstructed in `field_mm` and cut down, and their scanner."""
    scatter = Compton(rng.uniform(0.22, 0.5), rng.uniform(45, 85), 55)
    scanner = Scanner(96, field_mm, tof_ps, scatter, views=48 if tof_ps else 96)
    protocol = Protocol(log_uniform(rng, 5e5, 5e6), int(rng.integers(2, 5)), 12 if tof_ps else 16, rng.uniform(3.5, 7))
    cut = replace(scanner, field_mm=cut_mm)
    image, twin = (one * cut.field.mask for one in scan_and_twin(rng, phantom, scanner, protocol))
    return image, twin, cut
