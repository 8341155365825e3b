"""PET correction for scanners whose lines cross the slices steeply, on the correction's own grid.

python -m benchmarks.oblique [CASES [KIND ...]]
"""

import json
import sys
from collections import defaultdict
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

import numpy as np

from benchmarks.pet import corrected, measures, true_timing
from benchmarks.screen import verdict
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.pet.scatter import Detectors, scatter_of
from photopeak.core.simulation import pet
from photopeak.core.simulation.anatomy import read_bodies
from photopeak.core.simulation.patients import random_physique
from photopeak.core.simulation.uptake import random_uptake
from tests.support import oblique
from tests.support.data import shared

BODIES = "ts_s0327", "hra_female", "hra_male"
"""The longest that training left out, and the two that are whole."""
DETECTORS, OVERLAP = Detectors(False, 435), 0.35


class Kind(NamedTuple):
    gantry: Gantry
    tof_ps: float | None
    slices: int = 170
    kept: slice = slice(3, -3)
    """Too few of the simulated slopes reach the last slices."""


KINDS = {
    "explorer": Kind(Gantry(1940, 786, 57), 450, 310),
    "quadra": Kind(Gantry(1060, 820), 230),
    "quadra-cut": Kind(Gantry(1060, 820), 230, kept=slice(58, 160)),
    "quadra-85": Kind(Gantry(1060, 820, 18.8), 230),
    "omni-128": Kind(Gantry(1280, 725), None, 204),
    "omni-32": Kind(Gantry(320, 725), None),
    "vision": Kind(Gantry(263, 820), 215),
    "short": Kind(Gantry(160, 880), None),
}


def beds_mm(kind):
    travel_mm = max(kind.slices * VOXEL_MM - kind.gantry.length_mm, 0)
    return np.linspace(-travel_mm / 2, travel_mm / 2, 1 + round(travel_mm / kind.gantry.length_mm / (1 - OVERLAP)))


def trial(rng, body, kind):
    """One patient's figures: with level lines, and with the gantry's, which are first ignored and then allowed for."""
    centre, shape = body.slices_with("lung").mean() - 15, (kind.slices, 96, 96)
    phantom = random_physique(rng, body, random_uptake(rng, (0.5, 0.25, 0.25, 0)), centre, shape, VOXEL_MM)
    scanner = Scanner(96, 600, kind.tof_ps, scatter_of(DETECTORS).rough, 48 if kind.tof_ps else 96)
    protocol = pet.Protocol(3e6, *(4, 6) if kind.tof_ps else (3, 12), 5)
    level = pet.scan_and_twin(rng, phantom, scanner, protocol)
    steep = oblique.scan_and_twin(rng, phantom, scanner, protocol, kind.gantry, beds_mm(kind))
    seen = replace(phantom, activity=phantom.activity[kind.kept], density=phantom.density[kind.kept])
    for name, pair, gantry in (("level", level, None), ("ignored", steep, None), ("allowed for", steep, kind.gantry)):
        image, twin = (one[kind.kept] for one in pair)
        options = {"detectors": DETECTORS, "timing": true_timing(scanner), "gantry": gantry}
        done, after = corrected(image, scanner, beds=len(beds_mm(kind)), **options)
        checks = {"tof_mismatch": done.tof_mismatch_percent, "scatter_mismatch": done.scatter_mismatch_percent}
        checks |= {"resimulation_error": done.resimulation_error_percent, "halo": done.halo.percent}
        held = any(verdict(check, value or 0) == "hold" for check, value in checks.items())
        yield name, measures(after, twin, seen) | {"held": held}


def main(cases=6, *names):
    bodies = [body for body in read_bodies(shared("data/anatomy")) if body.name in BODIES]
    for name in names or KINDS:
        found = defaultdict(list)
        for case, body in zip(range(int(cases)), cycle(bodies), strict=False):
            for way, figures in trial(np.random.default_rng([89, case]), body, KINDS[name]):
                found[way].append(figures)
        for way, rows in found.items():
            means = {key: round(float(np.nanmean([one[key] for one in rows])), 3) for key in rows[0]}
            worst = round(float(max(one["mape"] for one in rows)), 1)
            print(json.dumps({"kind": name, "lines": way, "worst_mape": worst} | means), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
