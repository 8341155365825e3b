"""Finding how much scatter a scanner has from its paired studies. See `Detectors.factor`."""

from collections.abc import Sequence

import numpy as np

from photopeak.core.arrays import Floats, blur
from photopeak.core.pet.comparison import overlap
from photopeak.core.volume import Volume

FEWEST_STUDIES = 3
"""With fewer, it would be fitted to the mistakes in one patient's density."""
TRIAL = 1.3
"""Each study is corrected with a factor of 1 and with this. The result is near enough linear for the others."""
_FACTORS = np.arange(50, 201, 5) / 100
_SIGMA_MM, _COLD, _LEAST_GAIN_PERCENT = 4.25, 0.5, 0.3


def errors(usual: Volume, tried: Volume, theirs: Volume, density: Volume) -> Floats:
    """For each factor, the mean error in % of the tissue that is not cold, against the CT-corrected image."""
    first, reference, body = overlap(usual, theirs, density)
    images = first, overlap(tried, theirs, density)[0], reference
    first, second, reference = (blur(one, *_SIGMA_MM / density.grid.voxel_mm)[body] for one in images)
    scored, found = reference > _COLD * np.median(reference), []
    for factor in _FACTORS:
        ours = np.maximum(first + (second - first) * ((factor - 1) / (TRIAL - 1)), 0)
        found.append(100 * np.abs(ours[scored] / reference[scored] * (reference.sum() / ours.sum()) - 1).mean())
    return np.array(found)


def best_factor(of_studies: Sequence[Floats]) -> float:
    """From each study's `errors`. It is 1 unless another is clearly better."""
    mean = np.mean(of_studies, axis=0)
    gain = np.interp(1, _FACTORS, mean) - mean.min()
    return float(_FACTORS[mean.argmin()]) if gain > _LEAST_GAIN_PERCENT else 1.0
