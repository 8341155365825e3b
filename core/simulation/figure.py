"""A patient in the making, and how a labelled body is laid into a scanner to start one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from photopeak.core.arrays import Floats, Indices, Mask, blur
from photopeak.core.simulation.anatomy import VOXEL_MM, Body, Tissue
from photopeak.core.simulation.phantom import axes_mm, lowest_mm
from photopeak.core.simulation.random import log_uniform, smooth_noise

EVERYWHERE = (slice(None),)


@dataclass(frozen=True, eq=False)
class Figure:
    """Arrays are [z, y, x], and are changed in place."""

    activity: Floats
    density: Floats
    labels: Indices
    height: Floats
    """[z]: the slice of the source body that each slice shows."""
    voxel_mm: float

    def paint(self, box: tuple[slice, ...], share: Floats, activity: Floats | float, density: Floats | float) -> None:
        self.activity[box] += share * (activity - self.activity[box])
        self.density[box] += share * (density - self.density[box])

    def holds(self, *tissues: str) -> Mask:
        return holds(self.labels, *tissues)

    def soft(self, tissue: str, sigma_mm: float) -> Floats:
        return blur(self.holds(tissue).astype(np.float32), *[sigma_mm / self.voxel_mm] * 3)

    def noise(self, rng: Generator, scale_mm: float) -> Floats:
        return smooth_noise(rng, self.labels.shape, scale_mm / self.voxel_mm)

    def below_head(self, body: Body) -> Floats:
        """[z, 1, 1]: 1 on the trunk, fading to 0 over the neck."""
        brain = body.slices_with("brain")
        return np.clip(((brain[0] if len(brain) else np.inf) - 20 - self.height) / 20, 0, 1)[:, None, None]

    def back_mm(self) -> float:
        return lowest_mm(self.density, self.voxel_mm)


def holds(labels: Indices, *tissues: str) -> Mask:
    return np.array([tissue.name in tissues for tissue in Tissue])[labels]


@dataclass(frozen=True, eq=False)
class Pose:
    """Which point of a source body each voxel shows."""

    points: Floats
    """[z, y, x, (z, y, x)], in the source's voxels."""
    height: Floats
    voxel_mm: float

    def sample(self, volume: Floats | Indices | Mask, mode: str = "bilinear") -> Floats:
        grid = torch.from_numpy((self.points / (np.array(volume.shape) - 1) * 2 - 1)[..., ::-1].astype(np.float32))
        source = torch.from_numpy(volume.astype(np.float32, copy=False))[None, None]
        return torch.nn.functional.grid_sample(source, grid[None], mode, "border", align_corners=True)[0, 0].numpy()

    def labels(self, body: Body) -> Indices:
        return self.sample(body.labels, "nearest").astype(np.uint8)

    def figure(self, body: Body, uptake: Floats) -> Figure:
        hounsfield = self.sample(body.hounsfield)
        density = 1 + np.clip(hounsfield, -1000, 0) / 1000 + np.clip(hounsfield, 0, 1200) / 2000
        return Figure(self.sample(uptake[body.labels]), density, self.labels(body), self.height, self.voxel_mm)


def rough_warp(rng: Generator, shape: tuple[int, ...], voxel_mm: float) -> Floats:
    """A displacement [z, y, x, (z, y, x)] in mm, larger and less even than between real people."""
    return np.add(
        *(
            np.stack([smooth_noise(rng, shape, scale_mm / voxel_mm) for _ in range(3)], axis=-1)
            * np.float32(rng.uniform(0.2, 1) * most_mm)
            for scale_mm, most_mm in ((170, 14), (55, 4))
        )
    )


def random_pose(
    rng: Generator,
    body: Body,
    centre_slice: float,
    shape: tuple[int, ...],
    voxel_mm: float,
    warp: Callable[[Generator, tuple[int, ...], float], Floats] = rough_warp,
) -> Pose:
    """`body` around `centre_slice`, scaled, turned and warped."""
    size = log_uniform(rng, 0.82, 1.15) if rng.random() < 0.93 else rng.uniform(0.55, 0.85)
    scale = size * np.exp(rng.uniform([-0.1, -0.16, -0.1], [0.12, 0.18, 0.1]))
    turn = np.radians(rng.normal(0, [4, 1.5, 2])) + np.array([np.pi * (rng.random() < 0.03), 0, 0])
    shift_mm = rng.normal((0, 0, 0), (0, 22, 10))
    points = np.stack(np.broadcast_arrays(*axes_mm(shape, voxel_mm)), axis=-1) - shift_mm.astype(np.float32)
    points = points @ (Rotation.from_euler("xyz", turn).as_matrix() / scale).astype(np.float32)
    points += warp(rng, shape, voxel_mm)

    extent = np.array(body.labels.shape) - 1
    half = min(shape[0] * voxel_mm / VOXEL_MM / scale[0], extent[0]) / 2 * 0.85
    centre = np.array([np.clip(centre_slice, half, extent[0] - half), extent[1] / 2, extent[2] / 2])
    height = centre[0] + axes_mm(shape, voxel_mm)[0].ravel() / VOXEL_MM / scale[0]
    return Pose(points / VOXEL_MM + centre, height, voxel_mm)
