"""PET correction on simulated patients from bodies that training left out, and its speed on a large series.

python -m benchmarks.pet accuracy [CASES] | speed [SLICES]
"""

import json
import resource
import sys
import time
from collections import Counter, defaultdict

import numpy as np
from scipy import ndimage

from benchmarks.synthesis import HELD_OUT
from photopeak.core.arrays import blur
from photopeak.core.errors import InputError
from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.core.simulation import examples, pet
from photopeak.core.simulation.anatomy import read_bodies
from photopeak.core.volume import Grid, Volume
from photopeak.models import correct_attenuation
from tests.support.data import shared


def percent_error(image, phantom):
    """Mean absolute error of body voxels above SUV 0.3, after one overall factor and a 10 mm smoothing."""
    body = np.stack([ndimage.binary_fill_holes(ndimage.binary_opening(plane > 0.6)) for plane in phantom.density])
    found, truth = blur(image, 0.68, 0.68, 0.68), blur(phantom.activity, 0.9, 0.9, 0.9)
    scored = body & (truth > 0.3)
    return 100 * float(np.abs(found[scored] * truth[body].sum() / found[body].sum() / truth[scored] - 1).mean())


def accuracy(cases=150):
    bodies = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT]
    errors, refused, seen = defaultdict(list), Counter(), Counter()
    for seed in range(cases):
        rng = np.random.default_rng([99, seed])
        phantom, scanner, protocol = pet.random_study(rng, bodies)
        image = pet.scan(rng, phantom, scanner, protocol)
        cut = (scanner.size - round(scanner.field_mm / VOXEL_MM)) // 2
        kind = ("corrected " if protocol.corrected else "") + ("TOF" if scanner.tof_ps else "no TOF")
        seen[kind] += 1
        try:
            done = correct_attenuation(
                examples.placed(image[:, cut : scanner.size - cut, cut : scanner.size - cut], VOXEL_MM)
            )
        except InputError as error:
            refused[f"{kind}: {str(error)[:40]}"] += 1
            continue
        corrected = np.pad(done.image.values, ((0, 0), (cut, cut), (cut, cut)))
        errors[kind].append(
            (percent_error(image, phantom), percent_error(corrected, phantom), done.resimulation_error_percent)
        )
    for kind, rows in errors.items():
        before, after, misfit = np.percentile(rows, (50, 90, 100), axis=0).round(1).T.tolist()
        print(
            json.dumps({"kind": kind, "percentiles": [50, 90, 100], "before": before, "after": after, "misfit": misfit})
        )
    print(json.dumps({"cases": seen, "refused": refused}))


def speed(slices=400):
    image = examples.fdg_scan()[0]
    grid = Grid.axial((200, 200, 200), (2, 4.07, 4.07), np.array([-405, -405, -199]))
    volume = Volume(np.tile(image.resampled(grid).values, (slices // 200, 1, 1)), grid.affine)
    correct_attenuation(image)
    began = time.perf_counter()
    correct_attenuation(volume)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(
        json.dumps({"shape": volume.values.shape, "seconds": round(time.perf_counter() - began, 1), "peak_mb": peak_mb})
    )


if __name__ == "__main__":
    {"accuracy": accuracy, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:]))
