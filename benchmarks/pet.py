"""PET correction on simulated patients from bodies that training left out, and its speed on a large series.

python -m benchmarks.pet accuracy [CASES [MODEL WEIGHTS]]
python -m benchmarks.pet lesions [CASES [WEIGHTS]]
python -m benchmarks.pet heads [CASES]
python -m benchmarks.pet ends [CASES]
python -m benchmarks.pet speed [SLICES [SLICE_MM [TOF_PS [GANTRY_MM]]]]
"""

import json
import resource
import sys
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.synthesis import HELD_OUT
from photopeak.core.arrays import FWHM_PER_SIGMA, blur
from photopeak.core.errors import InputError
from photopeak.core.pet import couch
from photopeak.core.pet.comparison import departure
from photopeak.core.pet.correction import correct
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.scanner import VOXEL_MM, Scanner, Timing
from photopeak.core.simulation import examples, pet
from photopeak.core.simulation.anatomy import Tissue, read_bodies
from photopeak.core.simulation.objects import sphere
from photopeak.core.simulation.phantom import torso
from photopeak.core.volume import Grid, Volume
from photopeak.models import correct_attenuation
from tests.support.data import shared
from tests.support.heads import head_scan, random_head
from tests.support.lesions import signal, surroundings, with_lesions

PERCENTILES = (10, 50, 90, 100)
FINER, VIEWS, TOF_VIEWS, DETECTOR_FWHM_MM = 1.5, 192, 96, (3, 6)
"""About a real scanner's. The correction's own grid, few views and sharp detector would hide the errors of those."""
SMOOTHING = (10 / FWHM_PER_SIGMA / VOXEL_MM * FINER,) * 3
LEAST_REGION_ML = 100


def measures(image, twin, phantom):
    """Against the same counts corrected by CT, after one overall factor.

    MAPE is the mean absolute error of body voxels above SUV 0.3, after a smoothing of 10 mm. The biases are in %, and
    `scale` is the whole body's before that factor.
    """
    body = np.stack([ndimage.binary_fill_holes(ndimage.binary_opening(plane > 0.6)) for plane in phantom.density])
    scale = image[body].sum() / twin[body].sum()
    image = image / scale
    found, truth = blur(image, *SMOOTHING), blur(twin, *SMOOTHING)
    scored = body & (truth > 0.3)
    figures = {
        "mape": 100 * np.abs(found[scored] / truth[scored] - 1).mean(),
        "r2": np.corrcoef(image[body], twin[body])[0, 1] ** 2,
        "scale": 100 * (scale - 1),
    }
    for name, region in (("lung", body & (phantom.density < 0.4)), ("hot", body & (truth > 4))):
        enough = region.sum() * phantom.voxel_mm**3 / 1000 > LEAST_REGION_ML
        figures[name] = 100 * (image[region].sum() / twin[region].sum() - 1) if enough else np.nan
    return figures


def percentiles(rows):
    columns = {name: np.nanpercentile([one[name] for one in rows], PERCENTILES) for name in rows[0]}
    return {"percentiles": PERCENTILES} | {
        name: one.round(3 if name == "r2" else 1).tolist() for name, one in columns.items()
    }


def studies(cases, seed, **options):
    bodies = [body for body in read_bodies(shared("data/anatomy")) if body.name in HELD_OUT]
    for case in range(cases):
        rng = np.random.default_rng([seed, case])
        phantom, scanner, protocol = pet.random_study(rng, bodies, FINER, **options)
        if phantom.labels is not None:
            scanner = replace(scanner, views=TOF_VIEWS if scanner.tof_ps else VIEWS)
            counts, detector_mm = protocol.counts_per_slice / FINER, rng.uniform(*DETECTOR_FWHM_MM)
            yield rng, phantom, scanner, replace(protocol, counts_per_slice=counts, detector_fwhm_mm=detector_mm)


def corrected(image, scanner, **options):
    """The result, and its image on the simulator's grid, of which the scanner's field is only a part."""
    cut = (scanner.size - round(scanner.field_mm / scanner.voxel_mm)) // 2
    inner = slice(cut, scanner.size - cut)
    done = correct_attenuation(examples.placed(image[:, inner, inner], scanner.voxel_mm), **options)
    return done, np.pad(done.image.values, ((0, 0), (cut, cut), (cut, cut)))


def true_timing(scanner):
    return Timing(scanner.tof_ps is not None, scanner.tof_ps)


