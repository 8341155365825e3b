"""`simulate scan`."""

from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from photopeak.config.equipment import Equipment
from photopeak.core.decay import mean_remaining
from photopeak.core.dicom import building, simulated
from photopeak.core.errors import InputError
from photopeak.core.simulation import examples, objects
from photopeak.core.simulation.monte_carlo.acquisition import Acquisition, noisy, windows_for
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import Phantom, torso
from photopeak.core.simulation.spect import contoured_orbit
from photopeak.core.spect.collimator import Collimator
from photopeak.daemon import pipeline, routing
from photopeak.daemon.cli import console

_SIZE, _VOXEL_MM = (112, 128, 128), 3.2
_PHANTOMS = {
    "torso": lambda: torso(_SIZE, _VOXEL_MM, fdg=False),
    "jaszczak": lambda: objects.filled_jaszczak(_SIZE, _VOXEL_MM),
    "nema": lambda: objects.filled_nema(_SIZE, _VOXEL_MM, background=1 / 8),
}


def _camera(equipment: Equipment, make: str, collimator: str | None, highest_kev: float) -> tuple[Camera, str]:
    if make not in (makes := [name for name, one in equipment.cameras.items() if one.collimators]):
        raise InputError(f"--camera must be one of {', '.join(makes)}.")
    camera = equipment.cameras[make]
    suitable = [name for name, one in camera.collimators.items() if one.up_to_kev >= highest_kev and one.septa_mm]
    name = camera.collimator_named(collimator) if collimator else next(iter(suitable), None)
    if name is None or name not in suitable:
        choices = ", ".join(suitable) or "none"
        raise InputError(f"Choose a collimator that suits {highest_kev:g} keV and has septa_mm. {make} has {choices}.")
    entry = camera.collimators[name]
    return Camera(Collimator(entry.hole_mm, entry.length_mm, camera.intrinsic_fwhm_mm), entry.septa_mm), name


def scan(
    out: Path,
    config: Path | None,
    *,
    phantom: str,
    isotope: str,
    make: str,
    collimator: str | None,
    activity_mbq: float,
    views: int,
    seconds: float,
    sides: bool,
    photons: int,
    seed: int,
) -> None:
    equipment = routing.load_settings(config).equipment
    name = equipment.isotope_named(isotope)
    if name is None or not (known := equipment.isotopes[name]).emissions:
        usable = [key for key, one in equipment.isotopes.items() if one.emissions]
        raise InputError(f"--isotope must be one of {', '.join(usable)}, or have its emissions in the config.")
    if np.isnan([activity_mbq, seconds]).any():
        raise InputError("--activity-mbq and --seconds must be numbers.")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose a new folder.")
    camera, collimator = _camera(equipment, make, collimator, max(known.lines_kev))

    subject, rng, started = _PHANTOMS[phantom](), np.random.default_rng(seed), datetime.now().replace(microsecond=0)
    duration_s = views * seconds / equipment.cameras[make].merged_heads
    becquerels = 1e6 * activity_mbq * mean_remaining(duration_s, known.half_life_hours * 3600)
    per_ml = becquerels / (subject.activity.sum(dtype=np.float64) * _VOXEL_MM**3 / 1000)
    subject = Phantom(subject.activity * np.float32(per_ml), subject.density, _VOXEL_MM)
    orbit = contoured_orbit(subject, np.arange(views) * 2 * np.pi / views, clearance_mm=20)
    acquisition = Acquisition(
        known.emissions, camera, windows_for(known.lines_kev, sides=sides), seconds, photons=photons
    )
    with console.bar("Following photons") as progress:
        projections = replace(noisy(rng, acquisition.expected(rng, subject, orbit, progress)), started=started)
    if max(one.max() for one in projections.counts.values()) > 65535:
        raise InputError("A pixel would hold over 65,535 counts. Lower --activity-mbq or --seconds.")

    study = repr((acquisition, phantom, activity_mbq, views, seed, started))
    nm = simulated.nm_object(study, f"Monte Carlo {name} {phantom}", projections, collimator, name)
    if maker := equipment.cameras[make].manufacturer[0].strip("* "):
        building.put(nm, Manufacturer=maker)
    building.put(nm, ManufacturerModelName=equipment.cameras[make].model[0].strip("* ") or "Monte Carlo")
    pipeline.save([nm], out / "nm")
    pipeline.save(simulated.ct_slices(study, "CT", examples.ct_of(subject, margin_mm=40), started), out / "ct")
    console.out.print(console.printable(f"{out}: {activity_mbq:g} MBq of {name} at {started}, {make} {collimator}."))
