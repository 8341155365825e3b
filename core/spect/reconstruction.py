"""From one bed's projections to a volume."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from photopeak.core.arrays import FWHM_PER_SIGMA, Floats, Indices, Mask, Progress, blur, no_progress, part
from photopeak.core.errors import InputError
from photopeak.core.materials import mu_per_cm, water_mu_per_cm
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.operators.osem import Background, Projector, advance, interleave, osem, updates
from photopeak.core.spect import consistency, esse
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Projections, Window
from photopeak.core.spect.projector import SpectProjector
from photopeak.core.spect.windows import Peak
from photopeak.core.volume import Volume

Device = Literal["auto", "cpu", "cuda"]

_BODY_HU = -800
_MARGIN_MM = 12.0
"""Activity this far past the crystal's edge still blurs onto it, so it is reconstructed too, and then dropped."""


@dataclass(frozen=True, eq=False)
class Reconstruction:
    volume: Volume
    fitted: Callable[[Indices], Floats]
    """The counts [view, row, column] that the volume predicts in these views of the last peak, scatter included."""


def quick_look(projections: Projections, window: Window, rows: Indices) -> Floats:
    """These rows as slices [row, y, x], from a few updates with no corrections."""
    counts = blur(projections.counts[window], 0.7, 0.7)[:, rows].transpose(0, 2, 1)[:, None]
    projector = LineProjector(Field.disc(counts.shape[2]), projections.orbit.angles_rad)
    return projector.field.unpack(osem(projector, counts, interleave(np.arange(len(counts)), 8), 2))


def reconstruct(
    projections: Projections,
    peaks: Sequence[Peak],
    collimator: Collimator,
    *,
    hounsfield: Floats | None = None,
    rows: range | None = None,
    iterations: int = 6,
    subsets: int = 8,
    filter_fwhm_mm: float = 0.0,
    synthetic: Mask | None = None,
    device: Device = "auto",
    progress: Progress = no_progress,
) -> Reconstruction:
    """OSEM with depth-dependent blur, each peak's scatter estimate, and attenuation if `hounsfield` is given.

    `hounsfield` is on `projections.grid`. The result covers `rows`, by default the sensitive ones. A voxel's value is
    the counts that it would add to one view with nothing in the way, summed over `peaks`.

    With views marked `synthetic`, `iterations` sets the length of each of `consistency.Stages`.
    """
    rows = rows or projections.sensitive_rows
    margin = math.ceil(_MARGIN_MM / projections.pixel_mm)
    modelled = np.arange(rows.start - margin, rows.stop + margin)
    slab = modelled.clip(0, projections.shape[1] - 1)
    efficiency = np.isin(modelled, rows).astype(np.float32)[:, None]
    synthetic = np.zeros(projections.shape[0], bool) if synthetic is None else synthetic
    stages = consistency.Stages.matching(iterations)
    # Dealing the measured views first gives every subset its share of them.
    everything = interleave(np.argsort(synthetic, kind="stable"), subsets)
    measured = interleave(np.flatnonzero(~synthetic), subsets)
    field = projections.orbit.field(projections.shape[2], projections.pixel_mm)

    body = None if hounsfield is None else hounsfield[rows.start : rows.stop] > _BODY_HU
    total = np.zeros((len(rows), field.size, field.size), np.float32)
    for index, peak in enumerate(peaks):
        counts = projections.counts[peak.window][:, slab] * efficiency
        if not counts.any():
            raise InputError(f"The {peak.window} window holds no counts. Check the camera's energy peaking.")
        mu = None if hounsfield is None else mu_per_cm(hounsfield[slab], peak.energy_kev)
        response = collimator.at(peak.energy_kev)
        projector = _on(device, SpectProjector(field, projections.orbit, projections.pixel_mm, response, mu))
        background = _scatter(projections, peak, collimator, field, mu, rows, margin)
        stage = part(progress, index / len(peaks), (index + 1) / len(peaks))
        run = partial(updates, projector, counts, efficiency=efficiency, background=background)
        if synthetic.any():
            images, volumes = run(everything), []
            image = advance(images, stages.quiet * len(everything), part(stage, 0, 0.4))
            volumes.append(field.unpack(image[:, margin:-margin]))
            image = advance(images, stages.sharp * len(everything), part(stage, 0.4, 0.85))
            volumes.append(field.unpack(image[:, margin:-margin]))
            image = advance(run(measured, start=image), stages.measured * len(measured), part(stage, 0.85, 1))
            volumes.append(field.unpack(image[:, margin:-margin]))
            total += consistency.reconcile(volumes, projections.pixel_mm, body)
        else:
            image = advance(run(measured), iterations * len(measured), stage)
            total += field.unpack(image[:, margin:-margin])

    def fitted(views: Indices) -> Floats:
        primary, scatter = projector.forward(image, views), background(image) if callable(background) else background
        return (primary if scatter is None else primary + scatter[views])[:, margin : margin + len(rows)]

    sigma = filter_fwhm_mm / FWHM_PER_SIGMA / projections.pixel_mm
    affine = projections.grid.slab(rows.start, rows.stop).affine
    return Reconstruction(Volume(blur(total, sigma, sigma, sigma), affine), fitted)


def _scatter(
    projections: Projections,
    peak: Peak,
    collimator: Collimator,
    field: Field,
    mu: Floats | None,
    rows: range,
    margin: int,
) -> Background:
    """For `rows`, with none in the margins."""
    padding = ((0, 0), (margin, margin), (0, 0))
    if not peak.esse_lines:
        measured = peak.scatter(projections)
        return None if measured is None else np.pad(measured[:, rows.start : rows.stop], padding)
    if mu is None:
        raise InputError("ESSE needs a CT. Give one, or estimate scatter from windows.")
    density = mu[margin:-margin] * (field.mask / np.float32(water_mu_per_cm(peak.energy_kev)))
    kernel = esse.kernel(peak.esse_lines, peak.window, collimator)
    model = esse.Esse(kernel, density, projections.orbit.angles_rad, projections.pixel_mm)
    estimate = esse.tracking(model, projections.counts[peak.window][:, rows.start : rows.stop], projections.pixel_mm)
    return lambda image: np.pad(estimate(field.unpack(image[:, margin:-margin])), padding)


def _on(device: Device, projector: SpectProjector) -> Projector:
    if device == "cpu":
        return projector
    import torch

    from photopeak.core.spect.torch_projector import TorchProjector

    if torch.cuda.is_available():
        return TorchProjector(projector, torch.device("cuda"))
    if device == "cuda":
        raise InputError("No CUDA device was found. Install torch's CUDA build, or set spect.device to 'auto'.")
    return projector