def true_density(phantom, done):
    return examples.placed(phantom.density, phantom.voxel_mm).resampled(done.density.grid).values


def by_true_density(image, phantom, done):
    """The image as `done` would have corrected it, had the networks found the density exactly."""
    volume, grid = examples.placed(image, phantom.voxel_mm), done.density.grid
    found = correct(volume.resampled(grid).values * done.scanner.field.mask, true_density(phantom, done), done.scanner)
    return found.applied(volume, grid.affine)


def random_lesions(rng, phantom):
    """At most one in each of lung, liver and bone."""
    shares = {}
    for name in ("lung", "liver", "bone"):
        inside, end = phantom.labels == Tissue[name], round(6 * FINER)
        inside[:end] = inside[-end:] = False
        deep = ndimage.binary_erosion(inside, iterations=round(FINER * (1 if name == "bone" else 2)))
        if len(places := np.argwhere(deep)):
            centre_mm = (rng.choice(places) - (np.array(inside.shape) - 1) / 2) * phantom.voxel_mm
            diameter = int(rng.choice([8, 15, 30]))
            shares[name, diameter] = sphere(inside.shape, phantom.voxel_mm, centre_mm, diameter)
    return shares


def maximum(share, without, with_it, region):
    """As `signal`, of the lesion's brightest voxel."""
    return with_it[share > 0.05].max() / without[region].sum()


def lesions(cases=60, weights=None):
    """A lesion's contrast after correction, against that in the same scanner's CT-corrected image, in %.

    Its signal is what it adds within its outline, after one factor for the whole image. Contrast is that over what lay
    round it without it. Scans are free of noise.
    """
    found = defaultdict(list)
    for rng, phantom, scanner, protocol in studies(cases, 98):
        quiet = replace(protocol, counts_per_slice=1e11, randoms_per_count=0)
        shares, ours, best, theirs = random_lesions(rng, phantom), [], [], []
        try:
            for one in (phantom, with_lesions(phantom, shares.values())) if shares else ():
                image, twin = pet.scan_and_twin(rng, one, scanner, quiet)
                done, after = corrected(
                    image, scanner, detectors=quiet.detectors, weights_path=weights and Path(weights)
                )
                ours.append(after)
                best.append(by_true_density(image, one, done))
                theirs.append(twin)
        except InputError:
            continue
        for (name, diameter), share in shares.items():
            around, body = surroundings(share, phantom.voxel_mm), phantom.density > 0.5
            for measure, figure, pair, region in (
                ("contrast", signal, ours, around),
                ("contrast with the true density", signal, best, around),
                ("signal", signal, ours, body),
                ("maximum", maximum, ours, body),
            ):
                error = 100 * (figure(share, *pair, region) / figure(share, *theirs, region) - 1)
                for key in (name, f"{diameter} mm", f"{name} of {diameter} mm"):
                    found[f"{measure}, {key}"].append(error)
    for key, errors in sorted(found.items()):
        figures = {"mean": np.mean(errors), "median_size": np.median(np.abs(errors))}
        figures["percent_within_10"] = 100 * np.mean(np.abs(errors) <= 10)
        rounded = {name: round(float(one), 1) for name, one in figures.items()}
        print(json.dumps({"lesions": key, "count": len(errors)} | rounded))


def accuracy(cases=150, model="density", weights=None):
    """`scale_at_a_site` is with what a site would know: its couch, and its timing resolution."""
    rows, refused, seen = defaultdict(list), Counter(), Counter()
    for rng, phantom, scanner, protocol in studies(cases, 99):
        image, twin = pet.scan_and_twin(rng, phantom, scanner, protocol)
        image = twin if protocol.corrected else image
        kind = ("corrected " if protocol.corrected else "") + ("TOF" if scanner.tof_ps else "no TOF")
        seen[kind] += 1
        options = {"model": model, "weights_path": weights and Path(weights), "detectors": protocol.detectors}
        try:
            done, after = corrected(image, scanner, **options)
        except InputError as error:
            refused[f"{kind}: {str(error)[:40]}"] += 1
            continue
        options["timing"] = true_timing(scanner)
        options["couch"] = couch.cross_section(true_density(phantom, done))
        at_a_site = measures(corrected(image, scanner, **options)[1], twin, phantom)
        reference = examples.placed(twin, scanner.voxel_mm)
        rows[kind].append(
            {"mape_before": measures(image, twin, phantom)["mape"]}
            | measures(after, twin, phantom)
            | {f"{name}_at_a_site": at_a_site[name] for name in ("mape", "scale")}
            | {"mape_true_density": measures(by_true_density(image, phantom, done), twin, phantom)["mape"]}
            | {"misfit": done.resimulation_error_percent, "halo": done.halo.percent}
            | {"departure_ml": departure(done.image, reference, done.density).millilitres}
        )
    for kind, found in rows.items():
        print(json.dumps({"kind": kind} | percentiles(found)))
    print(json.dumps({"cases": seen, "refused": refused}))


