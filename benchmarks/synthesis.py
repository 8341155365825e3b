"""Does synthesis help the reconstruction?

python -m benchmarks.synthesis patients [COUNT]     simulated Lu-177 patients, from bodies that training left out
python -m benchmarks.synthesis real                 the real GE bed: 15 of its 60 views
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy import ndimage

from photopeak.config.settings import Settings, SpectOptions
from photopeak.core.arrays import blur, no_progress
from photopeak.core.materials import mu_per_cm
from photopeak.core.simulation import examples
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.patients import random_patient
from photopeak.core.simulation.phantom import axes_mm
from photopeak.core.simulation.uptake import random_uptake
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projector import SpectProjector
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak
from photopeak.daemon.engines.spect_views import complete, plan_synthesis
from photopeak.daemon.inputs import gather
from tests.support.camera import STARTED
from tests.support.data import shared

HELD_OUT = ("ts_example", "ts_s0327")
SHAPE, VOXEL_MM, DIAMETERS_MM = (40, 112, 112), 4.42, (10, 15, 20, 30)
# Boxes around the real bed's kidneys as the CT shows them: x, y and z in mm.
KIDNEYS = {"right_kidney": ((-110, -35), (40, 105), (-205, -85)), "left_kidney": ((50, 125), (25, 100), (-205, -85))}


def boxes(volume):
    x, y, z = (volume.affine[:3, :3] @ np.indices(volume.values.shape).reshape(3, -1) + volume.affine[:3, 3:]).reshape(
        3, *volume.values.shape
    )
    return {
        name: np.all([(low < at) & (at < high) for at, (low, high) in zip((x, y, z), box, strict=True)], axis=0)
        for name, box in KIDNEYS.items()
    }


def spheres(rng, activity, tissue, level):
    """One of each size, as each voxel's share, in the quietest third of the tissue."""
    (z, y, x), activity, made = axes_mm(activity.shape, VOXEL_MM), activity.copy(), {}
    room = (blur(tissue.astype(np.float32), 4, 4, 4) > 0.85) & (np.abs(z) < z.max() - 30)
    for diameter in DIAMETERS_MM:
        around = blur(activity, 4, 4, 4)
        k, j, i = np.unravel_index(
            rng.choice(np.flatnonzero(room & (around <= np.percentile(around[room], 33)))), room.shape
        )
        made[diameter] = sphere(room.shape, VOXEL_MM, np.array([z[k, 0, 0], y[0, j, 0], x[0, 0, i]]), diameter)
        activity += 10 * level * made[diameter]
    return made


def contrast(volume, body):
    """Of each place, at about 10 mm, against its surroundings."""
    weights = body + np.float32(0.01)
    near, around = (blur(volume * weights, *[sigma] * 3) / blur(weights, *[sigma] * 3) for sigma in (1, 4))
    return near / (around + 1e-3 * volume.mean())


def compare(image, scan, step, full, truth, body, kidneys, lesions):
    """Figures for each way to reconstruct every `step`th view. Recoveries are against `full`, in %."""
    broad, true_contrast = blur(truth, 2, 2, 2), ndimage.maximum_filter(contrast(truth, body), 5)
    background, smooth = body & (broad < np.median(broad[body])), blur(truth, 1, 1, 1)

    def error(values, where=body, against=truth):
        return 100 * np.linalg.norm((values - against)[where]) / np.linalg.norm(against[where])

    def noise(values):
        return error(values, background, smooth)

    def figures(values):
        seen = contrast(values, body) * body > 2
        labels, count = ndimage.label(seen)
        row = {"voxel_error": error(values), "noise": noise(values)}
        row |= {name: 100 * ((values * w).sum() / (full * w).sum() - 1) for name, w in (kidneys | lesions).items()}
        row |= {f"seen_{name}": 100 * seen[share > 0.3].any() for name, share in lesions.items()}
        return row | {"false_spots": count - len(set(labels[true_contrast > 1.3]) - {0})}

    few = scan.every(step)
    count, plain = few.shape[0], {n: image(few, iterations=n) for n in (1, 2, 3, 4, 6, 8, 10)}
    choices = [blur(one, sigma, sigma, sigma) for one in plain.values() for sigma in np.arange(0, 1.5, 0.1)]
    ours = image(few, synthesis=True)
    as_quiet = [one for one in choices if noise(one) <= noise(ours)] or [min(choices, key=noise)]
    images = {
        "all": full,
        f"{count} alone": plain[6],
        f"{count}, least error": min(choices, key=error),
        f"{count}, as quiet": max(as_quiet, key=lambda one: (one * lesions[20]).sum()),
        f"{count} + synthesis": ours,
    }
    return {name: figures(values) for name, values in images.items()}


