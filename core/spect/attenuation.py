"""From a CT to the attenuation map of a SPECT bed."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Mask
from photopeak.core.threads import map_each
from photopeak.core.volume import Grid, Volume

_TISSUE_HU = -400
_OVERHANG_MM = 10.0
"""How far past its last slice a CT is trusted to continue unchanged."""
_MOST_EXTENSION_MM = 60.0


@dataclass(frozen=True, eq=False)
class Ct:
    hounsfield: Volume
    """Padding reads -1000."""
    field_of_view: Mask
    """[row, column]: where the scanner reconstructed."""

    @property
    def field_mm(self) -> float:
        """The diameter of the field of view, or of a disc of its area."""
        return float(np.sqrt(4 / np.pi * self.field_of_view.sum() * self.hounsfield.grid.voxel_mm[1:].prod()))

    def covered_slices(self, grid: Grid) -> range:
        """The slices of `grid` whose middle lies within the CT's length."""
        middle = [(size - 1) / 2 for size in grid.shape[1:]]
        points = np.array([(index, *middle, 1) for index in range(grid.shape[0])])
        along = np.linalg.solve(self.hounsfield.affine, grid.affine)[0] @ points.T
        slack = 0.5 + _OVERHANG_MM / self.hounsfield.grid.voxel_mm[0]
        inside = np.flatnonzero((along >= -slack) & (along <= len(self.hounsfield.values) - 1 + slack))
        return range(inside[0], inside[-1] + 1) if len(inside) else range(0)

    def on(self, grid: Grid) -> tuple[Floats, bool]:
        """CT numbers on `grid`, and whether a body cut off by the CT's field of view had to be extended."""
        hounsfield = self.hounsfield.resampled(grid, extend=True).values
        # Three thick slices stand for the whole length, and a border of zeros for the outside.
        outline = np.pad(self.field_of_view.astype(np.float32), 1)
        affine = self.hounsfield.affine.copy()
        affine[:3, 3] = self.hounsfield.grid.position_mm(0, -1, -1)
        share = Volume(np.stack([outline] * 3), affine).resampled(grid, extend=True).values
        hounsfield[share < 0.5] = -1000
        pixel_mm = float(grid.voxel_mm[1])
        return hounsfield, any(map_each(lambda z: _extend(hounsfield[z], share[z] > 0.99, pixel_mm), range(len(share))))


def _extend(plane: Floats, known: Mask, pixel_mm: float) -> bool:
    """Continue tissue that meets the edge of the `known` region with a cap of water.

    The cut is taken for a chord of a circle, so the cap's height is the half chord squared over the depth inside.
    """
    tissue = (plane > _TISSUE_HU) & known
    if (tissue & ~ndimage.binary_erosion(known, border_value=1)).sum() * pixel_mm < 30:
        return False
    distance, nearest = ndimage.distance_transform_edt(~known, return_indices=True)
    beyond = np.array(np.nonzero(~known & tissue[*nearest] & (distance * pixel_mm < _MOST_EXTENSION_MM)))
    edge, away = nearest[:, *beyond], distance[*beyond]
    inwards = edge[..., None] + ((edge - beyond) / away)[..., None] * np.arange(len(plane))
    depth = np.cumprod(ndimage.map_coordinates(tissue, inwards, order=0), axis=1).sum(axis=1)
    half_chord = ndimage.distance_transform_edt(tissue | ~known)[*edge]
    cap = beyond[:, away < half_chord * np.minimum(half_chord / np.maximum(depth, 1), 1)]
    plane[*cap] = np.maximum(plane[*cap], 0)
    return bool(cap.size)


def share_outside_body(activity: Floats, hounsfield: Floats, pixel_mm: float) -> float:
    """The share of `activity` that lies over 8 mm from the body that the CT shows. Both are [slice, y, x]."""
    away = [ndimage.distance_transform_edt(~ndimage.binary_fill_holes(plane > -700)) for plane in hounsfield]
    return float(activity[np.array(away) * pixel_mm > 8].sum() / max(activity.sum(), 1e-20))
