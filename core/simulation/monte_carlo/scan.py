"""A SPECT scan by Monte Carlo, with forced detection.

Photons are followed through the phantom once. Every place where one starts or scatters then adds, to every view, its
chance of being counted there. So noise is far below that of the same number of real counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats, Progress, blur, centred, no_progress
from photopeak.core.errors import InputError
from photopeak.core.simulation.monte_carlo import cross_sections, transport
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import Phantom
from photopeak.core.spect.projections import Window
from photopeak.core.spect.projector import Orbit
from photopeak.core.threads import map_each

Emissions = tuple[tuple[float, float], ...]
"""An isotope's lines: keV, and photons per decay."""

_STREAMS = 8
"""Fixed, so that the result does not depend on the number of cores."""
_PLANE_MM = 20.0
_VIEWS_AT_ONCE = 8


@dataclass(frozen=True, eq=False)
class Rates:
    """Counts per second [window, view, row, column]. Row 0 is at the end of the phantom's slice 0."""

    primary: Floats
    scatter: Floats

    @property
    def total(self) -> Floats:
        return self.primary + self.scatter


def emit(rng: Generator, phantom: Phantom, lines: Emissions, photons: int) -> Floats:
    """Sites of equal weight in photons per second, dealt evenly over the activity, which is in Bq/mL."""
    running = np.cumsum(phantom.activity.ravel(), dtype=np.float64) * phantom.voxel_mm**3 / 1000
    if not running[-1] > 0 or not lines:
        raise InputError("Nothing would be counted: the phantom needs activity, and a line that reaches a window.")
    voxels = np.searchsorted(running, (np.arange(photons) + rng.random()) * (running[-1] / photons))
    places = np.array(np.unravel_index(voxels, phantom.activity.shape)).T + rng.random((photons, 3))
    energies, yields = np.transpose(lines)
    turns = (np.arange(photons) * (np.sqrt(5) - 1) / 2) % 1
    sites = np.zeros((photons, 8), np.float32)
    sites[:, 2::-1] = (places - np.divide(phantom.activity.shape, 2)) * phantom.voxel_mm
    sites[:, 6] = energies[np.searchsorted(np.cumsum(yields)[:-1] / yields.sum(), turns)]
    sites[:, 7] = running[-1] * yields.sum() / photons
    return sites


def follow(rng: Generator, emissions: Floats, phantom: Phantom, least_kev: float) -> Floats:
    """The sites where the photons interact."""
    density = np.ascontiguousarray(phantom.density, np.float32)
    tables = (density, float(phantom.voxel_mm), cross_sections.water(), cross_sections.form_factor(), least_kev)
    parts = zip(rng.spawn(_STREAMS), np.array_split(emissions, _STREAMS), strict=True)
    return np.concatenate(map_each(lambda part: transport.interactions(*part, *tables), parts))


def expose(
    rng: Generator,
    phantom: Phantom,
    lines: Emissions,
    camera: Camera,
    windows: Sequence[Window],
    orbit: Orbit,
    *,
    frame: tuple[int, int] = (128, 128),
    pixel_mm: float = 4.8,
    photons: int = 1_000_000,
    progress: Progress = no_progress,
) -> Rates:
    """The phantom is water of its own density. The collimator blurs each window as it does that window's energy."""
    least_kev = camera.least_kev(windows)
    emissions = emit(rng, phantom, tuple(line for line in lines if line[0] > least_kev), photons)
    kinds = (emissions, follow(rng, emissions, phantom, least_kev))
    tables = (cross_sections.water(), cross_sections.form_factor(), camera.counted(windows, max(lines)[0]))
    responses = [camera.collimator.at((window.lower_kev + window.upper_kev) / 2) for window in windows]
    pillars = np.ascontiguousarray(np.pad(phantom.density.transpose(1, 2, 0), ((1, 1), (1, 1), (0, 0))), np.float32)
    depths_mm = centred(int(np.hypot(*pillars.shape[:2]) * phantom.voxel_mm / _PLANE_MM) + 1, _PLANE_MM)
    rates = np.zeros((2, len(windows), len(orbit.angles_rad), *frame), np.float32)

    def view(index: int) -> None:
        angle, voxel_mm = float(orbit.angles_rad[index]), float(phantom.voxel_mm)
        paths = transport.water_to_detector(pillars, voxel_mm, angle)
        for sites, images in zip(kinds, rates[:, :, index], strict=True):
            planes = np.zeros((len(depths_mm), *frame, len(windows)), np.float32)
            transport.force(sites, angle, paths, voxel_mm, *tables, (_PLANE_MM, float(pixel_mm)), planes)
            for depth in np.flatnonzero(planes.any(axis=(1, 2, 3))):
                for image, plane, response in zip(images, planes[depth].transpose(2, 0, 1), responses, strict=True):
                    sigma = float(response.sigma_mm(orbit.radii_mm[index] - depths_mm[depth])) / pixel_mm
                    image += blur(plane.copy(), sigma, sigma)

    views = range(len(orbit.angles_rad))
    for first in views[::_VIEWS_AT_ONCE]:
        map_each(view, views[first : first + _VIEWS_AT_ONCE])
        progress(min(1, (first + _VIEWS_AT_ONCE) / len(views)))
    return Rates(*rates)
