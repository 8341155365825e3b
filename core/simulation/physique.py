"""Turning one body into many: for a model that must find the outlines of the lungs and the layers round them."""

from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from scipy import fft

from photopeak.core.arrays import Floats, Mask, blur
from photopeak.core.simulation.anatomy import VOXEL_MM, Body, Tissue
from photopeak.core.simulation.figure import EVERYWHERE, Figure, Pose, holds
from photopeak.core.simulation.phantom import axes_mm
from photopeak.core.simulation.random import blob, log_uniform, smooth_noise


def _smooth(mask: Mask, sigma: float) -> Floats:
    return blur(mask.astype(np.float32), sigma, sigma, sigma)


def _even_noise(rng: Generator, shape: tuple[int, ...], scale_voxels: float, sign: int = 1) -> Floats:
    """Smooth noise that is nearly the same on the left as on the right, or with `sign` -1 nearly opposite."""
    noise = blur(smooth_noise(rng, shape, scale_voxels), *[scale_voxels / 5] * 3)
    return noise + noise[..., ::-1] * np.float32(sign * rng.uniform(0.3, 0.9))


def even_warp(rng: Generator, shape: tuple[int, ...], voxel_mm: float) -> Floats:
    """People are smooth and nearly symmetrical, which is much of what tells where a lung ends."""
    warp = np.stack([_even_noise(rng, shape, 150 / voxel_mm, sign) for sign in (1, 1, -1)], axis=-1)
    finer = np.stack([_even_noise(rng, shape, 60 / voxel_mm, sign) for sign in (1, 1, -1)], axis=-1)
    return warp * np.float32(rng.uniform(2, 8)) + finer * np.float32(rng.uniform(0, 2))


def _near_diaphragm(body: Body, height: Floats) -> Floats:
    """[z, 1, 1]: how much of the diaphragm's motion each slice shares."""
    if not len(lungs := body.slices_with("lung")):
        return np.zeros((len(height), 1, 1), np.float32)
    share = np.interp((height - lungs[0]) * VOXEL_MM, (-200, -30, 80, 230), (0, 1, 1, 0))
    return share[:, None, None].astype(np.float32)


def breathed(rng: Generator, pose: Pose, body: Body) -> Pose:
    """With the diaphragm slid along the ribs and more or less domed, and the organs moved about inside the wall."""
    labels = pose.labels(body)
    organs = _smooth(holds(labels, "lung", "heart", "blood_pool", "liver", "spleen", "stomach_bowel", "kidney"), 1.3)
    inside = np.clip(2.5 * organs - 0.75, 0, 1)
    deep = inside * np.clip(2.2 * blur(organs, 3.5, 3.5) - 1, 0, 1)
    down_mm = rng.uniform(-20, 30) + rng.uniform(4, 11) * smooth_noise(rng, labels.shape, 130 / pose.voxel_mm)
    moved_mm = np.stack([deep * smooth_noise(rng, labels.shape, 65 / pose.voxel_mm) for _ in range(3)], axis=-1)
    moved_mm *= rng.uniform(0, 6)
    moved_mm += (deep * _smooth(holds(labels, "heart", "blood_pool"), 4))[..., None] * rng.normal(0, (10, 8, 16))
    moved_mm[..., 0] += (inside * down_mm + deep * rng.uniform(-22, 12)) * _near_diaphragm(body, pose.height)
    return replace(pose, points=pose.points + moved_mm / VOXEL_MM)


def grown(rng: Generator, pose: Pose, body: Body) -> Pose:
    """With each tissue swollen or wasted by its own amount, and the others pushed aside."""
    labels = pose.labels(body)
    growth = np.zeros(labels.shape, np.float32)
    for tissues, factors in ((("fat",), (0.45, 2.0)), (("soft_tissue", "muscle"), (0.9, 2.5))):
        share = _smooth(holds(labels, *tissues), 0.8)
        factor = log_uniform(rng, *factors) * np.exp(0.17 * _even_noise(rng, labels.shape, 130 / pose.voxel_mm))
        # Thin layers differ most between people. Bulk that doubled would fit no scanner.
        growth += share * np.clip(1.3 - 1.3 * blur(share, 4, 4, 4), 0.15, 1) * (factor - 1)
    for tissues, mean, spread in ((("lung",), 0.04, 0.12), (("heart", "blood_pool"), -0.1, 0.2), (("liver",), 0, 0.1)):
        uneven = 0.08 * smooth_noise(rng, labels.shape, 110 / pose.voxel_mm)
        growth += _smooth(holds(labels, *tissues), 0.8) * (rng.normal(mean, spread) + uneven)
    inside = _smooth(labels > 0, 0.8)
    growth -= 0.5 * inside * growth.sum() / (inside.sum() + 1)
    return replace(pose, points=_swollen(pose.points, blur(np.clip(growth, -0.55, 1.6), 1.5, 0, 0)))


