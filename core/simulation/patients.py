"""Random patients: a labelled body reshaped, laid on a couch and given a tracer."""

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats
from photopeak.core.simulation import disease, physique
from photopeak.core.simulation.anatomy import VOXEL_MM, Body, Tissue
from photopeak.core.simulation.figure import EVERYWHERE, Figure, Pose, random_pose, rough_warp
from photopeak.core.simulation.mending import mended
from photopeak.core.simulation.phantom import Phantom, axes_mm, couch
from photopeak.core.simulation.random import blob, log_uniform


def random_patient(
    rng: Generator, body: Body, uptake: Floats, centre_slice: float, shape: tuple[int, int, int], voxel_mm: float
) -> Phantom:
    """`body` around `centre_slice`, with `uptake` indexed by `Tissue`."""
    figure = _fleshed(rng, random_pose(rng, body, centre_slice, shape, voxel_mm), body, uptake, (0.4, 0.4, 0.2))
    _fill_lungs(rng, figure, uptake)
    _vary_organs(rng, figure)
    _add_arms(rng, figure, body, uptake)
    _add_lesions(rng, figure)
    return _on_couch(rng, figure)


def random_physique(
    rng: Generator, body: Body, uptake: Floats, centre_slice: float, shape: tuple[int, int, int], voxel_mm: float
) -> Phantom:
    """As `random_patient`, but each tissue's bulk and density vary too, for a model that must find them."""
    body, uptake = mended(body), physique.with_one_blood(rng, uptake)
    pose = random_pose(
        rng, body, centre_slice, shape, voxel_mm, rough_warp if rng.random() < 0.1 else physique.even_warp
    )
    pose = physique.grown(rng, physique.breathed(rng, pose, body), body)
    figure = _fleshed(rng, pose, body, uptake, (0.6, 0.32, 0.08))
    physique.vary_wall(rng, figure, body, uptake)
    physique.flatten_back(rng, figure)
    physique.vary_lungs(rng, figure, uptake)
    _vary_organs(rng, figure)
    disease.add_gas(rng, figure)
    disease.add_central_tumours(rng, figure)
    disease.add_nodules(rng, figure)
    _add_arms(rng, figure, body, uptake, shoulders=rng.uniform(0, 0.7))
    _add_lesions(rng, figure)
    disease.add_spills(rng, figure)
    physique.blur_by_breathing(rng, figure, body)
    np.maximum(figure.activity, 0, out=figure.activity)  # Thinning a lung can take more than an airway holds.
    return _on_couch(rng, figure)


def _on_couch(rng: Generator, figure: Figure) -> Phantom:
    texture = sum(rng.uniform(0.03, 0.2) * figure.noise(rng, mm) for mm in (18, 70))
    density = np.maximum(figure.density, _random_couch(rng, figure))
    return Phantom(figure.activity * np.exp(texture, dtype=np.float32), density, figure.voxel_mm, figure.labels)


def _fleshed(rng: Generator, pose: Pose, body: Body, uptake: Floats, fat_odds: tuple[float, float, float]) -> Figure:
    """The body under a skin, and with these odds under no more fat, a little or a lot."""
    figure, voxel_mm = pose.figure(body, uptake), pose.voxel_mm
    fat_mm = rng.choice([0, 8, 28], p=fat_odds) * rng.random() * np.exp(0.4 * figure.noise(rng, 40 * voxel_mm))
    fat_mm *= figure.below_head(body)
    outside_mm = pose.sample(body.outside_mm)
    filled = np.clip((np.minimum(fat_mm, 45) - outside_mm) / voxel_mm + 0.5, 0, 1) * (outside_mm > -voxel_mm)
    np.maximum(figure.density, 0.92 * filled, out=figure.density, casting="unsafe")
    np.maximum(figure.activity, uptake[Tissue["fat"]] * filled, out=figure.activity, casting="unsafe")
    skin = np.clip(1 - np.abs(fat_mm - outside_mm - 2) / voxel_mm, 0, 1)
    figure.activity[:] += skin * uptake[Tissue["soft_tissue"]] * rng.uniform(0, 2.5) / voxel_mm
    return figure


