"""The PET engine."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from photopeak.config.quality import judge
from photopeak.config.settings import PetOptions
from photopeak.core.arrays import Floats, Progress
from photopeak.core.dicom import pet, pet_writing, suv
from photopeak.core.dicom.provenance import Provenance, Step
from photopeak.core.errors import InputError
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.pet import calibration, comparison
from photopeak.core.pet.calibration import NEWEST_METHOD, Method
from photopeak.core.pet.comparison import Departure
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.scanner import Timing
from photopeak.core.pet.scatter import Detectors
from photopeak.core.volume import Volume
from photopeak.daemon.engines.pet_scans import Scan, read_twin, read_uncorrected
from photopeak.daemon.engines.sheet import Sheet
from photopeak.daemon.engines.work import Request, Result, Work, fingerprint, flagged

if TYPE_CHECKING:
    from photopeak.models.density.inference import Corrected
    from photopeak.models.weights import Model

_WORTH_A_NOTE_ML, _WORTH_A_NOTE_PERCENT = 30, 2


def assess(request: Request) -> str:
    series = request.series
    pet.check_whole_and_uncorrected(series)
    return f"Uncorrected PET: {pet.correction_evidence(series.header).against[0]}."


def correct(
    scan: Scan,
    options: PetOptions,
    couch: Floats | None,
    timing: Timing,
    detectors: Detectors,
    gantry: Gantry | None,
    progress: Progress,
    method: Method = NEWEST_METHOD,
) -> Corrected:
    from photopeak.models import correct_attenuation

    return correct_attenuation(
        scan.image,
        quarter_turns=pet.quarter_turns_to_couch(scan.header),
        detectors=detectors,
        timing=timing,
        gantry=gantry,
        beds=scan.beds,
        couch=couch,
        method=method,
        model=options.model,
        weights_path=options.weights,
        progress=progress,
    )


def _model(options: PetOptions) -> Model:
    from photopeak.models.density.inference import load_model

    return load_model(options.weights, options.model)


@dataclass(eq=False)
class Job:
    """One series' correction, which is worked out once however many results need it."""

    request: Request
    scan: Scan
    _done: Corrected | None = None
    _departure: Departure | None = None

    @cached_property
    def setup(self) -> calibration.Setup:
        """With the route's weights."""
        options = self.request.route.pet
        return self.scan.setup(_model(options).sha256, options)

    @cached_property
    def calibration(self) -> calibration.Calibration | None:
        folder = self.request.settings.calibrations_dir
        if (found := calibration.find(folder, self.setup)) or self.request.route.pet.weights:
            return found
        return calibration.find(folder, replace(self.setup, model=calibration.FORMER_MODEL))

    @cached_property
    def options(self) -> PetOptions:
        """The route's, but with the weights that the calibration was made with."""
        from photopeak.models.density.inference import FORMER_WEIGHTS

        former = self.calibration and self.calibration.setup != self.setup
        return self.request.route.pet.model_copy(update={"weights": FORMER_WEIGHTS} if former else {})

    @cached_property
    def model(self) -> Model:
        return _model(self.options)

    @cached_property
    def listed_timing(self) -> Timing:
        return self.scan.timing(self.request.settings.equipment, self.request.route.pet)

    @cached_property
    def timing(self) -> Timing:
        found = self.calibration
        return Timing(self.listed_timing.used, found.tof_ps) if found else self.listed_timing

    @cached_property
    def detectors(self) -> Detectors:
        said, found = self.scan.detectors(self.request.route.pet), self.calibration
        return replace(said, least_kev=found.least_kev, factor=found.scatter_factor) if found else said

    @cached_property
    def listed_gantry(self) -> Gantry | None:
        """HighResNet learns a gantry's effect from the site's own pairs."""
        return self.scan.gantry(self.request.settings.equipment) if self.request.route.pet.model == "density" else None

    @cached_property
    def gantry(self) -> Gantry | None:
        return self.calibration.gantry if self.calibration else self.listed_gantry

    @cached_property
    def twin(self) -> Scan | None:
        return read_twin(self.request.series, self.scan, self.request.related)

    @cached_property
    def key(self) -> str:
        route, scan = self.request.route, self.scan
        outputs = (route.pet.density_map, route.report)
        known = (self.model.sha256, self.calibration, self.timing, self.detectors, self.gantry, scan.beds)
        return fingerprint(scan.slices, "pet", scan.image.values, *known, outputs)

    def corrected(self, progress: Progress) -> tuple[Corrected, Volume]:
        """With its image, in Bq/mL if there is a calibration."""
        found = self.calibration
        couch = np.array(found.couch, np.float32) if found and found.couch else None
        method = found.method if found else NEWEST_METHOD
        self._done = done = self._done or correct(
            self.scan, self.options, couch, self.timing, self.detectors, self.gantry, progress, method
        )
        return done, Volume(done.image.values * np.float32(found.bq_per_ml), done.image.affine) if found else done.image

    def departure(self, twin: Scan, done: Corrected) -> Departure:
        self._departure = self._departure or comparison.departure(done.image, twin.image, done.density)
        return self._departure


