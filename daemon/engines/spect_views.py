"""Completing a bed's views."""

from dataclasses import dataclass, replace

import numpy as np

from photopeak.config.settings import SpectOptions
from photopeak.core.arrays import Floats, Mask, Progress, part
from photopeak.core.spect.projections import Projections
from photopeak.core.spect.projector import Orbit
from photopeak.core.spect.windows import Peak


@dataclass(frozen=True)
class Synthesis:
    factor: int = 1
    denoise: bool = False
    note: str | None = None

    @property
    def uses_network(self) -> bool:
        return self.factor > 1 or self.denoise

    def synthetic(self, measured: int) -> Mask:
        """Which of the completed views were never measured."""
        return np.arange(measured * self.factor) % self.factor > 0


def plan_synthesis(projections: Projections, peaks: list[Peak], options: SpectOptions) -> Synthesis:
    per_turn = projections.shape[0] * 360 / projections.arc_deg
    factor = max(1, min(16, int(options.views_per_turn / per_turn + 0.4))) if options.synthesis else 1
    if not (synthesis := Synthesis(factor, options.denoise)).uses_network:
        return synthesis
    from photopeak.models.views.inference import beyond_training

    steps = np.diff(projections.orbit.angles_rad)
    reason = beyond_training(projections.counts[peaks[0].window], projections.pixel_mm, projections.arc_deg)
    if np.ptp(steps) > 0.2 * steps.mean():
        reason = "the views are unevenly spaced"
    return Synthesis(note=f"No views were synthesised: {reason}.") if reason else synthesis


def complete(
    projections: Projections, peaks: list[Peak], synthesis: Synthesis, options: SpectOptions, progress: Progress
) -> Projections:
    """The peaks' views by the network. Their scatter windows, which are smoothed anyway, are interpolated."""
    sides = [side for peak in peaks for side in (peak.below, peak.above) if side]
    kept = {window: projections.counts[window] for window in [*(peak.window for peak in peaks), *sides]}
    if not synthesis.uses_network:
        return replace(projections, counts=kept)
    from photopeak.models import synthesize_views

    count, factor = projections.shape[0], synthesis.factor
    before, phase = np.repeat(np.arange(count), factor), np.tile(np.arange(factor, dtype=np.float32) / factor, count)
    after = (before + 1) % count if projections.arc_deg == 360 else np.minimum(before + 1, count - 1)

    def between(values: Floats) -> Floats:
        return values[before] + (values[after] - values[before]) * phase.reshape(-1, *[1] * (values.ndim - 1))

    counts = {
        peak.window: synthesize_views(
            kept[peak.window],
            factor,
            projections.pixel_mm,
            arc_deg=projections.arc_deg,
            denoise=synthesis.denoise,
            model=options.model,
            weights_path=options.weights,
            progress=part(progress, index / len(peaks), (index + 1) / len(peaks)),
        )
        for index, peak in enumerate(peaks)
    }
    angles_rad = projections.orbit.angles_rad[before] + phase * np.radians(projections.arc_deg / count)
    orbit = Orbit(angles_rad, between(projections.orbit.radii_mm))
    return replace(projections, counts=counts | {side: between(kept[side]) for side in sides}, orbit=orbit)
