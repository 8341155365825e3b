"""A simulated acquisition, as the projections that a camera would store."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Progress, centred, no_progress
from photopeak.core.simulation.monte_carlo import scan
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import Phantom
from photopeak.core.spect.projections import Projections, Window
from photopeak.core.spect.projector import Orbit


def windows_for(lines_kev: Sequence[float], *, sides: bool) -> list[Window]:
    """A 20% window on each line, and perhaps a 7% one on each side of it."""
    edges = [(0.9, 1.1), (0.83, 0.9), (1.1, 1.17)][: 3 if sides else 1]
    return [Window(((round(low * kev, 1), round(high * kev, 1)),)) for kev in lines_kev for low, high in edges]


@dataclass(frozen=True)
class Acquisition:
    lines: scan.Emissions
    camera: Camera
    windows: Sequence[Window]
    seconds_per_view: float
    frame: tuple[int, int] = (128, 128)
    pixel_mm: float = 4.8
    photons: int = 1_000_000

    def expected(self, rng: Generator, phantom: Phantom, orbit: Orbit, progress: Progress = no_progress) -> Projections:
        """Free of Poisson noise, with the phantom's middle at the origin of patient coordinates."""
        detector = (self.camera, self.windows, orbit)
        rates = scan.expose(
            rng,
            phantom,
            self.lines,
            *detector,
            frame=self.frame,
            pixel_mm=self.pixel_mm,
            photons=self.photons,
            progress=progress,
        )
        counts = dict(zip(self.windows, rates.total[:, :, ::-1] * np.float32(self.seconds_per_view), strict=True))
        top_mm = np.array([0, 0, centred(self.frame[0], self.pixel_mm)[-1]])
        return Projections(counts, orbit, self.pixel_mm, top_mm, self.seconds_per_view)


def noisy(rng: Generator, expected: Projections) -> Projections:
    counts = {window: rng.poisson(means).astype(np.float32) for window, means in expected.counts.items()}
    return replace(expected, counts=counts)