def prepare(request: Request) -> list[Work]:
    job = Job(request, read_uncorrected(request.series))
    works = [Work(job.key, lambda progress: _correction(job, progress))]
    if request.route.pet.departure_map and (twin := job.twin):
        key = fingerprint(twin.slices, job.key, twin.image.values)
        works.append(Work(key, lambda progress: _comparison(job, twin, key, progress)))
    return works


def _correction(job: Job, progress: Progress) -> Result:
    began, scan, route = time.perf_counter(), job.scan, job.request.route
    done, image = job.corrected(progress)
    figures, notes = all_figures(job, done, image), []
    if not job.calibration and (
        fields := calibration.nearest_differences(job.request.settings.calibrations_dir, job.setup)
    ):
        notes.append(f"The scanner's calibration was not applied: this scan differs in {', '.join(fields)}.")
    if scan.is_of_an_unknown_long_scanner(job.request.settings.equipment):
        notes.append("This seems to be one bed of a long scanner. List its length_mm under [pet_scanners].")
    with suppress(InputError):
        if job.gantry != job.listed_gantry:
            notes.append("The calibration does not allow for this scanner's steep lines as listed. Calibrate again.")
    if done.halo.percent > _WORTH_A_NOTE_PERCENT:
        notes.append(f"The input blacks out tissue near z = {done.halo.z_mm:.0f} mm, and may hide a lesion there.")
    if done.roll_degrees != 90 * pet.quarter_turns_to_couch(scan.header):
        notes.append("The patient does not lie as the header says, so the image's sides may be wrongly labelled.")
    if job.twin:
        with suppress(InputError):
            found = job.departure(job.twin, done)
            figures["departure"], notes = found.millilitres, notes + _where(found)
    findings = judge(figures, route.quality)
    provenance, seconds = flagged(_provenance(job, done, notes), findings), {"correction": time.perf_counter() - began}

    becquerels = job.calibration is not None
    series = {"pet": pet_writing.corrected_slices(scan.slices, image.values, provenance, becquerels=becquerels)}
    if route.pet.density_map:
        mu_per_cm = _where_measured(done.density, scan, 0).values * np.float32(water_mu_per_cm(511))
        series["attenuation-map"] = pet_writing.attenuation_slices(scan.slices, mu_per_cm, provenance)
    sheet = Sheet.of("PET: attenuation corrected without CT", {"Before: uncorrected": scan.image, "After": image})
    return Result(series, image, provenance, findings, sheet, seconds)


def _where_measured(coarse: Volume, scan: Scan, blank: float) -> Volume:
    """On the scan's grid, with `blank` in the slices that are blank in the scan."""
    fine = coarse.resampled(scan.image.grid, extend=True)
    fine.values[~scan.image.values.any(axis=(1, 2))] = blank
    return fine


def fit_figures(scan: Scan, done: Corrected) -> dict[str, float]:
    """The quality figures that need no calibration."""
    figures = {"resimulation_error": done.resimulation_error_percent, "halo": done.halo.percent}
    figures["outline_counts"] = done.outline_counts
    if done.scatter_mismatch_percent is not None:
        figures["scatter_mismatch"] = done.scatter_mismatch_percent
    if done.tof_mismatch_percent is not None and not pet.detectors(scan.header).septa:
        figures["tof_mismatch"] = done.tof_mismatch_percent
    if weight_kg := suv.weight_kg(scan.header):
        figures["mass_of_weight"] = 100 * done.mass_kg / weight_kg
    return figures


