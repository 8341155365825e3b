"""From a CT to the attenuation map of a SPECT bed."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Mask, blur
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.operators.osem import interleave, osem
from photopeak.core.spect.projections import Projections, Window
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
        extended = False
        for plane, known in zip(hounsfield, share, strict=True):
            plane[known < 0.5] = -1000
            extended |= _extend(plane, known > 0.99, float(grid.voxel_mm[1]))
        return hounsfield, extended


def _extend(plane: Floats, known: Mask, pixel_mm: float) -> bool:
    """Continue tissue that meets the edge of the `known` region with a cap of water, higher the longer the cut."""
    tissue = (plane > _TISSUE_HU) & known
    if (tissue & ~ndimage.binary_erosion(known, border_value=1)).sum() * pixel_mm < 30:
        return False
    thickness = ndimage.distance_transform_edt(tissue | ~known)
    distance, (y, x) = ndimage.distance_transform_edt(~known, return_indices=True)
    cap = ~known & (distance < np.minimum(0.3 * thickness[y, x], _MOST_EXTENSION_MM / pixel_mm))
    plane[cap] = np.maximum(plane[cap], 0)
    return bool(cap.any())


def share_outside_body(projections: Projections, peak: Window, hounsfield: Floats, rows: range) -> float:
    """The share of the brighter activity that lies over 12 mm from the CT's body, by a quick reconstruction."""
    pixel_mm, chosen = projections.pixel_mm, np.arange(rows.start + 2, rows.stop, 4)
    counts = blur(projections.counts[peak], 1.5, 1.0)[:, chosen].transpose(0, 2, 1)[:, None]
    projector = LineProjector(Field.disc(counts.shape[2]), projections.orbit.angles_rad)
    activity = projector.field.unpack(osem(projector, counts, interleave(np.arange(len(counts)), 4), 3))
    bright = np.maximum(activity - 3 * activity.mean(), 0)
    near = [ndimage.distance_transform_edt(~ndimage.binary_fill_holes(plane > -700)) for plane in hounsfield[chosen]]
    return float(bright[np.array(near) * pixel_mm > 12].sum() / max(bright.sum(), 1e-20))
