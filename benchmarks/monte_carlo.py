"""The Monte Carlo camera's time and noise, and what each scatter correction recovers and costs.

python -m benchmarks.monte_carlo
"""

import json
import time

import numpy as np

from photopeak.config.equipment import built_in
from photopeak.core.simulation import examples
from photopeak.core.simulation.monte_carlo.acquisition import Acquisition
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import torso
from photopeak.core.simulation.spect import contoured_orbit
from photopeak.core.spect import esse
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak

if __name__ == "__main__":
    camera, lines = Camera(Collimator(3, 58), 1.05), built_in().isotopes["Lu-177"].emissions
    phantom, windows = torso((84, 128, 128), 4.42, fdg=False), [examples.PEAK, examples.BELOW, examples.ABOVE]
    acquisition, orbit = (
        Acquisition(lines, camera, windows, 1e6, pixel_mm=4.42),
        contoured_orbit(phantom, np.arange(120) * np.pi / 60, 20),
    )
    other = acquisition.expected(np.random.default_rng(0), phantom, orbit).counts[examples.PEAK]
    began = time.perf_counter()
    scan = acquisition.expected(np.random.default_rng(1), phantom, orbit)
    seconds, views = time.perf_counter() - began, scan.counts[examples.PEAK]
    # Poisson noise at 30,000 counts a view has a variance equal to the counts.
    noise = np.sqrt(np.square(views - other).sum() / 2 / views.sum() * (120 * 3e4 / views.sum()))
    print(json.dumps({"seconds": round(seconds, 1), "noise_over_a_clinical_scans": round(float(noise), 3)}))

    hounsfield = examples.ct_of(phantom, margin_mm=10).resampled(scan.grid, extend=True).values
    true = phantom.activity.sum() * scan.grid.voxel_ml * camera.sensitivity(lines, examples.PEAK) * 1e6
    for more in ({}, {"below": examples.BELOW, "above": examples.ABOVE}, {"esse_lines": lines}):
        peak, times = Peak(examples.PEAK, 208.4, **more), []
        for _ in range(3):
            esse.kernel.cache_clear()
            began = time.perf_counter()
            volume = reconstruct(
                scan, [peak], camera.collimator, hounsfield=hounsfield, rows=range(18, 110), device="cpu"
            ).volume
            times.append(time.perf_counter() - began)
        figures = {
            "seconds": round(np.median(times), 2),
            "error_percent": round(100 * float(volume.values.sum() / true - 1), 1),
        }
        print(json.dumps({"scatter": peak.scatter_method} | figures))
