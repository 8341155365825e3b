"""An analytic gamma camera."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats, blur, centred
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.operators.field import Field
from photopeak.core.simulation.anatomy import Body
from photopeak.core.simulation.monte_carlo import scan
from photopeak.core.simulation.monte_carlo.acquisition import windows_for
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.objects import random_object
from photopeak.core.simulation.patients import random_patient
from photopeak.core.simulation.phantom import Phantom
from photopeak.core.simulation.random import log_uniform
from photopeak.core.simulation.uptake import random_uptake
from photopeak.core.spect.collimator import Collimator, Response
from photopeak.core.spect.projector import Orbit, SpectProjector

_SLAB_ROWS, _SLAB_MARGIN = 32, 4
_PHOTONS = 400_000
# Hole and length in mm, and energy in keV: low-, medium- and high-energy collimators with their isotopes.
_RESPONSES = (
    *((1.5, 35, 140), (1.11, 24, 140), (1.45, 24, 159)),
    *((3, 58, 208), (2.94, 40.6, 208), (3, 58, 113), (3, 58, 208), (2.5, 35, 245)),
    (4, 62, 364),
)


@dataclass(frozen=True, eq=False)
class Exposure:
    """Noise-free projections [view, row, column], on no particular scale. Row 0 is the phantom's slice 0."""

    primary: Floats
    scatter: Floats


def expose(
    phantom: Phantom, orbit: Orbit, response: Response, *, scatter_fraction: float = 0.25, scatter_mm: float = 25
) -> Exposure:
    """Scatter is the activity seen through weaker attenuation, less the primary photons, and widely blurred."""
    field = Field(Field.disc(phantom.activity.shape[2]).mask & (phantom.density + phantom.activity > 1e-3).any(axis=0))
    mu_per_cm = phantom.density * water_mu_per_cm(response.energy_kev)
    primary, broad = (
        SpectProjector(field, orbit, phantom.voxel_mm, response, mu_per_cm * share).project(phantom.activity)
        for share in (1.0, 0.75)
    )
    sigma = scatter_mm / phantom.voxel_mm
    scattered = np.maximum(broad - primary, 0)
    scatter = blur(scattered, sigma / 2.5, sigma / 2.5) + blur(scattered, sigma * 1.6, sigma * 1.6)
    return Exposure(primary, scatter * (primary.sum() / scatter.sum() * scatter_fraction / (1 - scatter_fraction)))


def contoured_orbit(phantom: Phantom, angles_rad: Floats, clearance_mm: float) -> Orbit:
    """The detector follows the outline of the patient and the couch."""
    offsets = centred(phantom.density.shape[2], phantom.voxel_mm)
    y, x = (offsets[index] for index in np.nonzero(phantom.density.max(axis=0) > 0.15))
    return Orbit(angles_rad, (np.outer(np.sin(angles_rad), x) + np.outer(np.cos(angles_rad), y)).max(1) + clearance_mm)


def random_scan(rng: Generator, bodies: Sequence[Body], *, monte_carlo: bool = False) -> tuple[Floats, float]:
    """A slab of noise-free views [view, row, column] over a full turn, of mean 1, and its pixel size in mm."""
    sizes_mm = np.array([rng.uniform(3.9, 5), rng.uniform(2.6, 4), rng.uniform(5, 10)])
    pixel_mm = rng.choice(sizes_mm, p=[0.65, 0.22, 0.13])
    columns = 128 if pixel_mm < 5.5 else 96 if pixel_mm < 7 else 64
    phantom = _random_subject(rng, bodies, (_SLAB_ROWS + 2 * _SLAB_MARGIN, columns, columns), pixel_mm)

    count = rng.choice([120, 128, 144], p=[0.75, 0.15, 0.1])
    angles = rng.uniform(0, 2 * np.pi) + np.arange(count) * 2 * np.pi / count
    orbit = contoured_orbit(phantom, angles, rng.uniform(10, 60))
    if rng.random() < 0.4:
        orbit = Orbit(angles, np.full(count, orbit.radii_mm.max()))
    hole_mm, length_mm, energy_kev = _RESPONSES[rng.integers(len(_RESPONSES))]
    response = Response(hole_mm * rng.uniform(0.9, 1.15), length_mm, energy_kev, rng.uniform(3.3, 4.5))
    if monte_carlo:
        camera = Camera(Collimator(response.hole_mm, length_mm, response.intrinsic_fwhm_mm), septa_mm=1)
        detector = (((energy_kev, 1.0),), camera, windows_for([energy_kev], sides=False), orbit)
        views = scan.expose(
            rng, phantom, *detector, frame=(_SLAB_ROWS, columns), pixel_mm=pixel_mm, photons=_PHOTONS
        ).total[0]
    else:
        exposure = expose(
            phantom, orbit, response, scatter_fraction=rng.uniform(0.12, 0.5), scatter_mm=rng.uniform(14, 35)
        )
        views = (exposure.primary + exposure.scatter)[:, _SLAB_MARGIN:-_SLAB_MARGIN]
    return _with_detector_flaws(rng, views / views.mean(), pixel_mm), float(pixel_mm)


def _random_subject(rng: Generator, bodies: Sequence[Body], shape: tuple[int, int, int], pixel_mm: float) -> Phantom:
    if rng.random() < 0.12:
        return random_object(rng, shape, pixel_mm)
    heads = [body for body in bodies if len(body.slices_with("brain"))]
    wants_head = bool(heads) and rng.random() < (0.55 if pixel_mm < 3.5 else 0.06)
    body = heads[rng.integers(len(heads))] if wants_head else bodies[int(rng.integers(len(bodies)))]
    slices = body.slices_with("brain") if wants_head else body.slices_with("kidney", "liver", "spleen")
    centre = int(rng.choice(slices)) if len(slices) and rng.random() < 0.75 else rng.uniform(0, len(body.labels))
    # Days after a therapy dose the background has cleared, so contrast is higher than in PET.
    uptake = random_uptake(rng, (0.5, 0.1, 0.1, 0.3) if wants_head else (0.12, 0.45, 0.28, 0.15))
    patient = random_patient(rng, body, uptake, centre, shape, pixel_mm)
    return Phantom(patient.activity ** np.float32(rng.uniform(0.85, 1.45)), patient.density, pixel_mm)


def _with_detector_flaws(rng: Generator, views: Floats, pixel_mm: float) -> Floats:
    """Background, unequal heads, an axis slightly off centre, and the edges of the crystal."""
    count, rows, columns = views.shape
    views = views + log_uniform(rng, 0.003, 0.25)
    views[count // 2 :] *= rng.normal(1, 0.012)
    shift = rng.normal(0, 0.6) / pixel_mm
    views += abs(shift) * (np.roll(views, 1 if shift > 0 else -1, axis=2) - views)
    views *= np.clip(rng.uniform(255, 300) / pixel_mm - np.abs(centred(columns)), 0.003, 1)
    if rng.random() < 0.35:
        views *= np.clip((np.arange(rows) - rng.uniform(0, 9)) / rng.uniform(1, 2.5), 0.002, 1)[:, None]
    return (views / views.mean()).astype(np.float32)
