"""PET correction of what training seldom or never shows, on the correction's own grid.

python -m benchmarks.unusual postures [CASES]
python -m benchmarks.unusual bodies [CASES]
"""

import json
import sys
from collections import Counter
from dataclasses import replace
from itertools import cycle

import numpy as np
from scipy import ndimage

from benchmarks.pet import PERCENTILES, corrected, measures, true_timing
from benchmarks.screen import verdict
from benchmarks.synthesis import HELD_OUT
from photopeak.core.arrays import blur
from photopeak.core.errors import InputError
from photopeak.core.pet.couch import body_of
from photopeak.core.pet.posture import rolled
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.pet.scatter import Detectors, scatter_of
from photopeak.core.simulation import pet
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.figure import holds
from photopeak.core.simulation.patients import random_physique
from photopeak.core.simulation.phantom import axes_mm
from photopeak.core.simulation.uptake import random_uptake
from tests.support.data import shared
from tests.support.phantoms import nema, painted
from tests.support.postures import lying, rolled_over

SHAPE = (48, 96, 96)
Z, Y, X = axes_mm(SHAPE, VOXEL_MM)
SCANNERS = (Detectors(True, 375), None), (Detectors(False, 430), None), (Detectors(False, 430), 400)


def chests(cases):
    """Each with FDG, and a scanner of the three kinds in turn."""
    held_out = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT]
    body = max(held_out, key=lambda one: len(one.slices_with("lung")))
    for case, scanner in zip(range(cases), cycle(SCANNERS), strict=False):
        rng = np.random.default_rng([90, case])
        centre = body.slices_with("lung").mean() - rng.uniform(0, 30)
        yield rng, random_physique(rng, body, random_uptake(rng, (1, 0, 0, 0)), centre, SHAPE, VOXEL_MM), *scanner


def report(name, trials, change, said_deg=0):
    """The console takes the patient to lie at `said_deg`."""
    found, refused = [], Counter()
    for rng, phantom, detectors, tof_ps in trials:
        scanner = Scanner(96, 600, tof_ps, scatter_of(detectors), 48 if tof_ps else 96)
        phantom = change(phantom)
        image, twin = pet.scan_and_twin(rng, phantom, scanner, pet.Protocol(1.5e6, 2, 12))
        options = {"detectors": detectors, "timing": true_timing(scanner), "quarter_turns": said_deg // 90}
        try:
            done, after = corrected(rolled(image, -said_deg), scanner, **options)
        except InputError as error:
            refused[str(error)[:60]] += 1
            continue
        found.append(float(measures(rolled(after, said_deg), twin, phantom)["mape"]))
        held = verdict("tof_mismatch", done.tof_mismatch_percent or 0) == "hold"
        refused["held for time of flight"] += held and not detectors.septa
    mape = np.percentile(found, PERCENTILES).round(1).tolist()
    print(json.dumps({"kind": name, "percentiles": PERCENTILES, "mape": mape, "refused": +refused}), flush=True)


def postures(cases=18):
    for degrees, said_deg in ((0, 0), (20, 0), (45, 0), (90, 90), (90, 0), (180, 180), (180, 0)):
        name = f"at {degrees} degrees, said to be at {said_deg}"
        report(name, chests(cases), lambda one, degrees=degrees: rolled_over(one, degrees), said_deg)


def folded_arms(phantom):
    front_mm = np.median(Y.ravel()[(phantom.density[:20, :, 48] > 0.5).argmax(axis=1)])
    arms = (np.hypot(Y - front_mm + 35, Z + 80 + 0.35 * np.abs(X)) < 38) & (np.abs(X) < 210)
    return painted(phantom, arms & (phantom.density < 0.5), 0.6, 1.08)


def obese(phantom):
    outside_mm = ndimage.distance_transform_edt(~body_of(phantom.density)) * VOXEL_MM
    fat = painted(rolled_over(phantom, 0), (outside_mm > 0) & (outside_mm < 50), 0.25, 0.92)
    return rolled_over(fat, 0)


def infant(phantom):
    """Two fifths of the size across."""
    middle, scale = (np.array(SHAPE) - 1) / 2, np.array([1, 2.5, 2.5])
    activity, density = (
        ndimage.affine_transform(blur(one, 1, 1), scale, middle * (1 - scale), order=1)
        for one in (phantom.activity, phantom.density * (phantom.activity > 0))
    )
    return lying(activity, density, VOXEL_MM)


def one_lung(activity, density):
    return lambda phantom: painted(phantom, (phantom.labels == Tissue["lung"]) & (X < 0), activity, density)


def times(factor, *tissues):
    return lambda one: replace(one, activity=np.where(holds(one.labels, *tissues), factor * one.activity, one.activity))


def bodies(cases=18):
    changes = {"usual": lambda one: one, "fluid for a lung": one_lung(0.6, 1), "air for a lung": one_lung(0, 0)}
    changes |= {f"lungs times {factor}": times(factor, "lung") for factor in (0.4, 2.5, 6)}
    changes["blood and lungs times 5"] = times(5, "blood_pool", "heart", "lung")
    for name, change in (changes | {one.__name__: one for one in (folded_arms, obese, infant)}).items():
        report(name, chests(cases), change)
    for name, middle in {"its lung insert": (0, 0.3), "water": (1, 1), "a warm rod": (1.5, 1)}.items():
        report(f"nema with {name}", chests(len(SCANNERS)), lambda _, middle=middle: nema(SHAPE, *middle))


if __name__ == "__main__":
    {"postures": postures, "bodies": bodies}[sys.argv[1]](*map(int, sys.argv[2:]))