def heads(cases=40):
    """One bed of a head, half of them with time of flight, in a field that is whole, cut or reconstructed narrow."""
    for field_mm, cut_mm in ((600, 600), (600, 350), (600, 250), (300, 300)):
        rows = []
        for case in range(cases):
            rng = np.random.default_rng([97, case])
            phantom, tof_ps = random_head(rng), rng.uniform(200, 620) if case % 2 else None
            image, twin, scanner = head_scan(rng, phantom, tof_ps, field_mm, cut_mm)
            with suppress(InputError):
                after = corrected(image, scanner, timing=Timing(tof_ps is not None))[1]
                rows.append(float(measures(after, twin, phantom)["mape"]))
        mape = np.percentile(rows, PERCENTILES).round(1).tolist()
        print(json.dumps({"field_mm": field_mm, "cut_mm": cut_mm, "refused": cases - len(rows), "mape": mape}))


def ends(cases=60):
    """How much the tissue in a series' last 3 cm changes, in %, for want of the 7.5 cm that lay past it."""
    found, cut, last = defaultdict(list), round(75 / VOXEL_MM * FINER), round(30 / VOXEL_MM * FINER)
    for rng, phantom, scanner, protocol in studies(cases, 91):
        image, tissue = pet.scan(rng, phantom, scanner, replace(protocol, corrected=False)), phantom.density > 0.6
        options = {"detectors": protocol.detectors, "timing": true_timing(scanner)}
        with suppress(InputError):
            whole = corrected(image, scanner, **options)[1][cut:-cut]
            short = corrected(image[cut:-cut], scanner, **options)[1]
            kind = "TOF" if scanner.tof_ps else "septa" if protocol.detectors.septa else "no septa"
            for end in (slice(last), slice(-last, None)):
                where = tissue[cut:-cut][end]
                if where.sum() * phantom.voxel_mm**3 / 1000 > LEAST_REGION_ML:
                    found[kind].append(100 * (short[end][where].sum() / whole[end][where].sum() - 1))
    for kind, changes in sorted(found.items()):
        spread = np.percentile(changes, (0, *PERCENTILES)).round().tolist()
        print(json.dumps({"kind": kind, "ends": len(changes), "percentiles": (0, *PERCENTILES), "change": spread}))


def speed(slices=400, slice_mm="2", tof_ps="0", gantry_mm=None):
    """On slices of 200 by 200, from a torso that repeats every 40 cm. A `tof_ps` of 0 is no time of flight."""
    tof_ps, gantry = float(tof_ps) or None, gantry_mm and Gantry(float(gantry_mm), 820)
    scanner = Scanner(96, 600, tof_ps, views=48 if tof_ps else 96)
    image = pet.scan(
        np.random.default_rng(0), torso((64, 96, 96), VOXEL_MM, fdg=True), scanner, pet.Protocol(2e6, 2, 12)
    )
    image = examples.placed(image, VOXEL_MM)
    grid = Grid.axial(
        (int(400 / float(slice_mm)), 200, 200), (float(slice_mm), 4.07, 4.07), np.array([-405, -405, -199])
    )
    volume = Volume(np.resize(image.resampled(grid).values, (slices, 200, 200)), grid.affine)
    correct_attenuation(image, gantry=gantry)
    began = time.perf_counter()
    found = correct_attenuation(volume, gantry=gantry).scanner.tof_ps
    seconds, peak_mb = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(json.dumps({"slices": slices, "tof_ps": found, "seconds": round(seconds, 2), "peak_mb": peak_mb}))


if __name__ == "__main__":
    {"accuracy": accuracy, "lesions": lesions, "heads": heads, "ends": ends, "speed": speed}[sys.argv[1]](
        *map(int, sys.argv[2:3]), *sys.argv[3:]
    )
