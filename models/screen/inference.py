"""Running the screen over an image."""

from dataclasses import dataclass

import torch

from photopeak.core.arrays import Floats, slabs
from photopeak.models import weights
from photopeak.models.screen.network import USUAL_COUNTS, Screen, features

_LONGEST_SLAB, _STEP = 352, 2


@dataclass(frozen=True)
class Reading:
    """All but the first mean something only if the image is not corrected."""

    chance_corrected: float
    chance_subtracted: float
    """That its scatter was."""
    chance_timed: float
    outline_counts: float
    """See `core.simulation.screening.outline_counts`."""


def load_screen() -> weights.Model:
    return weights.load("screen", Screen)


@torch.no_grad()
def screened(image: Floats) -> Reading:
    """The mean over an image [z, y, x] on the scanner model's grid."""
    network, values = load_screen().network, torch.from_numpy(image).float()
    runs = (features(values[slab])(slice(None, None, _STEP))[0] for slab, _ in slabs(len(image), _LONGEST_SLAB, 0))
    said = torch.cat([network(one) for one in runs]).mean(dim=0)
    corrected, subtracted, timed = torch.sigmoid(said[:3]).tolist()
    return Reading(corrected, subtracted, timed, USUAL_COUNTS * float(said[3].exp()))
