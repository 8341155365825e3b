"""The PET engine."""

import time

from photopeak.config.quality import judge
from photopeak.core.arrays import Progress
from photopeak.core.dicom import pet, stack, suv
from photopeak.core.dicom.pet_writing import corrected_slices
from photopeak.core.dicom.provenance import Provenance, Step
from photopeak.core.errors import InputError
from photopeak.daemon.engines.sheet import Sheet
from photopeak.daemon.engines.work import Request, Result, Work, fingerprint, flagged


def assess(request: Request) -> str:
    series = request.series
    pet.check_uncorrected(series.header)
    if series.complete is False:
        raise InputError(f"The series is incomplete: {len(series.paths)} of {series.expected} images. Send the rest.")
    return f"Uncorrected PET: {pet.correction_evidence(series.header).against[0]}."


def prepare(request: Request) -> list[Work]:
    assess(request)
    from photopeak.models.density.inference import correct_attenuation, load_model

    slices, affine = stack.in_order(request.series.read())
    sources, image = [one.dataset for one in slices], stack.stack(slices, affine)
    for source in (sources[0], sources[len(sources) // 2], sources[-1]):
        pet.check_uncorrected(source)
    model = load_model(request.route.pet.weights)
    key = fingerprint(sources, "pet", image.values, model.sha256, request.route.report)

    def run(progress: Progress) -> Result:
        began = time.perf_counter()
        turns = pet.quarter_turns_to_couch(sources[0])
        done = correct_attenuation(
            image,
            quarter_turns=turns,
            scatter_range=pet.scatter_fraction_range(sources[0]),
            weights_path=request.route.pet.weights,
            progress=progress,
        )
        scanner = done.scanner
        timing = "no time of flight" if scanner.tof_ps is None else f"time of flight at {scanner.tof_ps:.0f} ps"
        provenance = Provenance(
            key,
            "Attenuation and scatter corrected without CT: a neural network estimated the density of the body and "
            f"couch from the uncorrected image, a scatter fraction of {scanner.scatter_fraction:.2f} and {timing}. "
            "The image was multiplied by the resulting correction field. Values are proportional counts, not Bq/mL.",
            [Step.AI_AC],
            {
                "scatter_fraction": round(scanner.scatter_fraction, 3),
                "tof_ps": scanner.tof_ps and round(scanner.tof_ps),
                "field_mm": round(scanner.field_mm, 1),
                "couch_quarter_turns": turns,
                "units": "proportional counts",
            },
            sources[:1],
            model=(model.name, model.sha256),
        )
        figures = {"resimulation_error": done.resimulation_error_percent}
        if weight_kg := suv.weight_kg(sources[0]):
            figures["mass_of_weight"] = 100 * done.mass_kg / weight_kg
        findings = judge(figures, request.route.quality)
        provenance, seconds = flagged(provenance, findings), {"correction": time.perf_counter() - began}
        sheet = Sheet.of("PET: attenuation corrected without CT", {"Before: uncorrected": image, "After": done.image})
        series = {"pet": corrected_slices(sources, done.image.values, provenance)}
        return Result(series, done.image, provenance, findings, sheet, seconds)

    return [Work(key, run)]
