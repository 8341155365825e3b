"""Line integrals through a volume."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from photopeak.core.arrays import Floats, Indices, centred, gaussian_matrix, in_blocks
from photopeak.core.operators import kernels
from photopeak.core.operators.field import Field
from photopeak.core.threads import map_each, shares


def depths(field: Field) -> Floats:
    """The depth of each row of a kernel's profile, in voxels towards the detector."""
    return centred(field.size + 2)


def _retime(timing: Floats, data: Floats, out: Floats) -> None:
    """Mix the time bins of [..., time bin, bin, z]."""
    if len(timing) == 1:
        out[:] = data
    else:
        np.matmul(timing, data.reshape(*data.shape[:-2], -1), out=out.reshape(*out.shape[:-2], -1, copy=False))


class LineProjector:
    """Pillars [pillar, z] to sinograms [view, time bin, bin, z], in voxel lengths.

    `tof_sigma` is the blur along each line, in voxels; without it there is one time bin. `gain_per_voxel` weights
    a point by exp(gain * its distance towards the detector), as uniform attenuation does in SPECT.

    Lines stay in their slice, unless each view is given a slope, in slices for each voxel towards the detector. A
    line's z is then that of its middle, and its length is measured as if it were level.
    """

    def __init__(
        self,
        field: Field,
        angles_rad: Floats,
        *,
        tof_sigma: float | None = None,
        gain_per_voxel: float = 0.0,
        slopes: ArrayLike = 0.0,
    ) -> None:
        self.field, self.angles_rad, self.gain_per_voxel = field, angles_rad, gain_per_voxel
        self.slopes = np.broadcast_to(np.asarray(slopes, np.float32), len(angles_rad))
        depth = depths(field)
        plane = np.zeros_like(depth) if tof_sigma is None else (depth - depth[0]) / tof_sigma
        self._planes = int(np.ceil(plane[-1])) + 1
        self._profile = np.stack([plane, np.exp(gain_per_voxel * depth)], axis=1).astype(np.float32)
        # Time bins lie one sigma apart. Sharing a point between two of them supplies a sixth of the variance.
        self._timing = gaussian_matrix(self._planes, np.sqrt(5 / 6)).T

    @property
    def untimed(self) -> LineProjector:
        return LineProjector(self.field, self.angles_rad, gain_per_voxel=self.gain_per_voxel, slopes=self.slopes)

    def _rises(self, positions: Floats, view: int) -> Floats | None:
        """How many slices from its middle a line of this view meets each pillar, unless it is level."""
        if not self.slopes[view]:
            return None
        angle = self.angles_rad[view]
        return positions @ np.array([np.sin(angle), np.cos(angle)], np.float32) * self.slopes[view]

    def forward(self, image: Floats, views: Indices) -> Floats:
        data = np.empty((len(views), self._planes, self.field.size, image.shape[1]), np.float32)

        def project(i: int) -> None:
            planes = np.zeros((self._planes, self.field.size + 2, image.shape[1]), np.float32)
            pillars, positions = image, self.field.positions
            if (rises := self._rises(positions, views[i])) is not None:
                kernels.shift(image, rises, pillars := np.zeros_like(image))
            kernels.spread(pillars, positions, float(self.angles_rad[views[i]]), self._profile, None, planes)
            _retime(self._timing, planes[:, 1:-1], data[i])

        map_each(project, range(len(views)))
        return data

    def adjoint(self, data: Floats, views: Indices) -> Floats:
        if self._planes > 1 and data.strides[1] == 0:  # What all time bins share says nothing of depth.
            return self.untimed.adjoint(data[:, :1], views)
        planes = np.empty((len(views), self._planes, self.field.size + 2, data.shape[-1]), np.float32)
        planes[:, :, [0, -1]] = 0
        in_blocks(partial(_retime, self._timing.T), data, planes[:, :, 1:-1])
        image = np.empty((len(self.field.positions), data.shape[-1]), np.float32)

        def back_project(share: tuple[int, int]) -> None:
            pillars, positions = image[slice(*share)], self.field.positions[slice(*share)]
            pillars.fill(0)
            for view, plane in zip(views, planes, strict=True):
                rises = self._rises(positions, view)
                sheared = pillars if rises is None else np.zeros_like(pillars)
                kernels.gather(sheared, positions, float(self.angles_rad[view]), self._profile, None, plane)
                if rises is not None:
                    kernels.shift(sheared, -rises, pillars)

        map_each(back_project, shares(len(image)))
        return image

    def project(self, volume: Floats) -> Floats:
        """Every view of a volume [z, y, x]."""
        return self.forward(self.field.pack(volume), np.arange(len(self.angles_rad)))
