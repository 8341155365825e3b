"""What a job's QC picture shows, small enough to keep beside the result and draw when it is asked for."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats
from photopeak.core.volume import Volume

PLANES = ("Axial", "Coronal", "Sagittal", "MIP")


@dataclass(frozen=True, eq=False)
class Sheet:
    title: str
    labels: tuple[str, ...]
    """Of the row before and the row after."""
    arrays: dict[str, Floats]
    """For row r and each of PLANES, "r plane" scaled to 0..1 and "r plane mm" its extent. SPECT adds "sinogram"
    [view, column], "synthetic" [view] and "degrees" [view]."""

    @staticmethod
    def of(title: str, volumes: dict[str, Volume], through_mm: Floats | None = None, **more: Floats) -> Sheet:
        """The planes pass through `through_mm`, by default the hottest region of the last volume."""
        if through_mm is None:
            last = list(volumes.values())[-1]
            step = np.maximum(np.round(9 / last.grid.voxel_mm), 1).astype(int)
            coarse = ndimage.uniform_filter(last.values[:: step[0], :: step[1], :: step[2]], 3, mode="constant")
            through_mm = last.grid.position_mm(*np.unravel_index(coarse.argmax(), coarse.shape) * step)
        arrays = dict(more)
        for row, volume in enumerate(volumes.values()):
            for name, (image, extent) in zip(PLANES, _planes(volume.upright(), through_mm), strict=True):
                arrays |= {f"{row} {name}": image.astype(np.float16), f"{row} {name} mm": np.array(extent)}
        return Sheet(title, tuple(volumes), arrays)

    def save(self, path: Path) -> None:
        np.savez(path, allow_pickle=False, title=self.title, labels=self.labels, **self.arrays)

    @staticmethod
    def load(path: Path) -> Sheet:
        with np.load(path) as stored:
            arrays = dict(stored)
        return Sheet(str(arrays.pop("title")), tuple(arrays.pop("labels").tolist()), arrays)


def _planes(volume: Volume, through_mm: Floats) -> list[tuple[Floats, tuple[float, ...]]]:
    values, grid = volume.values, volume.grid
    place = np.linalg.solve(grid.affine, [*through_mm, 1])[:3]
    z, y, x = np.clip(place.round(), 0, np.subtract(grid.shape, 1)).astype(int)
    right, front, foot = grid.position_mm(-0.5, -0.5, -0.5)
    left, back, head = grid.position_mm(*np.subtract(grid.shape, 0.5))
    top = float(np.percentile(values[::2, ::2, ::2], 99.85)) or float(values.max()) or 1
    planes = [
        (values[z], (right, left, back, front)),
        (values[::-1, y], (right, left, foot, head)),
        (values[::-1, :, x], (front, back, foot, head)),
        (values[::-1].max(axis=1) / 2, (right, left, foot, head)),
    ]
    return [(np.clip(image / top, 0, 1), extent) for image, extent in planes]
