"""Whether deep tissue is as dark as attenuation leaves it. Volumes are [z, y, x] on the scanner model's grid."""

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, blur, slabs
from photopeak.core.pet.couch import body_of

_RUN, _FEWEST_DEEP = 6, 100
_RIM, _DEEP = (1, 2.5), 5
"""In voxels below the skin."""
_DARKEST_IF_CORRECTED = 0.75
"""Deep tissue over the rim. It was under this in 1 of 150 simulated scans that were corrected."""


def is_dark_inside(image: Floats, density: Floats) -> bool:
    """The darker part of the deep tissue is judged, in each few slices, so that hot organs do not count."""
    depth = np.stack([ndimage.distance_transform_edt(plane) for plane in body_of(density)])
    smooth, ratios = blur(image, 1, 0.5, 0.5), []
    rim, deep = (depth > _RIM[0]) & (depth <= _RIM[1]), (depth > _DEEP) & (density > 0.8)
    for run, _ in slabs(len(image), _RUN, 0):
        if deep[run].sum() > _FEWEST_DEEP:
            ratios.append(np.quantile(smooth[run][deep[run]], 0.3) / (np.median(smooth[run][rim[run]]) + 1e-20))
    return bool(ratios and np.median(ratios) < _DARKEST_IF_CORRECTED)
