"""Does synthesis help the reconstruction? Simulated Lu-177 patients, from bodies that training left out.

python -m benchmarks.synthesis [PATIENTS]
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np

from photopeak.config.settings import SpectOptions
from photopeak.core.arrays import blur, no_progress
from photopeak.core.simulation import examples
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.patients import random_patient
from photopeak.core.simulation.phantom import axes_mm
from photopeak.core.simulation.uptake import random_uptake
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projector import Orbit
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak
from photopeak.daemon.engines.spect_views import complete, plan_synthesis
from tests.support.camera import STARTED
from tests.support.data import shared

HELD_OUT = ("ts_example", "ts_s0327")
SHAPE, VOXEL_MM, DIAMETERS_MM = (40, 112, 112), 4.42, (10, 15, 20, 30)
PEAKS = [Peak(examples.PEAK, 208.4, examples.BELOW, examples.ABOVE)]


def patient(body, seed):
    """The phantom with a sphere of each size added at the kidneys' concentration, and the regions to measure."""
    uptake = random_uptake(np.random.default_rng([7, seed]), (0, 1, 0, 0))
    hotter = uptake * np.where(np.arange(len(uptake)) == Tissue["kidney"], 2, 1).astype(np.float32)
    centre = np.median(body.slices_with("kidney"))
    phantom, marked = (
        random_patient(np.random.default_rng([8, seed]), body, u, centre, SHAPE, VOXEL_MM) for u in (uptake, hotter)
    )
    regions = {"kidneys": marked.activity > 1.5 * phantom.activity + 1e-3}
    level, (z, y, x) = phantom.activity[regions["kidneys"]].mean(), axes_mm(SHAPE, VOXEL_MM)
    for diameter in DIAMETERS_MM:
        around = np.where(
            (blur(phantom.density, 4, 4, 4) > 0.85) & (np.abs(z) < 55), blur(phantom.activity, 4, 4, 4), np.inf
        )
        quiet = around < max(0.15 * level, 1.2 * around.min())
        k, j, i = np.unravel_index(np.random.default_rng([9, seed]).choice(np.flatnonzero(quiet)), SHAPE)
        distance = np.sqrt((z - z[k]) ** 2 + (y - y[:, [j]]) ** 2 + (x - x[..., [i]]) ** 2)
        phantom.activity[:] += level * np.clip((diameter / 2 - distance) / VOXEL_MM + 0.5, 0, 1)
        regions[f"sphere_{diameter}"] = distance <= diameter / 2
    return phantom, regions


def every(scan, step):
    orbit = Orbit(scan.orbit.angles_rad[::step], scan.orbit.radii_mm[::step])
    return replace(scan, counts={window: views[::step] for window, views in scan.counts.items()}, orbit=orbit)


def measure(phantom, regions, seed):
    scan = examples.lutetium_scan(phantom, STARTED, views=120, counts_per_view=2.5e4, seed=seed)
    hounsfield, body = examples.ct_of(phantom).values[::-1], phantom.activity > 0.02

    def image(projections, iterations=6, synthetic=None):
        made = reconstruct(
            projections, PEAKS, Collimator(3, 50), hounsfield=hounsfield, iterations=iterations, synthetic=synthetic
        )
        return made.volume.values[::-1]

    full = image(scan)
    truth = phantom.activity * (full.sum() / phantom.activity.sum())

    smooth = blur(truth, 1, 1, 1)
    background = body & (blur(truth, 2, 2, 2) < np.median(blur(truth, 2, 2, 2)[body]))

    def error(values, where=body, against=truth):
        return 100 * np.linalg.norm((values - against)[where]) / np.linalg.norm(against[where])

    def noise(values):
        return error(values, background, smooth)

    images = {"120": full}
    for step in (2, 4):
        few, options = every(scan, step), SpectOptions()
        synthesis, count = plan_synthesis(few, PEAKS, options), 120 // step
        plain = {n: image(few, n) for n in (1, 2, 3, 4, 6, 10)}
        images[f"{count}"] = plain[6]
        choices = [blur(one, sigma, sigma, sigma) for one in plain.values() for sigma in np.arange(0, 1.2, 0.1)]
        completed = complete(few, PEAKS, synthesis, options, no_progress)
        ours = image(completed, synthetic=synthesis.synthetic(count))
        as_quiet = [one for one in choices if noise(one) <= noise(ours)]
        images[f"{count}, least error"] = min(choices, key=error)
        images[f"{count}, as quiet"] = max(as_quiet, key=lambda one: one[regions["sphere_20"]].sum())
        images[f"{count}+{120 - count}"] = ours
    return {
        name: {"voxel_error": error(values), "noise": noise(values)}
        | {region: 100 * (values[mask].sum() / full[mask].sum() - 1) for region, mask in regions.items()}
        for name, values in images.items()
    }


if __name__ == "__main__":
    bodies, found = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT], defaultdict(list)
    for seed in range(int(sys.argv[1]) if sys.argv[1:] else 8):
        for name, figures in measure(*patient(bodies[seed % 2], seed), seed).items():
            found[name].append(figures)
    for name, rows in found.items():
        print(
            json.dumps({"views": name} | {key: round(float(np.mean([row[key] for row in rows])), 1) for key in rows[0]})
        )