def _swollen(values: Floats, growth: Floats) -> Floats:
    """`values` [z, y, x, any] after each slice has gained `growth` of its area at each place, without a twist.

    The displacement is the gradient of a potential whose Laplacian is the growth.
    """
    size = growth.shape[1]
    ky, kx = 2 * np.pi * fft.fftfreq(size)[:, None], 2 * np.pi * fft.rfftfreq(size)
    potential = fft.rfft2(growth) / -np.maximum(ky**2 + kx**2, 1e-9).astype(np.float32)
    _, y, x = axes_mm(growth.shape, 1)
    mean = growth.mean(axis=(1, 2), keepdims=True)
    moved = [
        fft.irfft2(1j * k.astype(np.float32) * potential, (size, size)) + mean * at / 2 for k, at in ((kx, x), (ky, y))
    ]
    target = torch.from_numpy(np.stack(np.broadcast_arrays(x, y), axis=-1) * 2 / size)
    shift = torch.from_numpy(np.stack(moved, axis=1) * 2 / size)

    def at(field: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.grid_sample(field, places, "bilinear", "border", False).movedim(1, -1)

    source = target.expand(len(growth), -1, -1, -1)
    for _ in range(7):
        source = (source + target - at(shift, source)) / 2
    return at(torch.from_numpy(values.astype(np.float32)).movedim(-1, 1), source).numpy()


def with_one_blood(rng: Generator, uptake: Floats) -> Floats:
    """The heart's chambers, the great vessels and the lungs hold one blood, so their uptakes mostly go together."""
    if rng.random() < 0.25:
        return uptake
    tied = uptake.copy()
    blood = np.sqrt(uptake[Tissue["lung"]] / 0.27 * 2.1 * uptake[Tissue["muscle"]]) * np.exp(rng.normal(0, 0.17))
    tied[[Tissue["blood_pool"], Tissue["heart"]]] = blood, blood * rng.uniform(0.9, 1.3)
    return tied


def vary_wall(rng: Generator, figure: Figure, body: Body, uptake: Floats) -> None:
    """Give muscle and marrow their uneven uptake, run fat between the muscles, and perhaps add breasts."""
    lean, bone = figure.soft("soft_tissue", 2.5) + figure.soft("muscle", 2.5), figure.soft("bone", 2.5)
    patches = rng.uniform(0.05, 0.3) * figure.noise(rng, 55) + rng.uniform(-0.15, 0.4)
    marrow = np.clip(3 * figure.soft("bone", 8) - 0.7, 0, 1) * rng.uniform(0, 0.8) + 0.25 * figure.noise(rng, 90)
    figure.activity[:] *= np.exp(lean * patches + bone * (marrow + rng.uniform(-0.2, 0.3)))
    bulk = np.clip(4 * blur(lean, 1.3, 1.3, 1.3) - 2.6, 0, 1) * lean
    planes = np.clip(1.3 - np.abs(figure.noise(rng, 45)) / rng.uniform(0.1, 0.5), 0, 1)
    figure.paint(EVERYWHERE, bulk * planes * rng.uniform(0.3, 1), uptake[Tissue["fat"]], 0.92)
    figure.density[:] += np.maximum(figure.density - 1.03, 0) * bone * rng.uniform(-0.4, 0.4)
    if rng.random() < 0.3 and len(lungs := body.slices_with("lung")) > 35:
        _add_breasts(rng, figure, uptake, int(np.abs(figure.height - lungs[0] - rng.uniform(18, 32)).argmin()))


def _add_breasts(rng: Generator, figure: Figure, uptake: Floats, level: int) -> None:
    solid, radius = figure.density > 0.5, rng.uniform(45, 80) / figure.voxel_mm
    if len(columns := np.flatnonzero(solid[level].any(axis=0))) < 20:
        return
    glandular, apart = rng.random(), rng.uniform(0.25, 0.36)
    tissue = uptake[Tissue["fat"]] + glandular * 1.3 * uptake[Tissue["soft_tissue"]]
    for column in np.quantile(columns, (0.5 - apart, 0.5 + apart)).astype(int):
        if rng.random() < 0.92:
            centre = np.array([level, solid[level, :, column].argmax() + rng.uniform(0.3, 0.6) * radius, column])
            box, share = blob(rng, solid.shape, centre, radius)
            share *= (figure.labels[box] == 0) | holds(figure.labels[box], "fat")
            core = np.clip(4 * blur(share, 1.5, 1.5, 1.5) - 2.6, 0, 1)
            figure.paint(box, share, uptake[Tissue["fat"]] * (1 - core) + tissue * core, 0.92 + 0.1 * glandular * core)
            figure.labels[box][share > 0.5] = Tissue["fat"]


def vary_lungs(rng: Generator, figure: Figure, uptake: Floats) -> None:
    """Fill the lungs with tissue that settles towards the back and thickens at the roots, and perhaps with fluid."""
    if (inside := figure.holds("lung")).sum() < 50:
        return
    _, y, x = axes_mm(inside.shape, figure.voxel_mm)
    y, x = (axis - (axis * inside).sum() / inside.sum() for axis in (y, x))
    usual = float(np.median(figure.density[inside]))
    share = np.clip((1 - figure.density) / (1 - min(usual, 0.5)), 0, 1)
    share *= np.clip(4 * figure.soft("lung", 4), 0, 1)
    fill = np.exp(y * rng.uniform(0, 0.004) + rng.uniform(0.03, 0.2) * figure.noise(rng, 45))
    roots = np.exp(-((np.abs(x) - 45) ** 2 + y**2) / 2 / 32**2) * np.clip(figure.noise(rng, 11) + 0.3, 0, 2)
    tissue = np.minimum(log_uniform(rng, 0.13, 0.38) * fill + rng.uniform(0, 0.25) * roots, 1)
    per_gram = uptake[Tissue["lung"]] / 0.27 * log_uniform(rng, 0.65, 1.35)
    # What is not lung in a voxel at its edge, or on a vessel, keeps what it has.
    figure.density[:] += share * (tissue - usual)
    whole = figure.soft("lung", 2)
    figure.paint(EVERYWHERE, whole, per_gram * figure.density, figure.density)
    if rng.random() < 0.08:
        level_mm = rng.uniform(10, 70) + 8 * figure.noise(rng, 90)
        fluid = share * np.clip((y - level_mm) / figure.voxel_mm, 0, 1) * (x * rng.integers(-1, 2) >= 0)
        figure.paint(EVERYWHERE, fluid, uptake[Tissue["soft_tissue"]] * log_uniform(rng, 0.5, 2), 1.0)


def blur_by_breathing(rng: Generator, figure: Figure, body: Body) -> None:
    organs = _smooth(figure.holds("lung", "heart", "liver", "spleen"), 1.0)
    moving = np.clip(2 * organs - 0.6, 0, 1) * _near_diaphragm(body, figure.height)
    sigma = rng.uniform(1, 8) / figure.voxel_mm
    figure.paint(EVERYWHERE, moving, blur(figure.activity, sigma, 0, 0), blur(figure.density, sigma, 0, 0))


def flatten_back(rng: Generator, figure: Figure) -> None:
    _, y, x = axes_mm(figure.labels.shape, figure.voxel_mm)
    surface_mm = figure.back_mm() - rng.uniform(0, 16) - rng.uniform(0, 30) * (x / 220) ** 2
    above = np.clip((surface_mm - y) / figure.voxel_mm + 0.5, 0, 1)
    figure.paint(EVERYWHERE, 1 - above, 0.0, 0.0)
    figure.labels[:] *= above > 0.5
