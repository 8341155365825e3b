"""Labelling a SPECT result and writing the series that the route asks for."""

from collections.abc import Sequence
from dataclasses import replace

from pydicom import Dataset

from photopeak.core.dicom import building
from photopeak.core.dicom.nm_writing import as_reconstruction, as_tomo
from photopeak.core.dicom.pet_writing import spect_slices
from photopeak.core.dicom.provenance import Provenance, Step
from photopeak.core.spect.consistency import Stages
from photopeak.core.spect.projections import Projections
from photopeak.core.volume import Volume
from photopeak.daemon.engines.spect_plan import Plan


def _corrections(plan: Plan) -> list[str]:
    scatter = all(peak.scatter_method != "none" for peak in plan.physics.peaks)
    return [
        word for word, done in {"ATTN": plan.attenuations, "SCAT": scatter, "DECY": plan.calibration}.items() if done
    ]


def description(plan: Plan, provenance: Provenance) -> str:
    attenuation = "NoAC" if not plan.attenuations else "AC" if plan.ct_covers_all else "AC(part)"
    scatter = "SC" if "SCAT" in _corrections(plan) else "NoSC"
    return f"{attenuation} {scatter} {_view_label(provenance)} {'Bq/mL' if plan.calibration else 'counts'}"


def write(
    plan: Plan, volume: Volume, completed: Sequence[Projections], provenance: Provenance
) -> dict[str, list[Dataset]]:
    peaks, corrections, label = plan.physics.peaks, _corrections(plan), description(plan, provenance)
    becquerels = plan.calibration is not None

    series: dict[str, list[Dataset]] = {}
    if "nm" in plan.options.outputs:
        header = provenance.derive(provenance.sources[0], provenance.sources, "nm", label)
        if plan.started:
            building.put_moment(header, "Acquisition", plan.started)
        uid, windows = provenance.uid("nm", 0), [peak.window for peak in peaks]
        measured = plan.beds[0].projections
        series["spect"] = [
            as_reconstruction(header, uid, volume, measured, windows, becquerels=becquerels, corrections=corrections)
        ]
    if "pet" in plan.options.outputs:
        series["spect-as-pet"] = spect_slices(
            volume,
            provenance,
            f"SPECT {label}",
            becquerels=becquerels,
            corrections=corrections,
            started=plan.started,
            half_life_s=plan.physics.half_life_s,
        )
    if plan.attenuations and (frame_uid := plan.attenuations[0].series.frame_uid):
        for dataset in (dataset for datasets in series.values() for dataset in datasets):
            building.put(dataset, FrameOfReferenceUID=frame_uid)
    if "projections" in plan.options.outputs:
        for index in range(len(plan.beds)):
            series[f"projections-{index + 1}"] = [_projections(plan, index, completed[index], provenance)]
    return series


def _view_label(provenance: Provenance) -> str:
    measured, synthesised = (provenance.parameters[f"views_{kind}"] for kind in ("measured", "synthesised"))
    if provenance.model is None:
        return f"{measured} views"
    return f"AI {measured}+{synthesised} views" if synthesised else f"AI-denoised {measured}"


def _view_sentence(measured: int, synthesised: int, denoised: bool) -> str:
    made = f"{synthesised} synthesised by a neural network" if synthesised else "0 synthesised"
    return f"{measured} views measured{' and denoised by a neural network' * denoised}, {made}."


def _projections(plan: Plan, index: int, completed: Projections, whole: Provenance) -> Dataset:
    bed, synthesis = plan.beds[index], plan.syntheses[index]
    measured = bed.projections.shape[0]
    synthesised = completed.shape[0] - measured
    provenance = replace(
        whole,
        fingerprint=f"{whole.fingerprint}/{index}",
        summary=f"{_view_sentence(measured, synthesised, synthesis.denoise)} The measured ones are view 1 and every "
        f"{synthesis.factor} after it. The time per view is as acquired.",
        steps=[Step.AI_VIEWS if synthesis.uses_network else Step.REORDERED],
        parameters={"views_measured": measured, "views_synthesised": synthesised, "denoised": synthesis.denoise},
        sources=bed.headers,
        model=whole.model if synthesis.uses_network else None,
        cts=(),
        notes=[*whole.notes[: len(whole.warnings)], *bed.projections.notes],
    )
    header = provenance.derive(bed.headers[0], bed.headers, "projections", f"projections {_view_label(provenance)}")
    return as_tomo(header, provenance.uid(0), completed)


def provenance_of(plan: Plan, completed: Sequence[Projections]) -> Provenance:
    options, physics, calibration = plan.options, plan.physics, plan.calibration
    measured = sum(bed.projections.shape[0] for bed in plan.beds)
    synthesised = sum(one.shape[0] for one in completed) - measured
    denoised = any(one.denoise for one in plan.syntheses)
    stages = Stages.matching(options.iterations) if synthesised else None
    subsets = min(options.subsets, *(one.shape[0] for one in completed))
    windows = " and ".join(str(peak.window) for peak in physics.peaks)
    reference = "the start of the acquisition" + (f", {plan.started:%Y-%m-%d %H:%M:%S}" if plan.started else "")
    sentences = [
        f"OSEM, {options.iterations} iterations of {subsets} subsets, of {physics.isotope} at {windows}, with the "
        f"depth-dependent blur of collimator {physics.collimator_name}.",
        _view_sentence(measured, synthesised, denoised),
        f"To match that, {stages.quiet + stages.sharp} iterations ran on all views and {stages.measured} more on the "
        f"measured ones. Flat regions keep the texture of the first {stages.quiet}."
        if stages
        else "",
        f"Attenuation: {'from CT' if plan.attenuations else 'uncorrected'}. Scatter: {physics.setup.scatter}.",
        f"Gaussian filter of {options.filter_fwhm_mm:g} mm." if options.filter_fwhm_mm else "",
        f"{len(plan.beds)} beds joined." if len(plan.beds) > 1 else "",
        f"Bq/mL at {reference}, by {calibration.cps_per_mbq:.4g} cps/MBq."
        if calibration
        else "Counts, not calibrated.",
    ]
    steps = {
        Step.OSEM: True,
        Step.AI_VIEWS: plan.model,
        Step.CT_AC: plan.attenuations,
        Step.WINDOW_SC: any(peak.below for peak in physics.peaks),
        Step.ESSE_SC: any(peak.esse_lines for peak in physics.peaks),
        Step.BEDS: len(plan.beds) > 1,
    }
    parameters = {
        "iterations": options.iterations,
        "subsets": subsets,
        "stage_iterations": stages and stages._asdict(),
        "filter_fwhm_mm": options.filter_fwhm_mm,
        "views_measured": measured,
        "views_synthesised": synthesised,
        "denoised": denoised,
        "beds": len(plan.beds),
        "isotope": physics.isotope,
        "windows": physics.setup.windows,
        "scatter": physics.setup.scatter,
        "attenuation": bool(plan.attenuations),
        "collimator": physics.collimator_name,
        "units": "Bq/mL" if calibration else "counts",
        "cps_per_mbq": calibration and calibration.cps_per_mbq,
    }
    return Provenance(
        plan.fingerprint,
        " ".join(filter(None, sentences)),
        [step for step, done in steps.items() if done],
        parameters,
        [header for bed in plan.beds for header in bed.headers],
        model=plan.model,
        cts=[one.series.header for one in plan.attenuations],
        notes=plan.notes,
    )
