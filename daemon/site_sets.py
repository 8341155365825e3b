"""Training sets from a site's own scans, to fine-tune the shipped models on."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from photopeak.config.quality import judge, why_held
from photopeak.config.settings import PetOptions, Settings
from photopeak.core.arrays import Floats, Progress, no_progress
from photopeak.core.dicom import pet, tags
from photopeak.core.dicom.provenance import is_our_output
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.pet.correction import on_working_grid
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.levelling import levelling
from photopeak.core.pet.posture import rolled
from photopeak.core.simulation.sets import Case, TrainingSet, pet_figures
from photopeak.daemon import routing
from photopeak.daemon.engines import pet as engine
from photopeak.daemon.engines.pet_scans import NARROWEST_CT_MM, Scan, read_density, read_twin, read_uncorrected
from photopeak.daemon.engines.spect_physics import physics_of
from photopeak.daemon.engines.spect_scans import read_bed
from photopeak.daemon.engines.work import Request
from photopeak.daemon.inputs import gather, label
from photopeak.models.baselines.highresnet import TYPICAL_CORRECTION
from photopeak.models.density.inference import Corrected
from photopeak.models.task import Task

_SLAB_ROWS, _SLAB_SLICES = 32, 48
_VALIDATION_EVERY = 5
_FAULTS_OF_THE_INPUT = ("tof_mismatch", "scatter_mismatch", "outline_counts")


def build(task: Task, paths: Sequence[Path], settings: Settings, folder: Path, progress: Progress) -> list[str]:
    """Fill `folder`, keeping every fifth patient for validation. Returns why each unused series was left out."""
    inputs, cases = gather(paths, None), TrainingSet(folder)
    if task.name not in _MAKERS:
        raise InputError(
            f"The model '{task.name}' learns from a simulated set only. Make one with `photopeak simulate`."
        )
    modality, make = _MAKERS[task.name]
    chosen = sorted((one for one in inputs.series if one.modality == modality), key=lambda one: one.uid)
    patients: dict[str, int] = {}
    left_out: list[str] = []
    unwanted: dict[Series, str] = {}
    studies_used: set[str] = set()
    usual_route, written = next(one for one in Settings().routes if one.engine == task.kind), 0
    for number, series in enumerate(chosen, start=1):
        try:
            if is_our_output(series.header):
                raise InputError("Photopeak made it.")
            route = routing.route(series, settings).compute or usual_route
            for case in make(Request(series, inputs.series, route, settings)):
                patient = patients.setdefault(tags.text(series.header, "PatientID") or series.study_uid, len(patients))
                cases.write(written := written + 1, case, validation=patient % _VALIDATION_EVERY == 0)
                studies_used.add(series.study_uid)
        except NotApplicable as error:
            unwanted[series] = f"{label(series)}: {error}"
        except InputError as error:
            left_out.append(f"{label(series)}: {error}")
        progress(number / len(chosen))
    # A CT-corrected twin is no fault in a study that was used, and must not hide what is wrong with one that was not.
    left_out += [reason for series, reason in unwanted.items() if series.study_uid not in studies_used]
    if len(patients) < 2:
        raise InputError(
            f"Usable scans of {len(patients)} patient(s) were found, and 2 are needed. {' '.join(left_out[:1])}"
        )
    cases.describe({"kind": task.kind, "site_patients": len(patients)})
    return left_out


def _starts(first: int, stop: int, length: int) -> list[int]:
    return np.unique(np.linspace(first, max(stop - length, first), -(-(stop - first) // length)).astype(int)).tolist()


def _spect_cases(request: Request) -> Iterator[Case]:
    equipment = request.settings.equipment
    for dataset in request.series.read():
        bed = read_bed(dataset, equipment)
        projections, rows = bed.projections, bed.projections.sensitive_rows
        views, _, columns = projections.shape
        if projections.arc_deg != 360 or views < 30 or views % 2 or columns < 64 or len(rows) < _SLAB_ROWS:
            raise InputError("Training needs an even number of 30 or more views over a full turn, of 32 by 64 or more.")
        counts = projections.counts[physics_of(bed, request.route.spect, equipment).peaks[-1].window]
        for first in _starts(rows.start, rows.stop, _SLAB_ROWS):
            if (slab := counts[:, first : first + _SLAB_ROWS]).sum(axis=(1, 2)).min() > 100:
                yield {"views": slab, "pixel_mm": np.array(projections.pixel_mm), "measured": np.array(1.0)}


def _corrected(request: Request, scan: Scan, gantry: Gantry | None = None) -> Corrected:
    """As by the engine. Fine-tuning changes no network that refuses an image, so what is refused now always is."""
    timing = scan.timing(request.settings.equipment, request.route.pet)
    done = engine.correct(scan, PetOptions(), None, timing, scan.detectors(request.route.pet), gantry, no_progress)
    findings = judge(engine.fit_figures(scan, done), request.route.quality)
    if reason := why_held(one for one in findings if one.name in _FAULTS_OF_THE_INPUT):
        raise InputError(reason)
    return done


def _density_cases(request: Request) -> Iterator[Case]:
    scan = read_uncorrected(request.series)
    image, field_mm = on_working_grid(scan.image.upright())
    if (found := read_density(request.series, request.related, image.grid)) is None:
        raise InputError("No CT shares its frame of reference.")
    if not found.shows_couch:
        raise InputError(
            f"Its CT's field of {found.field_mm:.0f} mm cuts off the couch. Give one of {NARROWEST_CT_MM} mm or more."
        )
    done = _corrected(request, scan, gantry := scan.gantry(request.settings.equipment))
    values = image.values
    if gantry:
        values = values * levelling(values, done.density.values, done.scanner, gantry, scan.beds)
    figures = pet_figures(done.scanner, field_mm, done.scatter_fraction, done.scanner.updates)
    for case in _slabs(scan, found.slices, done.roll_degrees, image=values, density=found.density.values):
        yield case | figures


def _activity_cases(request: Request) -> Iterator[Case]:
    scan = read_uncorrected(request.series)
    if (twin := read_twin(request.series, scan, request.related)) is None:
        raise InputError("It has no CT-corrected twin.")
    _corrected(request, scan)
    image = on_working_grid(scan.image.upright())[0]
    activity = np.maximum(twin.image.resampled(image.grid).values, 0)
    if len(covered := np.flatnonzero(activity.any(axis=(1, 2)))) < 16:
        raise InputError("Its twin covers under 10 cm of it.")
    activity *= TYPICAL_CORRECTION * image.values[covered].sum() / activity.sum()
    yield from _slabs(scan, range(covered[0], covered[-1] + 1), 0, image=image.values, activity=activity)


def _slabs(scan: Scan, covered: range, roll_degrees: float, **volumes: Floats) -> Iterator[Case]:
    """As the model is shown them: with the couch below, and then rolled back by so much."""
    degrees = 90 * pet.quarter_turns_to_couch(scan.header) - roll_degrees
    for first in _starts(covered.start, covered.stop, _SLAB_SLICES):
        slab = slice(first, min(first + _SLAB_SLICES, covered.stop))
        yield {name: rolled(one[slab], degrees) for name, one in volumes.items()}


_MAKERS = {"views": ("NM", _spect_cases), "density": ("PT", _density_cases), "highresnet": ("PT", _activity_cases)}
