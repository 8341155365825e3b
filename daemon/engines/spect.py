"""The SPECT engine."""

import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np

from photopeak.config.quality import judge
from photopeak.config.settings import Settings
from photopeak.core.arrays import Progress, no_progress, part
from photopeak.core.decay import remaining
from photopeak.core.dicom import building
from photopeak.core.errors import InputError
from photopeak.core.spect import calibration
from photopeak.core.spect.beds import join
from photopeak.core.spect.interfile import read_interfile
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.volume import Volume
from photopeak.daemon.engines import spect_ct, spect_output, spect_quality
from photopeak.daemon.engines.spect_physics import Physics, physics_of
from photopeak.daemon.engines.spect_plan import Plan, plan
from photopeak.daemon.engines.spect_quality import Done
from photopeak.daemon.engines.spect_scans import Bed, scans_of
from photopeak.daemon.engines.spect_views import complete
from photopeak.daemon.engines.work import NotYet, Request, Result, Work, fingerprint, flagged

_SIBLINGS_S = 2.0
"""The wait for more files of an export that has one window to a file."""


def compute(plan: Plan, progress: Progress = no_progress) -> tuple[Volume, list[Done], dict[str, float]]:
    """The volume, in counts per view of the first bed; each bed's own result; and the seconds taken."""
    options, peaks, beds = plan.options, plan.physics.peaks, []
    seconds = {"synthesis": 0.0, "reconstruction": 0.0}
    for index, (bed, synthesis) in enumerate(zip(plan.beds, plan.syntheses, strict=True)):
        stage, began = part(progress, index / len(plan.beds), (index + 1) / len(plan.beds)), time.perf_counter()
        completed = complete(bed.projections, peaks, synthesis, options, part(stage, 0, 0.5))
        synthesised = time.perf_counter()
        attenuation = plan.attenuations[index] if plan.attenuations else None
        rows = attenuation.rows if attenuation else bed.projections.sensitive_rows
        reconstruction = reconstruct(
            completed,
            peaks,
            plan.physics.collimator,
            hounsfield=attenuation.hounsfield if attenuation else None,
            rows=rows,
            iterations=options.iterations,
            subsets=options.subsets,
            filter_fwhm_mm=options.filter_fwhm_mm,
            synthetic=synthesis.synthetic(bed.projections.shape[0]),
            device=options.device,
            progress=part(stage, 0.5, 1),
        )
        reconstructed = time.perf_counter()
        figures = spect_quality.bed_figures(plan, index, reconstruction, rows)
        beds.append(Done(completed, plan.placed(index, reconstruction.volume), rows, figures))
        del reconstruction  # It holds the projector's tables.
        seconds["synthesis"] += synthesised - began
        seconds["reconstruction"] += reconstructed - synthesised
    return join([bed.volume for bed in beds]), beds, seconds


def work_for(plan: Plan) -> Work:
    def run(progress: Progress) -> Result:
        volume, beds, seconds = compute(plan, progress)
        if plan.calibration:
            counts_per_bq = plan.calibration.cps_per_mbq / 1e6 * plan.effective_seconds(plan.beds[0])
            volume = replace(volume, values=volume.values / np.float32(counts_per_bq * volume.grid.voxel_ml))
        findings = judge(spect_quality.worst(beds), plan.route.quality)
        completed = [bed.completed for bed in beds]
        provenance = flagged(spect_output.provenance_of(plan, completed), findings)
        series = spect_output.write(plan, volume, completed, provenance)
        sheet = spect_quality.sheet(plan, beds, volume, f"SPECT: {spect_output.description(plan, provenance)}")
        return Result(series, volume, provenance, findings, sheet, seconds)

    return Work(plan.fingerprint, run)


def describe(beds: Sequence[Bed], physics: Physics) -> str:
    views = " and ".join(str(bed.projections.shape[0]) for bed in beds)
    peaks = " and ".join(str(peak.window) for peak in physics.peaks)
    return f"SPECT projections of {physics.isotope}: {views} views, with the photopeak at {peaks}."


def assess(request: Request) -> str:
    equipment = request.settings.equipment
    scans = scans_of(request.series, request.related, equipment)
    return " ".join(describe(beds, physics_of(beds[0], request.route.spect, equipment)) for beds in scans)


def plans(request: Request) -> list[Plan]:
    options, quiet_s = request.route.spect, request.settings.node.quiet_seconds
    scans = scans_of(request.series, request.related, request.settings.equipment)
    one_to_a_file = any(len(bed.projections.counts) == len(bed.headers) for scan in scans for bed in scan)
    if one_to_a_file and request.quiet_s < _SIBLINGS_S:
        raise NotYet("Waiting in case more energy windows come in files of their own.", _SIBLINGS_S)
    cts = spect_ct.candidates(request.related)
    made = [plan(scan, cts, request.route, request.settings) for scan in scans]

    patience_s = quiet_s if options.ct_wait_seconds is None else options.ct_wait_seconds
    if options.attenuation and request.quiet_s < patience_s and not all(one.ct_covers_all for one in made):
        raise NotYet("Waiting for a CT that covers the projections.", patience_s)
    return made


def prepare(request: Request) -> list[Work]:
    return [work_for(one) for one in plans(request)]


def plan_interfile(path: Path, settings: Settings) -> Plan:
    """Interfile has no tags for rules to match, so it takes the options of the first SPECT route."""
    route = next(route for route in (*settings.routes, *Settings().routes) if route.engine == "spect")
    isotope = settings.equipment.isotopes[name := route.spect.isotope or "Tc-99m"]
    line_kev = (route.spect.peaks_kev or isotope.peaks_kev or isotope.lines_kev)[0]
    projections = read_interfile(path, name, line_kev)
    header = building.blank_header(fingerprint([], list(projections.counts.values())))
    return plan([Bed(projections, (header,))], [], route, settings)


def calibrate(scan: Plan, activity_mbq: float, measured: datetime, progress: Progress) -> calibration.Calibration:
    """The sensitivity that makes a phantom's reconstruction hold its known activity."""
    if not scan.ct_covers_all:
        raise InputError(f"Calibration needs a CT of the whole bed. {' '.join(scan.notes)}")
    if scan.started is None or not all(bed.projections.seconds_per_view for bed in scan.beds):
        raise InputError("The projections lack their acquisition date, time or frame duration. Export them unedited.")
    waited_s = (scan.started - measured).total_seconds()
    if abs(waited_s) > 6 * scan.physics.half_life_s:
        raise InputError(
            f"The scan of {scan.started:%Y-%m-%d} is over 6 half-lives from the activity's time. Check it."
        )
    volume, beds, _ = compute(scan, progress)
    if past := [str(one) for one in judge(spect_quality.worst(beds), scan.route.quality) if one.verdict != "pass"]:
        raise InputError(f"The phantom's scan is not good enough to calibrate by. {' '.join(past)} Scan it again.")
    profile = volume.values.sum(axis=(1, 2), dtype=np.float64)
    if max(profile[:2].mean(), profile[-2:].mean()) > 0.15 * profile.max():
        raise InputError("Activity reaches the end of the field of view. Scan the phantom whole, in the middle.")
    rate = profile.sum() / scan.effective_seconds(scan.beds[0])
    at_scan_mbq = activity_mbq * remaining(waited_s, scan.physics.half_life_s)
    return calibration.Calibration(scan.physics.setup, float(rate / at_scan_mbq), scan.started.isoformat())
