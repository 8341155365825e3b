"""PET scans whose lines cross the slices, as in a real cylinder of detectors."""

from dataclasses import replace

import numpy as np

from photopeak.core.arrays import centred
from photopeak.core.simulation.pet import reconstructed


def scan_and_twin(rng, phantom, scanner, protocol, gantry, beds_mm=(0,), rises=9):
    """As `core.simulation.pet.scan_and_twin`, with the gantry's middle at each of `beds_mm` and blurred scatter.

    Each direction has so many slopes, spread evenly over the sphere, and a line counts if both ends meet detectors.
    """
    shares = (np.arange(rises)[:, None] + rng.permutation(scanner.views) / scanner.views) / rises
    slopes = np.tan(np.arcsin(np.sin(np.radians(gantry.steepest_deg)) * (2 * shares.ravel() - 1)))
    scanner, voxel_mm = replace(scanner, slopes=tuple(slopes)), scanner.voxel_mm
    half_mm = np.sqrt(gantry.diameter_mm**2 / 4 - centred(scanner.size, voxel_mm)[:, None] ** 2)
    z_mm, rise_mm = centred(len(phantom.activity), voxel_mm), np.abs(slopes)[:, None, None, None] * half_mm
    spare_mm = (gantry.length_mm / 2 - np.abs(z_mm - bed_mm) - rise_mm for bed_mm in beds_mm)
    exposure = sum(np.clip(one / voxel_mm + 0.5, 0, 1).astype(np.float32) for one in spare_mm)

    counts, scatter = scanner.detect(phantom.activity, survival := scanner.survival(phantom.density))
    counts *= exposure
    scatter *= exposure
    per_unit = protocol.counts_per_slice * len(z_mm) / counts.sum(dtype=np.float64)
    for view in counts:
        view[:] = rng.poisson(view * per_unit) / per_unit
    return [reconstructed(counts, scanner, protocol, *one) for one in ([exposure], [exposure * survival, scatter])]
