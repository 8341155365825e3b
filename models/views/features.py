"""What the view network sees: nearby measured views, and what a quick reconstruction predicts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from photopeak.core.arrays import Floats, Indices, blur, centred
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.operators.osem import advance, interleave, updates

CHANNELS = 17
_MU_PER_MM, _BODY_RADIUS_MM, _THINNEST_MM = 0.009, 170.0, 60.0
"""A generic trunk, scatter included. It lets a reconstruction with no CT tell the near side from the far."""
_EARLY_UPDATES, _LATE_UPDATES = 10, 30


@dataclass(frozen=True, eq=False)
class Sweep:
    """Measured views [view, row, column] at even, rising angles.

    A place is an angle in units of the step: view i lies at place i.
    """

    counts: Floats
    pixel_mm: float
    step_rad: float

    @property
    def places_per_turn(self) -> float:
        return 2 * np.pi / self.step_rad

    @property
    def closed(self) -> bool:
        return abs(self.places_per_turn - len(self.counts)) < 0.01

    def _projector(self, places: Floats | Indices) -> LineProjector:
        field = Field.disc(self.counts.shape[2])
        return LineProjector(field, places * self.step_rad, gain_per_voxel=_MU_PER_MM * self.pixel_mm)

    @cached_property
    def _efficiency(self) -> Floats:
        across_mm = centred(self.counts.shape[2], self.pixel_mm)
        half_chord_mm = np.sqrt(np.maximum(_BODY_RADIUS_MM**2 - across_mm**2, _THINNEST_MM**2))
        return np.exp(-_MU_PER_MM * half_chord_mm)[:, None]

    @cached_property
    def reconstructions(self) -> tuple[Floats, Floats]:
        """One smooth and one sharp."""
        views = np.arange(len(self.counts))
        sinograms = blur(self.counts, 0.6, 0.6).transpose(0, 2, 1)[:, None]
        subsets = interleave(views, 5 if len(views) < 25 else 10)
        images = updates(self._projector(views), sinograms, subsets, efficiency=self._efficiency)
        early = advance(images, _EARLY_UPDATES).copy()
        return early, advance(images, _LATE_UPDATES - _EARLY_UPDATES)

    def reproject(self, image: Floats, places: Floats | Indices) -> Floats:
        sinograms = self._projector(places).forward(image, np.arange(len(places))) * self._efficiency
        return blur(sinograms[:, 0].transpose(0, 2, 1), 0.55, 0.55)

    @cached_property
    def fits(self) -> tuple[Floats, Floats]:
        """Each reconstruction, seen from the measured angles."""
        early, late = (self.reproject(image, np.arange(len(self.counts))) for image in self.reconstructions)
        return early, late

    @cached_property
    def gains(self) -> list[Floats]:
        """The smooth factors by which each reconstruction misses the measured views."""
        floor = 0.02 * self.counts.mean()
        measured = blur(self.counts, 3, 3) + floor
        return [measured / (blur(fit, 3, 3) + floor) for fit in self.fits]

    def misfit(self) -> float:
        """How badly the reconstruction explains the views. It is larger when they are in the wrong order."""
        fit = self.fits[1]
        scale = self.counts.sum(axis=(1, 2), keepdims=True) / fit.sum(axis=(1, 2), keepdims=True)
        return float(np.square(blur(fit * scale - self.counts, 0, 1)).sum())

    def _nearest_measured(self, views: Indices) -> tuple[Indices, Floats]:
        """Views wrapped round the turn, or clamped to the arc, and whether each was measured [view, 1, 1]."""
        count = len(self.counts)
        if self.closed:
            views = views % count
        return np.clip(views, 0, count - 1), ((views >= 0) & (views < count)).astype(np.float32)[:, None, None]

    def features(self, places: Floats, unit: float) -> tuple[Floats, Floats]:
        """The network's input [place, channel, row, column], and the first guess that its output multiplies.

        `unit` is a typical pixel's counts.
        """

        def level(values: Floats) -> Floats:
            return np.log(values / np.float32(unit) + np.float32(0.3))

        before = np.floor(places).astype(int)
        phase = (places - before).astype(np.float32)[:, None, None]
        left, right = (self._nearest_measured(before + offset)[0] for offset in (0, 1))
        early, late = (
            self.reproject(image, places) * ((1 - phase) * gain[left] + phase * gain[right])
            for image, gain in zip(self.reconstructions, self.gains, strict=True)
        )
        guess = (early + late) / 2 + np.float32(0.003 * unit)
        base, fit = level(guess), self.fits[1]
        channels = [base, 6 * (level(late) - level(early))]
        for offset in (-1, 0, 1, 2):
            view, measured = self._nearest_measured(before + offset)
            channels.append(2 * measured * (level(self.counts[view]) - base))
        channels += [2 * (level(fit[view]) - base) for view in (left, right)]

        opposite = places + self.places_per_turn / 2
        if not self.closed:
            opposite %= self.places_per_turn
        facing = np.floor(opposite).astype(int)
        for offset in (0, 1):
            view, measured = self._nearest_measured(facing + offset)
            channels += [measured * (level(values[view])[..., ::-1] - base) for values in (self.counts, fit)]

        constants = (
            2 * phase - 1,
            2 * (opposite - facing)[:, None, None] - 1,
            np.log(self.step_rad / np.radians(12)),
            np.log(np.clip(unit, 0.2, 150) / 5) / 1.5,
            2 * np.log(self.pixel_mm / 4.5),
        )
        channels += [np.broadcast_to(constant, guess.shape) for constant in constants]
        return np.stack(channels, axis=1, dtype=np.float32, casting="same_kind"), guess
