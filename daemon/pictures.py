"""Before-and-after pictures."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from photopeak.core.arrays import Floats
from photopeak.core.volume import Volume


def compare(path: Path, title: str, volumes: Mapping[str, Volume], through_mm: Floats) -> None:
    """A row for each volume: three planes through one point and a MIP, each row on its own scale."""
    figure = Figure(figsize=(12, 3.1 * len(volumes) + 0.4), layout="constrained")
    figure.suptitle(title, fontsize=14)
    for row, (label, volume) in zip(figure.subplots(len(volumes), 4), volumes.items(), strict=True):
        volume = volume.upright()
        values, grid = volume.values, volume.grid
        z, y, x = np.linalg.solve(grid.affine, [*through_mm, 1])[:3].round().astype(int)
        (right, front, foot), (left, back, head) = (
            grid.position_mm(-0.5, -0.5, -0.5),
            grid.position_mm(*np.subtract(grid.shape, 0.5)),
        )
        planes = {
            "Axial": (values[z], (right, left, back, front), "RL"),
            "Coronal": (values[::-1, y], (right, left, foot, head), "RL"),
            "Sagittal": (values[::-1, :, x], (front, back, foot, head), "AP"),
            "MIP": (values[::-1].max(axis=1), (right, left, foot, head), "RL"),
        }
        top = float(np.percentile(values, 99.85))
        for axes, (name, (image, extent, sides)) in zip(row, planes.items(), strict=True):
            axes.imshow(
                image,
                "gray_r",
                vmin=0,
                vmax=top * (1.8 if name == "MIP" else 1),
                extent=extent,
                interpolation="bilinear",
            )
            axes.set(xticks=[], yticks=[], xlim=(-220, 220), title=name)
            axes.set_ylim((190, -190) if name == "Axial" else (-190, 190))
            for place, side in zip((0.03, 0.94), sides, strict=True):
                axes.text(place, 0.5, side, transform=axes.transAxes, color="tab:blue")
        row[0].set_ylabel(label, fontsize=12)
    figure.savefig(path, dpi=90)
