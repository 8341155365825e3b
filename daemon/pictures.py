"""Drawing a job's QC picture."""

from collections.abc import Sequence
from io import BytesIO

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from photopeak.config.quality import Finding
from photopeak.daemon.engines.sheet import PLANES, Sheet

_COLOURS = {"pass": "#1a7f4b", "flag": "#b26a00", "hold": "#c62828"}
_WIDEST_MM = 500


def draw(sheet: Sheet, findings: Sequence[Finding] = ()) -> bytes:
    """One page, as PNG."""
    has_sinogram = "sinogram" in sheet.arrays
    heights = [3.0] * len(sheet.labels) + [2.6 if has_sinogram else 1.0] * bool(findings)
    figure = Figure(figsize=(12, sum(heights) + 0.7))
    grid = figure.add_gridspec(len(heights), 4, height_ratios=heights, left=0.05, right=0.99, top=0.9, bottom=0.06)
    grid.update(wspace=0.04, hspace=0.16)
    figure.suptitle(sheet.title, fontsize=14, parse_math=False)
    figure.text(0.99, 0.008, "Photopeak: research software. Each row has its own scale.", ha="right", color="gray")
    for row, label in enumerate(sheet.labels):
        for column, name in enumerate(PLANES):
            axes = figure.add_subplot(grid[row, column], title="" if row else name, xticks=[], yticks=[])
            _plane(axes, sheet, f"{row} {name}", "AP" if name == "Sagittal" else "RL")
            axes.set_ylabel("" if column else label)
    if findings:
        if has_sinogram:
            _sinogram(figure.add_subplot(grid[-1, :2]), sheet)
        _table(figure.add_subplot(grid[-1, 2:] if has_sinogram else grid[-1, :2]), findings)
    figure.savefig(png := BytesIO(), dpi=90, format="png")
    return png.getvalue()


def _plane(axes: Axes, sheet: Sheet, key: str, sides: str) -> None:
    left, right, bottom, top = sheet.arrays[f"{key} mm"].tolist()
    image = sheet.arrays[key].astype(np.float32)
    axes.imshow(image, "gray_r", vmin=0, vmax=1, extent=(left, right, bottom, top), interpolation="bilinear")
    half_width = min(right - left, _WIDEST_MM) / 2
    axes.set_xlim((left + right) / 2 - half_width, (left + right) / 2 + half_width)
    if bottom > top:
        axes.set_ylim((bottom + top) / 2 + half_width, (bottom + top) / 2 - half_width)
    for place, side in zip((0.02, 0.94), sides, strict=True):
        axes.text(place, 0.5, side, transform=axes.transAxes, color="tab:blue")


def _sinogram(axes: Axes, sheet: Sheet) -> None:
    sinogram, degrees, synthetic = (sheet.arrays[key] for key in ("sinogram", "degrees", "synthetic"))
    half_step = (degrees[1] - degrees[0]) / 2
    axes.imshow(sinogram.T, "gray_r", aspect="auto", extent=(degrees[0] - half_step, degrees[-1] + half_step, 0, 1))
    axes.bar(degrees, 0.05, 2 * half_step, 1, color=np.where(synthetic, "tab:orange", "tab:blue"))
    axes.set(ylim=(0, 1.05), yticks=[])
    axes.set_title("Sinogram by degree: measured views blue, synthesised orange", fontsize=10)


def _table(axes: Axes, findings: Sequence[Finding]) -> None:
    axes.set(xlim=(0, 1), ylim=(max(len(findings), 2) - 0.5, -0.5))
    axes.axis("off")
    for line, one in enumerate(findings):
        axes.text(0.05, line, one.figure.label, va="center")
        axes.text(0.85, line, one.show(one.value), va="center", ha="right")
        axes.text(0.89, line, one.verdict, va="center", color=_COLOURS[one.verdict], weight="bold")
