"""Calibrating a PET scanner and protocol from paired studies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from photopeak.config.quality import judge, why_held
from photopeak.core.arrays import Floats, Mask, Progress, part
from photopeak.core.dicom import pet, suv, tags
from photopeak.core.errors import InputError
from photopeak.core.pet import comparison, couch, scatter_factor
from photopeak.core.pet.calibration import Calibration, Setup
from photopeak.core.pet.correction import on_working_grid
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.scatter import Detectors
from photopeak.core.volume import Grid, Volume
from photopeak.daemon.engines import pet as engine
from photopeak.daemon.engines.pet_scans import Scan, read_density, read_uncorrected
from photopeak.daemon.engines.work import Request
from photopeak.daemon.inputs import naming

if TYPE_CHECKING:
    from photopeak.models.density.inference import Corrected

_MOST_SPREAD_PERCENT = 15
_MOST_STEP, _FEWEST_VOXELS = 1.2, 4000
"""The ratio of two beds' times, or of their factors, that matters; and about a litre, to judge that by."""


class _Look(NamedTuple):
    setup: Setup
    couch: Floats | None
    tof_ps: float | None
    detectors: Detectors
    gantry: Gantry | None


def calibrate(requests: Sequence[Request], progress: Progress) -> tuple[Calibration, list[float]]:
    """The calibration, and each study's own factor. Studies are read anew, so that memory holds one at a time."""
    looks = []
    for request in requests:
        with naming(request.series):
            looks.append(_look(request))
    said = [vars(one.setup) | {"gantry length or acceptance": one.gantry} for one in looks]
    if fields := [key for key in said[0] if len({one[key] for one in said}) > 1]:
        raise InputError(f"The studies differ in {', '.join(fields)}. Calibrate one scanner and protocol at a time.")
    detectors = next((one.detectors for one in looks if one.detectors.least_kev), looks[0].detectors)
    sections = [one.couch for one in looks if one.couch is not None]
    section = np.asarray(np.mean(sections, axis=0, dtype=np.float64)).round(3) if sections else None
    factors = None
    if len(requests) >= scatter_factor.FEWEST_STUDIES:
        trials = _of_each(_Pair.trial, requests, section, detectors, part(progress, 0, 2 / 3))
        detectors = replace(detectors, factor=scatter_factor.best_factor([errors for errors, _ in trials]))
        factors, progress = [one for _, one in trials] if detectors.factor == 1 else None, part(progress, 2 / 3, 1)
    factors = factors or _of_each(_Pair.bq_per_ml, requests, section, detectors, progress)
    logs = np.log(factors)
    spread = round(100 * float(logs.std(ddof=1)), 1) if len(factors) > 1 else None
    if spread and spread > _MOST_SPREAD_PERCENT:
        raise InputError(
            f"The studies' factors spread by {spread:.0f}%, over the limit of {_MOST_SPREAD_PERCENT}%: "
            f"{', '.join(f'{one:.4g}' for one in factors)}. This protocol's uncorrected scale is not stable."
        )
    stored = None if section is None else section.tolist()
    factor = float(np.exp(logs.mean()))
    made = Calibration(
        looks[0].setup, factor, len(factors), spread, stored, tof_ps=looks[0].tof_ps, gantry=looks[0].gantry
    )
    return replace(made, least_kev=detectors.least_kev, scatter_factor=detectors.factor), factors


def _look(request: Request) -> _Look:
    job = engine.Job(request, read_uncorrected(request.series))
    section = None
    found = read_density(request.series, request.related, on_working_grid(job.scan.image.upright())[0].grid)
    if found and found.shows_couch:
        density = found.density.values[found.slices]
        section = couch.cross_section(np.rot90(density, pet.quarter_turns_to_couch(job.scan.header), (1, 2)))
    detectors = job.scan.detectors(request.route.pet)
    return _Look(job.setup, section, job.listed_timing.resolution_ps, detectors, job.listed_gantry)


class _Pair:
    """An uncorrected series, with its CT-corrected twin in Bq/mL."""

    def __init__(self, request: Request, section: Floats | None) -> None:
        self.job = job = engine.Job(request, read_uncorrected(request.series))
        if (twin := job.twin) is None or (theirs := twin.times([suv.bq_per_unit(one) for one in twin.slices])) is None:
            raise InputError("It has no CT-corrected twin in Bq/mL. Add it, or leave this study out.")
        if tags.text(twin.header, "DecayCorrection") != tags.text(job.scan.header, "DecayCorrection"):
            raise InputError("It and its twin differ in decay correction. Reconstruct both with the same.")
        self.section, self.reference = section, theirs

    def _corrected(self, detectors: Detectors, progress: Progress) -> Corrected:
        job, options = self.job, self.job.request.route.pet
        return engine.correct(
            job.scan, options, self.section, job.listed_timing, detectors, job.listed_gantry, progress
        )

    def trial(self, detectors: Detectors, progress: Progress) -> tuple[Floats, float]:
        """The error at each strength of scatter, and `bq_per_ml` at the usual one."""
        usual = self._corrected(detectors, part(progress, 0, 0.5))
        bq_per_ml = self._scale(usual)
        tried = self._corrected(replace(detectors, factor=scatter_factor.TRIAL), part(progress, 0.5, 1))
        return scatter_factor.errors(usual.image, tried.image, self.reference, usual.density), bq_per_ml

    def bq_per_ml(self, detectors: Detectors, progress: Progress) -> float:
        return self._scale(self._corrected(detectors, progress))

    def _scale(self, done: Corrected) -> float:
        if reason := why_held(judge(engine.fit_figures(self.job.scan, done), self.job.request.route.quality)):
            raise InputError(f"Its correction would be held. {reason} Or leave this study out.")
        ours, theirs, body = comparison.overlap(done.image, self.reference, done.density)

        def factor(where: Mask) -> float:
            return float(theirs[where].sum(dtype=np.float64) / ours[where].sum(dtype=np.float64))

        if self.job.setup.frame_seconds:  # Counts, unlike rates, may depend on each bed's time.
            brief = _in_brief_beds(self.job.scan, done.density.grid)
            parts = body & brief, body & ~brief
            if min(map(np.count_nonzero, parts)) > _FEWEST_VOXELS and factor(parts[0]) > _MOST_STEP * factor(parts[1]):
                raise InputError(
                    "Its uncorrected image is dimmer in the beds that were scanned for less time, so no one factor "
                    "fits it. Reconstruct it in counts per second, or give every bed the same time."
                )
        return factor(body)


def _in_brief_beds(scan: Scan, grid: Grid) -> Mask:
    brief = (scan.seconds * _MOST_STEP < scan.seconds.max()).astype(np.float32)[:, None, None]
    return Volume(np.broadcast_to(brief, scan.image.values.shape), scan.image.affine).resampled(grid).values > 0.5


def _of_each[Found](
    measure: Callable[[_Pair, Detectors, Progress], Found],
    requests: Sequence[Request],
    section: Floats | None,
    detectors: Detectors,
    progress: Progress,
) -> list[Found]:
    found = []
    for index, request in enumerate(requests):
        stage = part(progress, index / len(requests), (index + 1) / len(requests))
        with naming(request.series):
            found.append(measure(_Pair(request, section), detectors, stage))
    return found
