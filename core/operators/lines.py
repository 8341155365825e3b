"""Line integrals through each slice of a volume."""

import numpy as np

from photopeak.core.arrays import Floats, Indices, centred, gaussian_matrix, mix
from photopeak.core.operators import kernels
from photopeak.core.operators.field import Field
from photopeak.core.threads import map_each, shares


def depths(field: Field) -> Floats:
    """The depth of each row of a kernel's profile, in voxels towards the detector."""
    return centred(field.size + 2)


class LineProjector:
    """Pillars [pillar, z] to sinograms [view, time bin, bin, z], in voxel lengths.

    `tof_sigma` is the blur along each line, in voxels; without it there is one time bin. `gain_per_voxel` weights
    a point by exp(gain * its distance towards the detector), as uniform attenuation does in SPECT.
    """

    def __init__(
        self, field: Field, angles_rad: Floats, *, tof_sigma: float | None = None, gain_per_voxel: float = 0.0
    ) -> None:
        self.field, self.angles_rad = field, angles_rad
        depth = depths(field)
        plane = np.zeros_like(depth) if tof_sigma is None else (depth - depth[0]) / tof_sigma
        self._planes = int(np.ceil(plane[-1])) + 1
        self._profile = np.stack([plane, np.exp(gain_per_voxel * depth)], axis=1).astype(np.float32)
        # Time bins lie one sigma apart. Sharing a point between two of them supplies a sixth of the variance.
        self._timing = gaussian_matrix(self._planes, np.sqrt(5 / 6)).T

    def forward(self, image: Floats, views: Indices) -> Floats:
        planes = np.zeros((len(views), self._planes, self.field.size + 2, image.shape[1]), np.float32)

        def project(share: tuple[int, int]) -> None:
            for i in range(*share):
                angle = float(self.angles_rad[views[i]])
                kernels.spread(image, self.field.positions, angle, self._profile, None, planes[i])
                if self._planes > 1:
                    planes[i] = mix(planes[i], self._timing, 0)

        map_each(project, shares(len(views)))
        return planes[:, :, 1:-1]

    def adjoint(self, data: Floats, views: Indices) -> Floats:
        planes = np.zeros((len(views), self._planes, self.field.size + 2, data.shape[-1]), np.float32)
        image = np.zeros((len(self.field.positions), data.shape[-1]), np.float32)

        def fill(i: int) -> None:
            planes[i, :, 1:-1] = mix(data[i], self._timing.T, 0)

        if self._planes > 1:
            map_each(fill, range(len(views)))
        else:
            planes[:, :, 1:-1] = data

        def back_project(share: tuple[int, int]) -> None:
            pillars, positions = image[slice(*share)], self.field.positions[slice(*share)]
            for view, plane in zip(views, planes, strict=True):
                kernels.gather(pillars, positions, float(self.angles_rad[view]), self._profile, None, plane)

        map_each(back_project, shares(len(image)))
        return image

    def project(self, volume: Floats) -> Floats:
        """Every view of a volume [z, y, x]."""
        return self.forward(self.field.pack(volume), np.arange(len(self.angles_rad)))
