"""OSEM 6 x 8 of 120 views, with attenuation and depth-dependent blur, set-up included.

python -m benchmarks.reconstruction photopeak [MATRIX [cuda]]
python -m benchmarks.reconstruction pytomography        (pip install pytomography)
python -m benchmarks.reconstruction stir                (STIR's OSMAPOSL on the PATH)
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from photopeak.core.materials import mu_per_cm
from photopeak.core.simulation.phantom import torso
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Projections, Window
from photopeak.core.spect.projector import Orbit, SpectProjector
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak

PEAK, MEGP, RADIUS_MM = Peak(Window(((187.2, 228.8),)), 208.4), Collimator(3.0, 58), 280.0
# The blur as sigma = slope * distance + intercept, the only form that STIR takes.
SLOPE, INTERCEPT_CM = 0.0222, 0.16


def scan(size):
    """Every row holds counts, so all size**3 voxels are reconstructed."""
    pixel_mm = 4.42 * 128 / size
    phantom = torso((size,) * 3, pixel_mm, fdg=False)
    hounsfield, orbit = 1000 * phantom.density - 1000, Orbit(np.radians(np.arange(120) * 3.0), np.full(120, RADIUS_MM))
    projector = SpectProjector(
        orbit.field(size, pixel_mm), orbit, pixel_mm, MEGP.at(208.4), mu_per_cm(hounsfield, 208.4)
    )
    means = projector.project(phantom.activity)
    counts = np.random.default_rng(0).poisson(means * (6e6 / means.sum())).astype(np.float32)
    return Projections({PEAK.window: counts}, orbit, pixel_mm), hounsfield


def photopeak(projections, hounsfield, device="cpu"):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        volume = reconstruct(projections, [PEAK], MEGP, hounsfield=hounsfield, device=device).volume
        times.append(round(time.perf_counter() - began, 2))
    assert volume.values.shape == hounsfield.shape
    return {"seconds": sorted(times)[1], "each": times, "total": round(float(volume.values.sum()))}


def pytomography(projections, hounsfield):
    import torch
    from pytomography.algorithms import OSEM
    from pytomography.io.SPECT.dicom import get_psfmeta_from_scanner_params
    from pytomography.likelihoods import PoissonLogLikelihood
    from pytomography.metadata.SPECT import SPECTObjectMeta, SPECTProjMeta
    from pytomography.projectors.SPECT import SPECTSystemMatrix
    from pytomography.transforms.SPECT import SPECTAttenuationTransform, SPECTPSFTransform

    began, size, cm = time.perf_counter(), len(hounsfield), projections.pixel_mm / 10
    angles = (np.degrees(projections.orbit.angles_rad) + 180) % 360
    transforms = [
        SPECTAttenuationTransform(torch.from_numpy(mu_per_cm(hounsfield, 208.4).T.copy())),
        SPECTPSFTransform(get_psfmeta_from_scanner_params("GI-MEGP", 208.4, intrinsic_resolution=0.38)),
    ]
    views = SPECTProjMeta((size, size), (cm, cm), angles, projections.orbit.radii_mm / 10)
    system = SPECTSystemMatrix(transforms, [], SPECTObjectMeta((cm,) * 3, (size,) * 3), views)
    counts = torch.from_numpy(projections.counts[PEAK.window].transpose(0, 2, 1).copy())
    with torch.no_grad():
        image = OSEM(PoissonLogLikelihood(system, counts))(6, 8)
    return {"seconds": round(time.perf_counter() - began, 1), "total": round(float(image.sum()))}


def stir(projections, hounsfield):
    """Its set-up and three of the 48 updates are timed, and the rest extrapolated."""
    size, mm = len(hounsfield), projections.pixel_mm

    def header(name, axes, more):
        sizes = "".join(f"!matrix size [{n}] := {size}\n!scaling factor (mm/pixel) [{n}] := {mm}\n" for n in axes)
        return (
            f"!INTERFILE :=\n!imaging modality := nucmed\n!version of keys := 3.3\nname of data file := {name}\n"
            "!GENERAL IMAGE DATA :=\n!type of data := Tomographic\nimagedata byte order := LITTLEENDIAN\n"
            f"!number format := float\n!number of bytes per pixel := 4\n{more[0]}{sizes}{more[1]}!END OF INTERFILE :=\n"
        )

    orbit = "!number of projections := 120\n!extent of rotation := 360\n!process status := acquired\n"
    orbit += f"!direction of rotation := CCW\nstart angle := 180\norbit := circular\nradius := {RADIUS_MM}\n"
    model = "PoissonLogLikelihoodWithLinearModelForMeanAndProjData"
    parameters = f"""OSMAPOSLParameters :=
        objective function type := {model}
        {model} Parameters :=
        input file := views.hs
        projector pair type := Matrix
        Projector Pair Using Matrix Parameters :=
        Matrix type := SPECT UB
        Projection Matrix By Bin SPECT UB Parameters :=
        maximum number of sigmas := 3
        psf type := 3D
        collimator slope := {SLOPE}
        collimator sigma 0(cm) := {INTERCEPT_CM}
        attenuation type := Simple
        attenuation map := mu.hv
        mask type := Cylinder
        keep all views in cache := 0
        End Projection Matrix By Bin SPECT UB Parameters :=
        End Projector Pair Using Matrix Parameters :=
        end {model} Parameters :=
        initial estimate := start.hv
        output filename prefix := out
        number of subsets := 8
        number of subiterations := 3
        save estimates at subiteration intervals := 1
        END :=
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        projections.counts[PEAK.window].tofile(folder / "views.s")
        (folder / "views.hs").write_text(header("views.s", (1, 2), ("", orbit)))
        for stem, values in (("mu", mu_per_cm(hounsfield, 208.4)), ("start", np.ones_like(hounsfield))):
            values.astype("<f4").tofile(folder / f"{stem}.v")
            (folder / f"{stem}.hv").write_text(header(f"{stem}.v", (1, 2, 3), ("number of dimensions := 3\n", "")))
        (folder / "osem.par").write_text(parameters)
        began = time.time()
        subprocess.run(["OSMAPOSL", "osem.par"], cwd=folder, check=True, stdout=subprocess.DEVNULL)
        first, third = ((folder / f"out_{n}.v").stat().st_mtime - began for n in (1, 3))
    return {"seconds": round(first + 47 * (third - first) / 2), "measured_seconds": round(third)}


if __name__ == "__main__":
    program, size, *device = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 128, *sys.argv[3:]
    figures = {"photopeak": photopeak, "pytomography": pytomography, "stir": stir}[program](*scan(size), *device)
    peak_kb = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(json.dumps({"program": program, "matrix": size, **figures, "peak_mb": peak_kb // 1024}))
