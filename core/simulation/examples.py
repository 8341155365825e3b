"""Scans of the built-in torso, for the demo and for trying an installation."""

from datetime import datetime

import numpy as np

from photopeak.core.arrays import Floats, centred
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.simulation.pet import Protocol, scan
from photopeak.core.simulation.phantom import Phantom, torso
from photopeak.core.simulation.spect import contoured_orbit, expose
from photopeak.core.spect.collimator import Response
from photopeak.core.spect.projections import Projections, Window
from photopeak.core.volume import Grid, Volume

PEAK, BELOW, ABOVE = (Window((limits,)) for limits in ((187.2, 228.8), (166.4, 187.2), (228.8, 249.6)))


def placed(values: Floats, voxel_mm: float) -> Volume:
    """A phantom's array in patient coordinates, centred on their origin."""
    first_mm = np.array([centred(size, voxel_mm)[0] for size in values.shape[::-1]])
    return Volume(values, Grid.axial(values.shape, (voxel_mm,) * 3, first_mm).affine)


def ct_of(phantom: Phantom, margin_mm: float = 0) -> Volume:
    """With this much of the air around it."""
    excess = np.pad(phantom.density, round(margin_mm / phantom.voxel_mm)) - 1
    return placed(np.maximum(excess, 2 * excess) * 1000, phantom.voxel_mm)


def lutetium_scan(
    phantom: Phantom, started: datetime, *, views: int = 30, counts_per_view: float = 6e4, seed: int = 0
) -> Projections:
    """Lu-177 through a medium-energy collimator, with two scatter windows."""
    orbit = contoured_orbit(phantom, np.arange(views) * 2 * np.pi / views, clearance_mm=25)
    exposure = expose(phantom, orbit, Response(3.0, 50, 208.4))
    means = {PEAK: exposure.primary + exposure.scatter, BELOW: 0.9 * exposure.scatter, ABOVE: 0.1 * exposure.scatter}
    rng, scale = np.random.default_rng(seed), counts_per_view * views / means[PEAK].sum()
    counts = {window: rng.poisson(mean[:, ::-1] * scale).astype(np.float32) for window, mean in means.items()}
    top_mm = np.array([0, 0, centred(len(phantom.activity), phantom.voxel_mm)[-1]])
    return Projections(counts, orbit, phantom.voxel_mm, top_mm, 25.0, 25.0 * views, started)


def fdg_scan(*, slices: int = 64, corrected: bool = False, seed: int = 0) -> tuple[Volume, Phantom]:
    phantom = torso((slices, 96, 96), VOXEL_MM, fdg=True)
    image = scan(np.random.default_rng(seed), phantom, Scanner(96, 600), Protocol(2e6, corrected=corrected))
    return placed(image, VOXEL_MM), phantom
