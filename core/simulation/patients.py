"""Random patients: a labelled body reshaped, laid on a couch and given a tracer."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from scipy.spatial.transform import Rotation

from photopeak.core.arrays import Floats, Indices, Mask, blur
from photopeak.core.simulation.anatomy import VOXEL_MM, Body, Tissue
from photopeak.core.simulation.phantom import Phantom, axes_mm, couch
from photopeak.core.simulation.random import blob, log_uniform, smooth_noise


@dataclass(frozen=True, eq=False)
class _Figure:
    """A patient in the making. The steps below change its arrays in place."""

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
        return np.isin(self.labels, [Tissue[name] for name in tissues])


def random_patient(
    rng: Generator,
    body: Body,
    uptake: Floats,
    centre_slice: float,
    shape: tuple[int, int, int],
    voxel_mm: float,
    *,
    vary_outlines: bool = False,
) -> Phantom:
    """`body` around `centre_slice`, with `uptake` indexed by `Tissue`.

    `vary_outlines` also changes the size and density of the lungs, builds up muscle and fat, and flattens the back,
    for a model that must find them.
    """
    figure = _reshape(rng, body, uptake, centre_slice, shape, voxel_mm)
    if vary_outlines:
        _build_up(rng, figure, body, uptake)
        _inflate_lungs(rng, figure, uptake)
        _flatten_back(rng, figure)
    _vary_organs(rng, figure, uptake)
    if vary_outlines:
        _thin_lungs(rng, figure)
    _add_arms(rng, figure, body, uptake)
    _add_lesions(rng, figure)
    texture = sum(rng.uniform(0.03, 0.2) * smooth_noise(rng, shape, mm / voxel_mm) for mm in (18, 70))
    density = np.maximum(figure.density, _random_couch(rng, figure))
    return Phantom(figure.activity * np.exp(texture, dtype=np.float32), density, voxel_mm, figure.labels)


def _reshape(
    rng: Generator, body: Body, uptake: Floats, centre_slice: float, shape: tuple[int, int, int], voxel_mm: float
) -> _Figure:
    size = log_uniform(rng, 0.82, 1.15) if rng.random() < 0.93 else rng.uniform(0.55, 0.85)
    scale = size * np.exp(rng.uniform([-0.1, -0.16, -0.1], [0.12, 0.18, 0.1]))
    turn = np.radians(rng.normal(0, [4, 1.5, 2])) + np.array([np.pi * (rng.random() < 0.03), 0, 0])
    shift_mm = rng.normal((0, 0, 0), (0, 22, 10))
    points = np.stack(np.broadcast_arrays(*axes_mm(shape, voxel_mm)), axis=-1) - shift_mm.astype(np.float32)
    points = points @ (Rotation.from_euler("xyz", turn).as_matrix() / scale).astype(np.float32)
    for scale_mm, most_mm in ((170, 14), (55, 4)):
        warp = np.stack([smooth_noise(rng, shape, scale_mm / voxel_mm) for _ in range(3)], axis=-1)
        points += np.float32(rng.uniform(0.2, 1) * most_mm) * warp

    extent = np.array(body.labels.shape) - 1
    half = min(shape[0] * voxel_mm / VOXEL_MM / scale[0], extent[0]) / 2 * 0.85
    centre = np.array([np.clip(centre_slice, half, extent[0] - half), extent[1] / 2, extent[2] / 2])
    grid = torch.from_numpy(((points / VOXEL_MM + centre) / extent * 2 - 1)[..., ::-1].astype(np.float32))

    def sample(volume: Floats | Indices, mode: str = "bilinear") -> Floats:
        source = torch.from_numpy(volume.astype(np.float32, copy=False))[None, None]
        return torch.nn.functional.grid_sample(source, grid[None], mode, "border", align_corners=True)[0, 0].numpy()

    hounsfield, labels = sample(body.hounsfield), sample(body.labels, "nearest").astype(np.uint8)
    density = 1 + np.clip(hounsfield, -1000, 0) / 1000 + np.clip(hounsfield, 0, 1200) / 2000
    height = centre[0] + axes_mm(shape, voxel_mm)[0].ravel() / VOXEL_MM / scale[0]
    figure = _Figure(sample(uptake[body.labels]), density, labels, height, voxel_mm)

    fat_mm = rng.choice([0, 8, 28], p=[0.4, 0.4, 0.2]) * rng.random() * np.exp(0.4 * smooth_noise(rng, shape, 40))
    if len(brain := body.slices_with("brain")):
        fat_mm *= np.clip((brain[0] - 20 - height) / 20, 0, 1)[:, None, None]
    outside_mm = sample(body.outside_mm)
    filled = np.clip((np.minimum(fat_mm, 45) - outside_mm) / voxel_mm + 0.5, 0, 1) * (outside_mm > -voxel_mm)
    np.maximum(figure.density, 0.92 * filled, out=figure.density, casting="unsafe")
    np.maximum(figure.activity, uptake[Tissue["fat"]] * filled, out=figure.activity, casting="unsafe")
    skin = np.clip(1 - np.abs(fat_mm - outside_mm - 2) / voxel_mm, 0, 1)
    figure.activity[:] += skin * uptake[Tissue["soft_tissue"]] * rng.uniform(0, 2.5) / voxel_mm
    return figure


def _build_up(rng: Generator, figure: _Figure, body: Body, uptake: Floats) -> None:
    """Thicken the body's wall, and lay it out anew as muscle of patchy uptake under fat.

    Without correction such muscle is as bright as lung, and the source bodies have little of it.
    """
    shape, voxel_mm, everywhere = figure.labels.shape, figure.voxel_mm, (slice(None),)

    def uneven(spread: float, scale_mm: float) -> Floats:
        return np.exp(np.float32(spread) * smooth_noise(rng, shape, scale_mm / voxel_mm))

    below_head = np.ones((shape[0], 1, 1), np.float32)
    if len(brain := body.slices_with("brain")):
        below_head[:, 0, 0] = np.clip((brain[0] - 20 - figure.height) / 20, 0, 1)
    inside = np.stack([ndimage.binary_fill_holes(plane) for plane in (figure.density > 0.5) | (figure.labels > 0)])
    signed = [ndimage.distance_transform_edt(one) - ndimage.distance_transform_edt(~one) - one + 0.5 for one in inside]
    old_mm = (
        blur(np.where(inside.any(axis=(1, 2), keepdims=True), signed, -30).astype(np.float32), 0.7, 0.7, 0.7) * voxel_mm
    )
    added_mm = rng.choice([0, 10, 22], p=[0.35, 0.4, 0.25]) * rng.uniform(0.3, 1) * np.minimum(uneven(0.5, 130), 2)
    depth_mm = old_mm + added_mm * below_head

    fat, muscle = (
        uptake[Tissue["fat"]] * log_uniform(rng, 0.6, 1.2),
        uptake[Tissue["muscle"]] * log_uniform(rng, 0.8, 1.7),
    )
    if rng.random() < 0.75:
        wall = (figure.holds("air", "fat", "soft_tissue", "muscle") & (depth_mm > -voxel_mm)) * below_head
        lean = np.clip((depth_mm - log_uniform(rng, 5, 30) * uneven(0.4, 110)) / voxel_mm + 0.5, 0, 1)
        lean *= np.clip(smooth_noise(rng, shape, 22 / voxel_mm) + rng.uniform(1, 3), 0, 1)
        filled, skin = np.clip(depth_mm / voxel_mm + 0.5, 0, 1), np.clip(1 - np.abs(depth_mm - 2) / voxel_mm, 0, 1)
        activity = filled * (fat + lean * (muscle * uneven(rng.uniform(0.1, 0.35), 55) - fat))
        activity += skin * uptake[Tissue["soft_tissue"]] * rng.uniform(0, 2.2) / voxel_mm
        share = wall * np.clip((rng.uniform(35, 65) - old_mm) / 15, 0, 1)
        figure.paint(everywhere, share, activity, filled * (0.92 + 0.13 * lean))


def _inflate_lungs(rng: Generator, figure: _Figure, uptake: Floats) -> None:
    """Let the lungs press on the diaphragm and the heart, and fill the space between them with blood."""
    if (lung := figure.holds("lung")).sum() < 50:
        return
    shape, voxel_mm = lung.shape, figure.voxel_mm
    left, right = (np.maximum.accumulate(lung[..., ::way], axis=2)[..., ::way] for way in (1, -1))
    between = left & right & figure.holds("soft_tissue") & (blur(lung.astype(np.float32), 1, 6, 6) > 0.25)
    blood = uptake[Tissue["blood_pool"]] * np.clip(1 + 0.4 * smooth_noise(rng, shape, 35 / voxel_mm), 0.3, 3)
    figure.paint((slice(None),), blur(between.astype(np.float32), 0.6, 0.6, 0.6), blood, figure.density)

    reach_mm = rng.choice([0, 12, 30], p=[0.35, 0.35, 0.3]) * rng.uniform(0.4, 1)
    reach = reach_mm / voxel_mm * np.clip(1 + 0.5 * smooth_noise(rng, shape, 110 / voxel_mm), 0, 2)
    away = ndimage.distance_transform_edt(~lung, sampling=(rng.uniform(0.5, 1), 1, 1))
    # The ribs hold them in: they grow only where there is lung at that level or nearer the head.
    cage = np.maximum.accumulate(lung[::-1], axis=0)[::-1]
    cage = ndimage.binary_dilation(cage, np.ones((1, 3, 3), bool) if rng.random() < 0.25 else np.ones((1, 1, 1), bool))
    heart = blur(figure.holds("heart").astype(np.float32), 1.5, 1.5, 1.5)
    give = figure.holds("heart") & (heart < rng.uniform(0.3, 0.85))
    depth = np.stack([ndimage.distance_transform_edt(plane > 0) for plane in figure.labels])
    firm = (figure.holds("heart", "blood_pool", "bone") & ~give) | between | (depth < 16 / voxel_mm) | ~(cage | give)
    room = 1 - blur(firm.astype(np.float32), 0.5, 0.5, 0.5)
    grown = (np.clip(reach - away + 0.5, 0, 1) * room * ~ndimage.binary_erosion(lung)).astype(np.float32)
    figure.paint((slice(None),), grown, uptake[Tissue["lung"]], float(np.median(figure.density[lung])))
    figure.labels[grown > 0.5] = Tissue["lung"]


def _thin_lungs(rng: Generator, figure: _Figure) -> None:
    """Emphysema or a deep breath leaves less tissue, and a late scan less tracer in its blood."""
    lung, tissue = blur(figure.holds("lung").astype(np.float32), 0.4, 0.4, 0.4), rng.uniform(0.5, 1)
    figure.paint((slice(None),), lung, figure.activity * tissue * log_uniform(rng, 0.6, 1.4), figure.density * tissue)


def _flatten_back(rng: Generator, figure: _Figure) -> None:
    _, y, x = axes_mm(figure.labels.shape, figure.voxel_mm)
    surface_mm = _back_mm(figure) - rng.uniform(0, 22) - rng.uniform(0, 30) * (x / 220) ** 2
    above = np.clip((surface_mm - y) / figure.voxel_mm + 0.5, 0, 1)
    figure.paint((slice(None),), 1 - above, 0.0, 0.0)
    figure.labels[:] *= above > 0.5


def _back_mm(figure: _Figure) -> float:
    rows = np.flatnonzero(((figure.density > 0.5).sum(axis=2) > 3).any(axis=0))
    return axes_mm(figure.labels.shape, figure.voxel_mm)[1].ravel()[rows[-1]] if len(rows) else 100.0


def _vary_organs(rng: Generator, figure: _Figure, uptake: Floats) -> None:
    """Add what the labels lack: lung texture, the heart's wall, the kidney's cortex, patchy bowel and gas."""
    shape, voxel_mm, everywhere = figure.labels.shape, figure.voxel_mm, (slice(None),)

    def soft(tissue: str, sigma_mm: float) -> Floats:
        return blur(figure.holds(tissue).astype(np.float32), *[sigma_mm / voxel_mm] * 3)

    if figure.holds("lung").any():
        lung, y = soft("lung", 2), axes_mm(shape, voxel_mm)[1]
        # Blood settles towards the back, and uptake follows the tissue that is there.
        fill = np.exp(y * rng.uniform(0, 0.004) + rng.uniform(0.03, 0.2) * smooth_noise(rng, shape, 30 / voxel_mm))
        typical = rng.uniform(0.15, 0.42)
        vessels = np.clip(figure.density - np.median(figure.density[lung > 0.5]), 0, None)
        per_gram = uptake[Tissue["lung"]] / 0.27
        tissue = np.minimum(typical * fill + vessels, 1)
        figure.paint(everywhere, lung, per_gram * tissue, tissue)
    if figure.holds("heart").any() and rng.random() < 0.5:
        heart, patches = soft("heart", 9), smooth_noise(rng, shape, 60 / voxel_mm)
        wall = np.clip(1 - np.abs(heart - 0.72) / 0.2, 0, 1) * np.clip(patches + 0.5, 0, 1)
        figure.activity[:] += wall * log_uniform(rng, 0.5, 10)
    if figure.holds("kidney").any():
        figure.activity[:] *= 1 + rng.uniform(-0.8, 0.6) * np.clip((soft("kidney", 7) - 0.6) / 0.3, 0, 1)
    if (bowel := figure.holds("stomach_bowel")).any():
        patches = smooth_noise(rng, shape, 28 / voxel_mm)
        figure.activity[bowel] *= np.exp(rng.uniform(0.2, 0.9) * patches[bowel] - 0.2)
        figure.paint(everywhere, bowel * np.clip(-patches - rng.uniform(0.6, 2), 0, 1), 0.0, 0.0)


def _add_arms(rng: Generator, figure: _Figure, body: Body, uptake: Floats) -> None:
    """Lay arms beside the trunk or raise them beside the head."""
    lungs, down = body.slices_with("lung"), rng.random() < 0.3
    whole_chest = len(lungs) > 0 and lungs[-1] < len(body.labels) - 4
    from_shoulder_mm = (figure.height - (lungs[-1] - 8 if whole_chest else len(body.labels) + 30)) * VOXEL_MM
    along_mm = (-from_shoulder_mm if down else from_shoulder_mm)[:, None, None]
    _, y, x = axes_mm(figure.labels.shape, figure.voxel_mm)
    solid = figure.density > 0.5
    if not solid.any() or along_mm.max() < 0:
        return
    radius_mm = rng.uniform(36, 58) * np.interp(along_mm, (-30, 0, 300, 600, 750, 760), (0, 1, 0.85, 0.55, 0.5, 0))
    middle_mm, rise = float((solid * y).sum() / solid.sum()), rng.uniform(-0.1 if down else -0.45, 0.08)
    for side in (-1, 1):
        flank_mm = np.median((solid * x * side).max(axis=(1, 2)))
        out_mm = flank_mm + rng.uniform(15, 55) if down else rng.uniform(125, 175) + along_mm * rng.uniform(-0.1, 0.1)
        distance_mm = np.hypot(x - side * out_mm, y - middle_mm - rng.uniform(-10, 35) - rise * along_mm)
        share = np.clip((radius_mm - distance_mm) / figure.voxel_mm, 0, 1) * ~(solid | (figure.labels > 0))
        layers = np.digitize(distance_mm / (radius_mm + 1e-3), (0.25, rng.uniform(0.6, 0.9)))
        tissues = uptake[[Tissue["bone"], Tissue["muscle"], Tissue["fat"]]] * (0.6, 1, 1.2)
        figure.paint((slice(None),), share, tissues[layers], np.array([1.3, 1.04, 0.93])[layers])


def _add_lesions(rng: Generator, figure: _Figure) -> None:
    """Scatter tumours, collapsed lung and unnamed organs, hot and cold."""
    inside = np.clip(figure.density * 2, 0, 1) * (figure.labels > 0) + figure.holds("lung")
    kinds = (  # Where, how many on average, radius in mm, uptake.
        (figure.labels > 0, rng.choice([1, 4, 14]), (4, 20), (2, 30)),
        (figure.holds("soft_tissue", "stomach_bowel"), 2, (12, 42), (0.4, 5)),
        (figure.holds("liver", "bone"), rng.choice([0, 1, 6]), (5, 26), (1, 40)),
        (figure.holds("lung"), 1.2, (5, 36), (0.7, 14)),
    )
    for where, count, radii_mm, uptakes in kinds:
        places = np.flatnonzero(where)
        for place in rng.choice(places, rng.poisson(count)) if len(places) else ():
            centre = np.array(np.unravel_index(place, where.shape)) + rng.uniform(-0.5, 0.5, 3)
            box, share = blob(rng, where.shape, centre, log_uniform(rng, *radii_mm) / figure.voxel_mm)
            tissue = np.maximum(figure.density[box], 1)
            figure.paint(box, share * np.minimum(inside[box], 1), log_uniform(rng, *uptakes), tissue)


def _random_couch(rng: Generator, figure: _Figure) -> Floats:
    dish_mm, board = rng.uniform(0, 45), rng.random() < 0.3
    return couch(
        figure.labels.shape,
        figure.voxel_mm,
        top_mm=_back_mm(figure) + rng.uniform(0, 25) - (0 if board else dish_mm * 0.7),
        width_mm=rng.uniform(380, 500),
        depth_mm=rng.uniform(25, 85),
        dish_mm=dish_mm,
        shell_g_per_cm2=log_uniform(rng, 0.15, 0.7),
        foam=rng.uniform(0.02, 0.12),
        board_g_per_cm2=rng.uniform(0.3, 1.3) * board,
    )
