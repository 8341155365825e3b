"""What a scanner's correction does to fine detail, which is not what it does to the background.

Attenuation makes the lungs bright and the spine dark, and the correction undoes that. A small source on either has only
been dimmed, by the mean survival s of the lines through it. So its gain is 1 / s, where the background's is F.

That holds once OSEM has converged on the detail. It has recovered a share 1 - exp(-q) of it, with q in proportion to
the number of updates and to the voxel's part in its lines' counts. Correction changes that part by F * s, and so

    gain = (1 - exp(-q * F * s)) / (1 - exp(-q)) / s.

Noise on a cold background thus gets about F, and a lesion about 1 / s.
"""

from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import Floats, blur, faint
from photopeak.core.operators.lines import LineProjector
from photopeak.core.pet.factors import correction_field
from photopeak.core.pet.scanner import Scanner

_PACE, _TOF_PACE = 2.0, 0.5
"""The constant in q. Less would lose small lesions' contrast, and more would add to the noise."""
_SMOOTHING, _MISSED_SIGMA = 0.7, 1.3
"""In voxels. A gain that followed the noise would bias the mean. The solution may lack what the second blurs away."""
_MOST_GAIN = 5
"""Relative to F. More would only bring back the noise of the haze in the air."""


@dataclass(frozen=True, eq=False)
class Detail:
    """All of these are [z, y, x]."""

    uncorrected: Floats
    survival: Floats
    pace: Floats
    """q, for detail that is finer than a voxel."""

    @staticmethod
    def of(uncorrected: Floats, projected: Floats, survival: Floats, scanner: Scanner) -> Detail:
        """`projected` is the image's sinogram, and must be over zero. `survival` is that of each line."""

        def mean_of_lines(projector: LineProjector, sinogram: Floats) -> Floats:
            return scanner.field.unpack(projector.adjoint(sinogram, np.arange(scanner.views)) / scanner.views)

        part = uncorrected * mean_of_lines(scanner.projector, 1 / projected)
        pace = blur(part, *[_SMOOTHING] * 3) * np.float32(scanner.updates * (_TOF_PACE if scanner.tof_ps else _PACE))
        mean_survival = mean_of_lines(scanner.projector.untimed, survival)
        return Detail(uncorrected, np.maximum(mean_survival, 1e-6), np.maximum(pace, 1e-3))

    def gain(self, field: Floats, faster: float = 1) -> Floats:
        background = correction_field(self.uncorrected, field * self.uncorrected, _SMOOTHING)
        pace = np.float32(faster) * self.pace
        share = np.clip(background * self.survival, 1 / _MOST_GAIN, None)
        return background * np.expm1(-pace * share) / (np.expm1(-pace) * share)

    def restored(self, field: Floats, twin: Floats, again: Floats) -> Floats:
        """The field, with the detail that its solution has missed. That gives `again`, or with correction `twin`."""
        corrected = field * self.uncorrected
        missed = twin + self.gain(field, faster=2) * (self.uncorrected - again) - corrected
        missed -= blur(missed, *[_MISSED_SIGMA] * 3)
        return field * (1 + missed / (corrected + faint(corrected, 0.01))).clip(0.5, 2)