def _fill_lungs(rng: Generator, figure: Figure, uptake: Floats) -> None:
    """Blood settles towards the back, and uptake follows the tissue that is there."""
    if figure.holds("lung").any():
        lung, y = figure.soft("lung", 2), axes_mm(figure.labels.shape, figure.voxel_mm)[1]
        fill = np.exp(y * rng.uniform(0, 0.004) + rng.uniform(0.03, 0.2) * figure.noise(rng, 30))
        typical = rng.uniform(0.15, 0.42)
        vessels = np.clip(figure.density - np.median(figure.density[lung > 0.5]), 0, None)
        tissue = np.minimum(typical * fill + vessels, 1)
        figure.paint(EVERYWHERE, lung, uptake[Tissue["lung"]] / 0.27 * tissue, tissue)


def _vary_organs(rng: Generator, figure: Figure) -> None:
    """Add what the labels lack: the heart's wall, the kidney's cortex, patchy bowel and gas."""
    if figure.holds("heart").any() and rng.random() < 0.5:
        heart, patches = figure.soft("heart", 9), figure.noise(rng, 60)
        wall = np.clip(1 - np.abs(heart - 0.72) / 0.2, 0, 1) * np.clip(patches + 0.5, 0, 1)
        figure.activity[:] += wall * log_uniform(rng, 0.5, 10)
    if figure.holds("kidney").any():
        figure.activity[:] *= 1 + rng.uniform(-0.8, 0.6) * np.clip((figure.soft("kidney", 7) - 0.6) / 0.3, 0, 1)
    if (bowel := figure.holds("stomach_bowel")).any():
        patches = figure.noise(rng, 28)
        figure.activity[bowel] *= np.exp(rng.uniform(0.2, 0.9) * patches[bowel] - 0.2)
        figure.paint(EVERYWHERE, bowel * np.clip(-patches - rng.uniform(0.6, 2), 0, 1), 0.0, 0.0)


def _add_arms(rng: Generator, figure: Figure, body: Body, uptake: Floats, shoulders: float = 0) -> None:
    """Lay arms beside the trunk or raise them beside the head, where they start thicker by the share `shoulders`."""
    lungs, down = body.slices_with("lung"), rng.random() < 0.3
    whole_chest = len(lungs) > 0 and lungs[-1] < len(body.labels) - 4
    from_shoulder_mm = (figure.height - (lungs[-1] - 8 if whole_chest else len(body.labels) + 30)) * VOXEL_MM
    along_mm = (-from_shoulder_mm if down else from_shoulder_mm)[:, None, None]
    _, y, x = axes_mm(figure.labels.shape, figure.voxel_mm)
    solid = figure.density > 0.5
    if not solid.any() or along_mm.max() < 0:
        return
    radius_mm = rng.uniform(36, 58) * np.interp(along_mm, (-30, 0, 300, 600, 750, 760), (0, 1, 0.85, 0.55, 0.5, 0))
    radius_mm *= 1 + (0 if down else shoulders) * np.exp(-((along_mm / 90) ** 2))
    middle_mm, rise = float((solid * y).sum() / solid.sum()), rng.uniform(-0.1 if down else -0.45, 0.08)
    for side in (-1, 1):
        flank_mm = np.median((solid * x * side).max(axis=(1, 2)))
        out_mm = flank_mm + rng.uniform(15, 55) if down else rng.uniform(125, 175) + along_mm * rng.uniform(-0.1, 0.1)
        distance_mm = np.hypot(x - side * out_mm, y - middle_mm - rng.uniform(-10, 35) - rise * along_mm)
        share = np.clip((radius_mm - distance_mm) / figure.voxel_mm, 0, 1) * ~(solid | (figure.labels > 0))
        layers = np.digitize(distance_mm / (radius_mm + 1e-3), (0.25, rng.uniform(0.6, 0.9)))
        tissues = uptake[[Tissue["bone"], Tissue["muscle"], Tissue["fat"]]] * (0.6, 1, 1.2)
        figure.paint(EVERYWHERE, share, tissues[layers], np.array([1.3, 1.04, 0.93])[layers])


def _add_lesions(rng: Generator, figure: Figure) -> None:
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


def _random_couch(rng: Generator, figure: Figure) -> Floats:
    dish_mm, board = rng.uniform(0, 45), rng.random() < 0.3
    return couch(
        figure.labels.shape,
        figure.voxel_mm,
        top_mm=figure.back_mm() + rng.uniform(0, 25) - (0 if board else dish_mm * 0.7),
        width_mm=rng.uniform(380, 500),
        depth_mm=rng.uniform(25, 85),
        dish_mm=dish_mm,
        shell_g_per_cm2=log_uniform(rng, 0.15, 0.7),
        foam=rng.uniform(0.02, 0.12),
        board_g_per_cm2=rng.uniform(0.3, 1.3) * board,
    )