def imager(peaks, collimator, hounsfield, rows=None):
    def image(scan, iterations=6, synthesis=False):
        plan = plan_synthesis(scan, peaks, options := SpectOptions(synthesis=synthesis))
        completed, synthetic = complete(scan, peaks, plan, options, no_progress), plan.synthetic(scan.shape[0])
        physics = {"hounsfield": hounsfield, "rows": rows, "iterations": iterations, "synthetic": synthetic}
        return reconstruct(completed, peaks, collimator, **physics).volume.values

    return image


def patients(count=12):
    """Spheres are added at the kidneys' concentration, and the truth is the phantom."""
    bodies = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT]
    for seed in range(count):
        body, uptake = bodies[seed % 2], random_uptake(np.random.default_rng([7, seed]), (0, 1, 0, 0))
        hotter = uptake * np.where(np.arange(len(uptake)) == Tissue["kidney"], 2, 1).astype(np.float32)
        centre = np.median(body.slices_with("kidney"))
        phantom, marked = (
            random_patient(np.random.default_rng([8, seed]), body, u, centre, SHAPE, VOXEL_MM) for u in (uptake, hotter)
        )
        kidneys = marked.activity > 1.5 * phantom.activity + 1e-3
        level = phantom.activity[kidneys].mean()
        lesions = spheres(np.random.default_rng([9, seed]), phantom.activity, phantom.density > 0.8, level)
        phantom.activity[:] += level * sum(lesions.values())

        scan = examples.lutetium_scan(phantom, STARTED, views=120, counts_per_view=2.5e4, seed=seed)
        peaks = [Peak(examples.PEAK, 208.4, examples.BELOW, examples.ABOVE)]
        upside_down = imager(peaks, Collimator(3, 50), examples.ct_of(phantom).values[::-1])

        def image(*arguments, upside_down=upside_down, **options):
            return upside_down(*arguments, **options)[::-1]

        full = image(scan)
        truth = phantom.activity * (full.sum() / phantom.activity.sum())
        for step in (2, 4):
            yield compare(image, scan, step, full, truth, phantom.activity > 0.02, {"kidneys": kidneys}, lesions)


def real():
    """Spheres are projected into the counts. The 60 views' own result stands for the truth, and shares their noise."""
    plan = gather([shared("data/spect-ge670-lu177")], None).only_spect_scan(Settings())
    scan, (peak,), (ct,), collimator = (
        plan.beds[0].projections,
        plan.physics.peaks,
        plan.attenuations,
        plan.physics.collimator,
    )
    image, rows = imager([peak], collimator, ct.hounsfield, ct.rows), slice(ct.rows.start, ct.rows.stop)
    volume = reconstruct(scan, [peak], collimator, hounsfield=ct.hounsfield, rows=ct.rows).volume
    kidneys, body = boxes(volume), ct.hounsfield[rows] > -400
    level = np.percentile(blur(volume.values, 1, 1, 1)[kidneys["left_kidney"]], 85)
    field, mu = scan.orbit.field(128, scan.pixel_mm), mu_per_cm(ct.hounsfield[rows], peak.energy_kev)
    projector = SpectProjector(field, scan.orbit, scan.pixel_mm, collimator.at(peak.energy_kev), mu)
    for first in range(4):
        rng, counts = np.random.default_rng(first), scan.counts[peak.window].copy()
        lesions = spheres(rng, volume.values, body, level)
        counts[:, rows] += rng.poisson(projector.project(level * sum(lesions.values())))
        order = np.roll(np.arange(60), -first)
        orbit = replace(
            scan.orbit, angles_rad=np.unwrap(scan.orbit.angles_rad[order]), radii_mm=scan.orbit.radii_mm[order]
        )
        turned = {window: views[order] for window, views in (scan.counts | {peak.window: counts}).items()}
        full = image(spiked := replace(scan, counts=turned, orbit=orbit))
        yield compare(image, spiked, 4, full, full, body, kidneys, lesions)


if __name__ == "__main__":
    found = defaultdict(list)
    for table in {"patients": patients, "real": real}[sys.argv[1]](*map(int, sys.argv[2:])):
        for name, row in table.items():
            found[name].append(row)
    for name, rows in found.items():
        print(
            json.dumps({"views": name} | {key: round(float(np.mean([row[key] for row in rows])), 1) for key in rows[0]})
        )
