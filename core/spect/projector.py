"""The parallel-hole SPECT projector, with attenuation and depth-dependent blur."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from photopeak.core.arrays import Floats, Indices, centred
from photopeak.core.operators import kernels
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import depths
from photopeak.core.spect.collimator import Response
from photopeak.core.threads import map_each, shares, thread_count

_VARIANCE_STEP = 1.3
"""The ratio of neighbouring planes' blur variances. Mixing two planes misses the Gaussian between by under 2%."""
_SMALLEST_STEP = 0.15
"""In square pixels. Finer steps than this are lost in the pixel's own width."""


@dataclass(frozen=True, eq=False)
class Orbit:
    """Where the detector stood for each view.

    At angle t it lies towards (sin t, cos t) in the patient's (x, y), and its columns grow along (-cos t, sin t).
    """

    angles_rad: Floats
    radii_mm: Floats

    def field(self, columns: int, pixel_mm: float) -> Field:
        """The voxels that every view sees and that the detector never passed through."""
        offsets = centred(columns, pixel_mm)
        mask = Field.disc(columns).mask.copy()
        for angle, radius_mm in zip(self.angles_rad, self.radii_mm, strict=True):
            mask &= offsets * np.sin(angle) + offsets[:, None] * np.cos(angle) <= radius_mm + 2 * pixel_mm
        return Field(mask)


def assumed_radius_mm(frame_mm: float) -> float:
    """A usual radius for a file that states none. Zoomed frames are of heads, which the camera passes closely."""
    return 250.0 if frame_mm > 340 else 150.0


class SpectProjector:
    """Pillars [pillar, row] to projections [view, row, column]. Voxels are cubes the size of a pixel."""

    def __init__(
        self, field: Field, orbit: Orbit, pixel_mm: float, response: Response, mu_per_cm: Floats | None = None
    ) -> None:
        self.field, self.orbit = field, orbit
        depth_mm = depths(field) * pixel_mm
        variances = (response.sigma_mm(orbit.radii_mm[:, None] - depth_mm) / pixel_mm) ** 2
        levels = _variance_levels(float(variances.min()), float(variances.max()))
        self.taps = _gaussian_taps(np.diff(levels, prepend=0))
        self._padding = int(np.ceil(4 * np.sqrt(levels[-1])))
        plane = np.interp(variances, levels, np.arange(len(levels)))
        self.profiles = np.stack([plane, np.ones_like(plane)], axis=-1).astype(np.float32)
        self.mu_per_voxel = None if mu_per_cm is None else field.pack(mu_per_cm * (pixel_mm / 10))

    @cached_property
    def transmission(self) -> Indices | None:
        """[view, pillar, row]: the chance that a photon leaves each voxel for the detector unscattered."""
        return None if self.mu_per_voxel is None else _transmission(self.field, self.orbit, self.mu_per_voxel)

    def _new_planes(self, count: int, rows: int) -> Floats:
        return np.zeros((count, len(self.taps), self.field.size + 2, rows + self._padding), np.float32)

    def forward(self, image: Floats, views: Indices) -> Floats:
        rows, transmission = image.shape[1], self.transmission
        data = np.empty((len(views), rows, self.field.size), np.float32)

        def project(i: int) -> None:
            view, planes = views[i], self._new_planes(1, rows)[0]
            angle, through = float(self.orbit.angles_rad[view]), None if transmission is None else transmission[view]
            kernels.spread(image, self.field.positions, angle, self.profiles[view], through, planes)
            kernels.collapse(planes, self.taps)
            data[i] = planes[0, 1:-1, :rows].T

        map_each(project, range(len(views)))
        return data

    def adjoint(self, data: Floats, views: Indices) -> Floats:
        image = np.zeros((len(self.field.positions), data.shape[1]), np.float32)
        batch = max(16, thread_count())
        for first in range(0, len(views), batch):
            self._add_adjoint(data[first : first + batch], views[first : first + batch], image)
        return image

    def _add_adjoint(self, data: Floats, views: Indices, image: Floats) -> None:
        rows, transmission = data.shape[1], self.transmission
        planes = self._new_planes(len(views), rows)
        planes[:, 0, 1:-1, :rows] = data.transpose(0, 2, 1)
        map_each(lambda one: kernels.expand(one, self.taps), planes)

        def back_project(share: tuple[int, int]) -> None:
            mine = slice(*share)
            for view, one in zip(views, planes, strict=True):
                angle = float(self.orbit.angles_rad[view])
                through = None if transmission is None else transmission[view, mine]
                kernels.gather(image[mine], self.field.positions[mine], angle, self.profiles[view], through, one)

        map_each(back_project, shares(len(image)))

    def project(self, volume: Floats) -> Floats:
        """Every view of a volume [row, y, x]."""
        return self.forward(self.field.pack(volume), np.arange(len(self.orbit.angles_rad)))


def _variance_levels(least: float, most: float) -> Floats:
    levels = [least]
    while levels[-1] < most or len(levels) < 2:
        levels.append(max(levels[-1] * _VARIANCE_STEP, levels[-1] + _SMALLEST_STEP))
    return np.array(levels)


def _gaussian_taps(variances: Floats) -> Floats:
    """[kernel, distance]: the halves of sampled Gaussians, widened until their discrete variance is exact."""
    reach = np.maximum(1, np.round(3.2 * np.sqrt(variances)))[:, None]
    distance = np.arange(reach.max() + 1)
    twice = np.where(distance > 0, 2, 1)
    low, high = np.zeros_like(reach), 2 * reach
    for _ in range(30):
        sigma = (low + high) / 2
        taps = np.exp(-0.5 * (distance / sigma) ** 2) * (distance <= reach)
        taps /= (taps * twice).sum(axis=1, keepdims=True)
        narrow = (taps * twice * distance**2).sum(axis=1, keepdims=True) < variances[:, None]
        low, high = np.where(narrow, sigma, low), np.where(narrow, high, sigma)
    return taps.astype(np.float32)


def depth_profile(field: Field) -> Floats:
    """The kernels' profile that gives every depth a plane of its own."""
    depth = depths(field)
    return np.stack([depth - depth[0], np.ones_like(depth)], axis=1)


def _transmission(field: Field, orbit: Orbit, mu: Floats) -> Indices:
    profile = depth_profile(field)
    transmission = np.empty((len(orbit.angles_rad), *mu.shape), np.uint16)

    def trace(share: tuple[int, int]) -> None:
        planes, path = np.empty((len(profile), field.size + 2, mu.shape[1]), np.float32), np.empty_like(mu)
        for view in range(*share):
            angle = float(orbit.angles_rad[view])
            planes.fill(0)
            kernels.spread(mu, field.positions, angle, profile, None, planes)
            kernels.accumulate(planes)
            path.fill(-np.log(kernels.OPAQUE_TO_CLEAR + 0.49))
            kernels.gather(path, field.positions, angle, profile, None, planes)
            transmission[view] = np.exp(np.negative(path, out=path), out=path)

    map_each(trace, shares(len(transmission)))
    return transmission