def all_figures(job: Job, done: Corrected, image: Volume) -> dict[str, float]:
    figures, weight_kg = fit_figures(job.scan, done), suv.weight_kg(job.scan.header)
    if job.calibration and (dose_bq := suv.dose_bq(job.scan.header, job.scan.started)):
        share = float(image.values.sum(dtype=np.float64)) * image.grid.voxel_ml / dose_bq
        figures["activity_of_dose"] = 100 * share
        if weight_kg:
            figures["mean_suv"] = share * weight_kg / done.mass_kg
    return figures


def _where(found: Departure) -> list[str]:
    if found.millilitres < _WORTH_A_NOTE_ML:
        return []
    place = ", ".join(f"{mm:.0f}" for mm in found.centre_mm)
    return [
        f"The CT-corrected series is much {'higher' if found.higher else 'lower'} than this one over "
        f"{found.millilitres:.0f} mL around ({place}) mm. Look there for motion, truncation or a halo."
    ]


def _provenance(job: Job, done: Corrected, notes: list[str]) -> Provenance:
    scanner, found = done.scanner, job.calibration
    timing = "no time of flight" if scanner.tof_ps is None else f"time of flight at {scanner.tof_ps:.0f} ps"
    method = (
        f"the density of the body{'' if done.site_couch else ' and couch'} from the uncorrected image. The physics "
        f"allowed for a scatter fraction of {done.scatter_fraction:.2f} and {timing}"
        if job.model.name == "density"
        else "the corrected image"
    )
    units = "Values are proportional counts, not Bq/mL."
    if found:
        spread = "unknown" if found.spread_percent is None else f"{found.spread_percent:.1f}%"
        units = f"Bq/mL by a calibration on {found.studies} paired scan(s), whose spread was {spread}."
    parameters = {
        "scatter_fraction": round(done.scatter_fraction, 3),
        "scatter_subtracted": job.detectors.subtracted,
        "least_kev": job.detectors.least_kev,
        "scatter_factor": job.detectors.factor,
        "tof_ps": scanner.tof_ps and round(scanner.tof_ps),
        "tof_ps_from": scanner.tof_ps and ("the scanner's model" if job.timing.resolution_ps else "the image"),
        "gantry_length_mm": job.gantry and job.gantry.length_mm,
        "steepest_line_deg": job.gantry and round(job.gantry.steepest_deg, 1),
        "osem_updates": None if found and found.method is Method.CONVERGED else round(scanner.updates),
        "field_mm": round(scanner.field_mm, 1),
        "couch_quarter_turns": pet.quarter_turns_to_couch(job.scan.header),
        "roll_degrees": done.roll_degrees,
        "couch": "the site's" if done.site_couch else "estimated",
        "units": "Bq/mL" if found else "proportional counts",
        "bq_per_ml": found and found.bq_per_ml,
    }
    summary = (
        f"Attenuation and scatter corrected without CT: a neural network estimated {method}. The scanner's "
        f"image was multiplied by the resulting factors. {units}"
    )
    model = (job.model.name, job.model.sha256)
    return Provenance(job.key, summary, [Step.AI_AC], parameters, job.scan.slices[:1], model=model, notes=notes)


def _comparison(job: Job, twin: Scan, key: str, progress: Progress) -> Result:
    began, (done, image) = time.perf_counter(), job.corrected(progress)
    found = job.departure(twin, done)
    ratio = _where_measured(found.ratio, job.scan, 1)
    findings = judge({"departure": found.millilitres}, job.request.route.quality)
    summary = "The CT-corrected series over the one corrected without CT, smoothed, in % of their median ratio."
    sources, model = [job.scan.header, twin.header], (job.model.name, job.model.sha256)
    provenance = Provenance(key, summary, [Step.AI_AC], {"units": "%"}, sources, model=model, notes=_where(found))
    provenance = flagged(provenance, findings)
    series = {"departure-map": pet_writing.ratio_slices(job.scan.slices, 100 * ratio.values, provenance)}
    through_mm = found.centre_mm if found.millilitres else None
    sheet = Sheet.of("PET: with and without CT", {"With CT": twin.image, "Without": image}, through_mm)
    return Result(series, ratio, provenance, findings, sheet, {"comparison": time.perf_counter() - began})
