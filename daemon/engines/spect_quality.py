"""The quality figures and the picture of a SPECT result."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from photopeak.config.quality import FIGURES
from photopeak.core.arrays import blur
from photopeak.core.spect import quality
from photopeak.core.spect.attenuation import share_outside_body
from photopeak.core.spect.beds import join
from photopeak.core.spect.projections import Projections
from photopeak.core.spect.reconstruction import Reconstruction, quick_look
from photopeak.core.volume import Volume
from photopeak.daemon.engines.sheet import Sheet
from photopeak.daemon.engines.spect_plan import Plan

_CHECKED_ROWS = 48
"""Synthesis is tried on this many of the busiest rows."""


@dataclass(frozen=True, eq=False)
class Done:
    """One bed, completed and reconstructed."""

    completed: Projections
    volume: Volume
    rows: range
    figures: dict[str, float]


def worst(beds: Sequence[Done]) -> dict[str, float]:
    return {
        name: (min if figure.low_is_bad else max)(values)
        for name, figure in FIGURES.items()
        if (values := [bed.figures[name] for bed in beds if name in bed.figures])
    }


def bed_figures(plan: Plan, index: int, reconstruction: Reconstruction, rows: range) -> dict[str, float]:
    projections, synthesis = plan.beds[index].projections, plan.syntheses[index]
    counts = projections.counts[plan.physics.peaks[-1].window][:, rows.start : rows.stop]
    fitted = quality.scaled_to(reconstruction.fitted(np.arange(len(counts)) * synthesis.factor), counts)
    found = {
        "counts_per_view": float(counts.sum(dtype=np.float64) / len(counts)),
        "weakest_view": quality.weakest_view_percent(counts, closed=projections.arc_deg == 360),
        "motion": quality.motion_mm(counts, fitted, projections.pixel_mm, sideways=bool(plan.attenuations)),
    }
    if plan.attenuations:  # With no CT the model is known to be wrong, so its misfit says nothing.
        hounsfield = plan.attenuations[index].hounsfield[rows.start : rows.stop]
        activity = reconstruction.volume.values
        found["outside_ct"] = 100 * share_outside_body(activity[::3], hounsfield[::3], projections.pixel_mm)
        found["fit_error"] = quality.error_percent(fitted, counts)
    if synthesis.factor > 1 and len(counts) % 2 == 0 and plan.options.model == "views":
        from photopeak.models.views.inference import beyond_training, synthesize_views

        first = int(np.convolve(counts.sum(axis=(0, 2)), np.ones(min(_CHECKED_ROWS, len(rows))), "valid").argmax())
        slab, pixel_mm, arc_deg = counts[:, first : first + _CHECKED_ROWS], projections.pixel_mm, projections.arc_deg
        if not beyond_training(slab[::2], pixel_mm, arc_deg):
            made = synthesize_views(slab[::2], 2, pixel_mm, arc_deg=arc_deg, weights_path=plan.options.weights)
            found["synthesis_error"] = quality.error_percent(made[1::2], slab[1::2])
    return found


def sheet(plan: Plan, beds: Sequence[Done], volume: Volume, title: str) -> Sheet:
    window, looks = plan.physics.peaks[-1].window, []
    for bed, done in zip(plan.beds, beds, strict=True):
        values = quick_look(bed.projections, window, np.array(done.rows))
        looks.append(Volume(blur(values, 0.5, 0.5, 0.5), done.volume.affine))
    views = beds[0].completed.counts[window]
    busiest = int(views.sum(axis=(0, 2)).argmax())
    return Sheet.of(
        title,
        {"Before: as measured": join(looks), "After": volume},
        sinogram=views[:, max(busiest - 2, 0) : busiest + 3].sum(axis=1),
        degrees=np.degrees(beds[0].completed.orbit.angles_rad),
        synthetic=plan.syntheses[0].synthetic(plan.beds[0].projections.shape[0]).astype(np.float32),
    )
