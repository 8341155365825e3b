"""How a patient lies. Volumes are [z, y, x] on the scanner model's grid, with the couch towards +y."""

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, centred
from photopeak.core.pet.couch import body_of, is_trunk, shows_trunk

_LEAST_ELONGATION = 0.15
"""That of an ellipse a sixth wider than it is deep. A rounder trunk does not show which way it lies."""
_USUAL_TILT_DEG = 25
"""The networks lose little up to this."""


def rolled(volume: Floats, degrees: float) -> Floats:
    """Turned about the scanner's axis, the way that `np.rot90` turns rows and columns."""
    turns, rest = divmod(degrees, 90)
    volume = np.rot90(volume, int(turns), axes=(1, 2))
    return ndimage.rotate(volume, rest, axes=(1, 2), reshape=False, order=1) if rest else volume.copy()


def roll_degrees(density: Floats, said_deg: float) -> float:
    """How far the patient is `rolled` from lying on their back.

    A console is often left at supine, whatever the patient can manage. So the long axis of the trunk overrules what
    was said, by the smaller turn. Either turn lays the lungs side by side.
    """
    if not is_trunk(body := body_of(density)):
        return said_deg
    trunk, across = body[shows_trunk(body)], centred(density.shape[1])
    places = across - 1j * across[:, None]
    centres = np.tensordot(trunk, places) / trunk.sum(axis=(1, 2))
    squares = (places - centres[:, None, None])[trunk] ** 2
    # Squaring doubles each angle, so that both ends of the long axis add up.
    axis = squares.sum() / np.abs(squares).sum()
    more_deg = float(np.degrees(np.angle(axis)) / 2 - said_deg + 90) % 180 - 90
    plainly = abs(axis) > _LEAST_ELONGATION and abs(more_deg) > _USUAL_TILT_DEG
    return round(said_deg + more_deg) % 360 if plainly else said_deg
