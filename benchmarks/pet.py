"""PET correction on simulated patients from bodies that training left out, and its speed on a large series.

python -m benchmarks.pet accuracy [CASES [MODEL WEIGHTS]]
python -m benchmarks.pet lesions [CASES [WEIGHTS]]
python -m benchmarks.pet speed [SLICES [SLICE_MM [TOF_PS]]]
"""

import copy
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
from photopeak.core.pet.correction import correct
from photopeak.core.pet.scanner import VOXEL_MM, Scanner, Timing
from photopeak.core.simulation import examples, pet
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.phantom import Phantom, torso
from photopeak.core.volume import Grid, Volume
from photopeak.models import correct_attenuation
from tests.support.data import shared

PERCENTILES = (10, 50, 90, 100)
VIEWS = 192
"""About a real scanner's. A scan with the correction's own few views would hide the errors that come of them."""


def measures(image, twin, phantom):
    """Against the same counts corrected by CT, after one overall factor.

    MAPE is the mean absolute error of body voxels above SUV 0.3, after a smoothing of 10 mm. The biases are in %.
    """
    body = np.stack([ndimage.binary_fill_holes(ndimage.binary_opening(plane > 0.6)) for plane in phantom.density])
    image = image * twin[body].sum() / image[body].sum()
    found, truth = blur(image, 0.68, 0.68, 0.68), blur(twin, 0.68, 0.68, 0.68)
    scored = body & (truth > 0.3)
    figures = {
        "mape": 100 * np.abs(found[scored] / truth[scored] - 1).mean(),
        "r2": np.corrcoef(image[body], twin[body])[0, 1] ** 2,
    }
    for name, region in (("lung", body & (phantom.density < 0.4)), ("hot", body & (truth > 4))):
        figures[name] = 100 * (image[region].sum() / twin[region].sum() - 1) if region.sum() > 400 else np.nan
    return figures


def studies(cases, seed):
    bodies = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT]
    for case in range(cases):
        rng = np.random.default_rng([seed, case])
        phantom, scanner, protocol = pet.random_study(rng, bodies)
        if phantom.labels is not None:
            yield rng, phantom, replace(scanner, views=VIEWS), protocol


def corrected(image, scanner, **options):
    """The result, and its image on the simulator's grid, of which the scanner's field is only a part."""
    cut = (scanner.size - round(scanner.field_mm / VOXEL_MM)) // 2
    inner = slice(cut, scanner.size - cut)
    done = correct_attenuation(examples.placed(image[:, inner, inner], VOXEL_MM), **options)
    return done, np.pad(done.image.values, ((0, 0), (cut, cut), (cut, cut)))


def lesions(cases=60, weights=None):
    """A lesion's contrast after correction, against that in the same scanner's CT-corrected image, in %.

    Its signal is what it adds within its outline, after one factor for the whole image. Contrast is that over what lay
    within 15 mm of it without it. Scans are free of noise, and the lesion is soft tissue that adds an SUV of 6.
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
                ours.append(
                    corrected(pet.scan(rng, one, scanner, quiet), scanner, weights_path=weights and Path(weights))[1]
                )
                theirs.append(pet.scan(rng, one, scanner, replace(quiet, corrected=True)))
        except InputError:
            continue
        for (name, diameter), share in shares.items():
            around = ndimage.binary_dilation(share > 0.05, iterations=2)
            mine, true = ((share * (after - before)).sum() for before, after in (ours, theirs))
            for measure, region in (("contrast", around), ("signal", phantom.density > 0.5)):
                for key in (name, f"{diameter} mm"):
                    found[f"{measure}, {key}"].append(
                        100 * (mine / ours[0][region].sum() / true * theirs[0][region].sum() - 1)
                    )
    for key, errors in sorted(found.items()):
        figures = {"mean": np.mean(errors), "median_size": np.median(np.abs(errors))}
        figures["percent_within_10"] = 100 * np.mean(np.abs(errors) <= 10)
        print(
            json.dumps(
                {"lesions": key, "count": len(errors)} | {name: round(float(one), 1) for name, one in figures.items()}
            )
        )


def accuracy(cases=150, model="density", weights=None):
    rows, refused, seen = defaultdict(list), Counter(), Counter()
    for rng, phantom, scanner, protocol in studies(cases, 99):
        image, twin = (
            pet.scan(copy.deepcopy(rng), phantom, scanner, one) for one in (protocol, replace(protocol, corrected=True))
        )
        kind = ("corrected " if protocol.corrected else "") + ("TOF" if scanner.tof_ps else "no TOF")
        seen[kind] += 1
        options = {"model": model, "weights_path": weights and Path(weights)}
        try:
            done, after = corrected(image, scanner, **options)
        except InputError as error:
            refused[f"{kind}: {str(error)[:40]}"] += 1
            continue
        told = corrected(image, scanner, timing=Timing(True, scanner.tof_ps), **options)[1] if scanner.tof_ps else after
        best = image * correct(image, phantom.density, done.scanner).field
        rows[kind].append(
            {"mape_before": measures(image, twin, phantom)["mape"]}
            | measures(after, twin, phantom)
            | {"mape_known_timing": measures(told, twin, phantom)["mape"]}
            | {"mape_true_density": measures(best, twin, phantom)["mape"]}
            | {"misfit": done.resimulation_error_percent}
            | {"departure_ml": departure(done.image, examples.placed(twin, VOXEL_MM), done.density).millilitres}
        )
    for kind, found in rows.items():
        columns = {
            name: np.nanpercentile([one[name] for one in found], PERCENTILES).round(3 if name == "r2" else 1).tolist()
            for name in found[0]
        }
        print(json.dumps({"kind": kind, "percentiles": PERCENTILES} | columns))
    print(json.dumps({"cases": seen, "refused": refused}))


def speed(slices=400, slice_mm="2", tof_ps=None):
    """On slices of 200 by 200, from a torso that repeats every 40 cm."""
    scanner = Scanner(96, 600, tof_ps and float(tof_ps), views=48 if tof_ps else 96)
    image = pet.scan(
        np.random.default_rng(0), torso((64, 96, 96), VOXEL_MM, fdg=True), scanner, pet.Protocol(2e6, 2, 12)
    )
    image = examples.placed(image, VOXEL_MM)
    grid = Grid.axial(
        (int(400 / float(slice_mm)), 200, 200), (float(slice_mm), 4.07, 4.07), np.array([-405, -405, -199])
    )
    volume = Volume(np.resize(image.resampled(grid).values, (slices, 200, 200)), grid.affine)
    correct_attenuation(image)
    began = time.perf_counter()
    found = correct_attenuation(volume).scanner.tof_ps
    seconds, peak_mb = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"slices": slices, "tof_ps": found, "seconds": round(seconds, 2), "peak_mb": peak_mb}))


if __name__ == "__main__":
    {"accuracy": accuracy, "lesions": lesions, "speed": speed}[sys.argv[1]](*map(int, sys.argv[2:3]), *sys.argv[3:])
