"""PET correction on simulated patients from bodies that training left out, and its speed on a large series.

python -m benchmarks.pet accuracy [CASES [MODEL WEIGHTS]] | lesions [CASES] | speed [SLICES]
"""

import json
import resource
import sys
import time
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.synthesis import HELD_OUT
from photopeak.core.arrays import blur
from photopeak.core.errors import InputError
from photopeak.core.pet.comparison import departure
from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.core.simulation import examples, pet
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.phantom import Phantom
from photopeak.core.volume import Grid, Volume
from photopeak.models import correct_attenuation
from tests.support.data import shared


def percent_error(image, phantom):
    """Mean absolute error of body voxels above SUV 0.3, after one overall factor and a 10 mm smoothing."""
    body = np.stack([ndimage.binary_fill_holes(ndimage.binary_opening(plane > 0.6)) for plane in phantom.density])
    found, truth = blur(image, 0.68, 0.68, 0.68), blur(phantom.activity, 0.9, 0.9, 0.9)
    scored = body & (truth > 0.3)
    return 100 * float(np.abs(found[scored] * truth[body].sum() / found[body].sum() / truth[scored] - 1).mean())


def studies(cases, seed):
    bodies = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT]
    for case in range(cases):
        rng = np.random.default_rng([seed, case])
        phantom, *scanning = pet.random_study(rng, bodies)
        if phantom.labels is not None:
            yield rng, phantom, *scanning


def corrected(image, scanner, **options):
    """The result, and its image on the simulator's grid, of which the scanner's field is only a part."""
    cut = (scanner.size - round(scanner.field_mm / VOXEL_MM)) // 2
    inner = slice(cut, scanner.size - cut)
    done = correct_attenuation(examples.placed(image[:, inner, inner], VOXEL_MM), **options)
    return done, np.pad(done.image.values, ((0, 0), (cut, cut), (cut, cut)))


def lesions(cases=60):
    """A lesion's contrast after correction, against that in the same scanner's CT-corrected image, in %.

    Contrast is what the lesion adds within its outline, over what lay within 15 mm of it without it. Scans are free of
    noise, and the lesion is soft tissue at an SUV of 6.
    """
    found = defaultdict(list)
    for rng, phantom, scanner, protocol in studies(cases, 98):
        quiet = replace(protocol, counts_per_slice=1e11, randoms_per_count=0, corrected=False)
        activity, density, shares = phantom.activity.copy(), phantom.density.copy(), {}
        for name in ("lung", "liver", "bone"):
            inside = phantom.labels == Tissue[name]
            inside[:6] = inside[-6:] = False
            if len(places := np.argwhere(ndimage.binary_erosion(inside, iterations=1 if name == "bone" else 2))):
                centre_mm, diameter = (
                    (rng.choice(places) - (np.array(inside.shape) - 1) / 2) * VOXEL_MM,
                    rng.choice([8, 15, 30]),
                )
                shares[name, int(diameter)] = share = sphere(inside.shape, VOXEL_MM, centre_mm, diameter)
                activity, density = activity + 6 * share, density + share * np.maximum(1 - density, 0)
        ours, theirs = [], []
        try:
            for one in (phantom, Phantom(activity, density, VOXEL_MM)) if shares else ():
                ours.append(corrected(pet.scan(rng, one, scanner, quiet), scanner)[1])
                theirs.append(pet.scan(rng, one, scanner, replace(quiet, corrected=True)))
        except InputError:
            continue
        for (name, diameter), share in shares.items():
            around = ndimage.binary_dilation(share > 0.05, iterations=2)
            mine, true = ((share * (after - before)).sum() / before[around].mean() for before, after in (ours, theirs))
            for key in (name, f"{diameter} mm"):
                found[key].append(100 * (mine / true - 1))
    for key, errors in sorted(found.items()):
        figures = {"mean": np.mean(errors), "median_size": np.median(np.abs(errors))}
        figures["percent_within_10"] = 100 * np.mean(np.abs(errors) <= 10)
        print(
            json.dumps(
                {"lesions": key, "count": len(errors)} | {name: round(float(one), 1) for name, one in figures.items()}
            )
        )


def accuracy(cases=150, model="density", weights=None):
    errors, refused, seen = defaultdict(list), Counter(), Counter()
    for rng, phantom, scanner, protocol in studies(cases, 99):
        image = pet.scan(rng, phantom, scanner, protocol)
        kind = ("corrected " if protocol.corrected else "") + ("TOF" if scanner.tof_ps else "no TOF")
        seen[kind] += 1
        try:
            done, after = corrected(image, scanner, model=model, weights_path=weights and Path(weights))
        except InputError as error:
            refused[f"{kind}: {str(error)[:40]}"] += 1
            continue
        truth = examples.placed(blur(phantom.activity, 0.5, 0.5, 0.5), VOXEL_MM)
        figures = (done.resimulation_error_percent, departure(done.image, truth, done.density).millilitres)
        errors[kind].append((percent_error(image, phantom), percent_error(after, phantom), *figures))
    for kind, rows in errors.items():
        columns = zip(
            ("before", "after", "misfit", "departure_ml"),
            np.percentile(rows, (50, 90, 100), axis=0).round(1).T.tolist(),
            strict=True,
        )
        print(json.dumps({"kind": kind, "percentiles": [50, 90, 100]} | dict(columns)))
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
    {"accuracy": accuracy, "lesions": lesions, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:3]), *sys.argv[3:])
