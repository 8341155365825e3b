"""Voxels with a place in the patient."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import Floats, blur, mix, resampling_matrix


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    """Slices, rows, columns."""
    affine: Floats
    """4 by 4, from (slice, row, column, 1) to DICOM's patient coordinates in mm: left, posterior, superior."""

    @staticmethod
    def axial(shape: tuple[int, ...], steps_mm: tuple[float, float, float], first_mm: Floats) -> Grid:
        """Slices, rows and columns step along z, y and x by `steps_mm`, from the voxel at `first_mm` (x, y, z)."""
        affine = np.eye(4)
        affine[:3, :3] = np.diag(steps_mm)[::-1]
        affine[:3, 3] = first_mm
        return Grid(shape, affine)

    @property
    def voxel_mm(self) -> Floats:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine))) / 1000

    def position_mm(self, slice_: float, row: float = 0, column: float = 0) -> Floats:
        return (self.affine @ (slice_, row, column, 1))[:3]

    def slab(self, start: int, stop: int) -> Grid:
        """Slices `start` to `stop`, which may reach past this grid's ends."""
        affine = self.affine.copy()
        affine[:3, 3] = self.position_mm(start)
        return Grid((stop - start, *self.shape[1:]), affine)


@dataclass(frozen=True, eq=False)
class Volume:
    values: Floats
    """[slice, row, column]"""
    affine: Floats
    """As for `Grid`."""

    @property
    def grid(self) -> Grid:
        return Grid(self.values.shape, self.affine)

    def slab(self, start: int, stop: int) -> Volume:
        return Volume(self.values[start:stop], self.grid.slab(start, stop).affine)

    def upright(self) -> Volume:
        """The same voxels, with slices, rows and columns running as nearly as they can along +z, +y and +x."""
        order, flips = _turn_upright(self.affine)
        affine = self.affine[:, [*order, 3]]
        for axis in flips:
            affine[:, 3] += affine[:, axis] * (self.values.shape[order[axis]] - 1)
            affine[:, axis] *= -1
        return Volume(np.flip(self.values.transpose(order), flips), affine)

    def while_upright(self, change: Callable[[Volume], Floats]) -> Volume:
        """Let `change` make new values for the upright volume, and store those in this volume's own order."""
        order, flips = _turn_upright(self.affine)
        return Volume(np.flip(change(self.upright()), flips).transpose(np.argsort(order)), self.affine)

    def resampled(self, grid: Grid, *, extend: bool = False) -> Volume:
        """Linear interpolation, averaged where `grid` is coarser. Outside is zero, or with `extend` the edge."""
        mapping = np.linalg.solve(self.affine, grid.affine)
        steps = np.diag(mapping)[:3]
        values = self.values
        if np.allclose(mapping[:3, :3], np.diag(steps), atol=1e-4):
            for axis in np.argsort(np.divide(grid.shape, values.shape)):
                places = mapping[axis, 3] + steps[axis] * np.arange(grid.shape[axis])
                matrix = resampling_matrix(np.arange(float(values.shape[axis])), places, extend=extend)
                values = mix(values, matrix, axis)
            return Volume(values, grid.affine)
        from scipy import ndimage  # Few grids are oblique, and the node starts sooner without it.

        coarser = np.abs(mapping[:3, :3]).max(axis=1)
        values = blur(values, *np.sqrt(np.maximum(coarser**2 - 1, 0) / 12))
        mode = "nearest" if extend else "grid-constant"
        return Volume(
            ndimage.affine_transform(values, mapping, output_shape=grid.shape, order=1, mode=mode), grid.affine
        )


def _turn_upright(affine: Floats) -> tuple[list[int], tuple[int, ...]]:
    """The transposition, and then the flips, that bring a volume upright."""
    directions = (affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))[::-1]
    order: list[int] = []
    for along in np.abs(directions):
        order.append(next(int(axis) for axis in np.argsort(-along) if axis not in order))
    return order, tuple(i for i, axis in enumerate(order) if directions[i, axis] < 0)
