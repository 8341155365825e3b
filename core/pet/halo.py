"""Tissue in which the uncorrected image is zero, so that no factor brings back what it has lost.

That is so round a source that outshines the body, such as a leak, a urine bag or a very full bladder. With little
scatter and many updates it is also so in the middle of a large trunk.
"""

from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import Floats, Mask, blur
from photopeak.core.pet.couch import body_of
from photopeak.core.volume import Volume

_BLACK, _HOT = 0.15, 20
"""Relative to the body's median."""
_OUTSHINING = 0.5
"""Of all the other activity in its slices."""
_ROOM = 0.5
"""Of the body's median. Black tissue that could not hold this much, such as the brain with DOTATATE, is truly cold."""
_ALONG_MM = 12.0
"""Slices are pooled over this much. Behind septa a halo is as thin as its source."""


@dataclass(frozen=True)
class Halo:
    percent: float
    """Of the tissue in the slices where it is worst."""
    z_mm: float


def worst_halo(corrected: Floats, solution: Floats, density: Volume) -> Halo:
    """All are on the scanner model's grid. See `Correction.solution`."""

    def nearby(values: Floats | Mask) -> Floats:
        return blur(values.sum(axis=(1, 2), dtype=np.float32), _ALONG_MM / density.grid.voxel_mm[0])

    tissue, image = body_of(density.values) & (density.values > 0.5), blur(corrected, 0.7, 0.7, 0.7)
    usual = np.median(image[tissue])
    source, black = np.maximum(image - _HOT * usual, 0), tissue & (image < _BLACK * usual)
    outshone = nearby(source) > _OUTSHINING * nearby(image - source)
    hidden = black & (blur(solution, 0.7, 0.7, 0.7) > _ROOM * usual)
    percents = 100 * np.where(outshone, nearby(black), nearby(hidden)) / (nearby(tissue) + 1)
    worst = int(percents.argmax())
    return Halo(float(percents[worst]), float(density.grid.position_mm(worst)[2]))
