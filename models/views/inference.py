"""View synthesis: the views that a shortened SPECT scan skipped."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from photopeak.core.arrays import Floats, Progress, centred, mix, no_progress, resampling_matrix
from photopeak.core.errors import InputError
from photopeak.models import weights
from photopeak.models.baselines import paper_unet
from photopeak.models.views.features import Sweep
from photopeak.models.views.network import ViewNet

_BATCH = 10
_BANDS = 16
"""Rows are summed into this many to find the direction of rotation."""
_FINEST_MM, _COARSEST_MM = 2.8, 10.0
_STEPS_DEG = (2.5, 24.0)
_MOST_FACTOR, _FEWEST_VIEWS = 16, 12
_SIZES = (16, 256)


def load_model(path: Path | None = None, name: str = "views") -> weights.Model:
    if name not in ("views", "paper"):
        raise InputError("Use the model 'views', or 'paper' with weights from `photopeak train spect`.")
    return weights.load(name, ViewNet, path) if name == "views" else paper_unet.load_model(path)


def beyond_training(counts: Floats, pixel_mm: float, arc_deg: float) -> str | None:
    """Why the model was not built for these views, if it was not."""
    step_deg = arc_deg / len(counts)
    if not _STEPS_DEG[0] <= round(step_deg, 2) <= _STEPS_DEG[1] or len(counts) < _FEWEST_VIEWS:
        return (
            f"{len(counts)} views lie {step_deg:.3g} degrees apart, and the model needs {_FEWEST_VIEWS} or more at "
            f"{_STEPS_DEG[0]:g} to {_STEPS_DEG[1]:g} degrees"
        )
    if not 179 <= arc_deg <= 360.5:
        return f"the arc is {arc_deg:.0f} degrees, and the model needs 180 to 360"
    if not _FINEST_MM / 2 <= pixel_mm <= _COARSEST_MM:
        return f"pixels are {pixel_mm:.3g} mm, and the model needs {_FINEST_MM / 2:g} to {_COARSEST_MM:g}"
    if min(counts.shape[1:]) < _SIZES[0] or max(counts.shape[1:]) > _SIZES[1]:
        return (
            f"views are {counts.shape[1]} by {counts.shape[2]}, and the model needs {_SIZES[0]} to {_SIZES[1]} a side"
        )
    return None


def synthesize_views(
    counts: ArrayLike,
    factor: int,
    pixel_mm: float = 4.42,
    *,
    arc_deg: float = 360.0,
    denoise: bool | None = None,
    model: str = "views",
    weights_path: Path | None = None,
    progress: Progress = no_progress,
) -> Floats:
    """Turn `counts` [view, row, column], at even steps over `arc_deg`, into `factor` times as many views.

    The views may run in either direction, from any angle. `result[::factor]` lies at the measured angles and is
    `counts` itself, unless `denoise` is set, as it is by default for a factor of 1. The other views are estimates of
    noise-free ones, with the same time per view.
    """
    measured = np.asarray(counts, dtype=np.float32)
    if measured.ndim != 3 or not measured.size or not np.isfinite(measured).all() or measured.min() < 0:
        raise InputError("Counts must be an array [view, row, column] of finite values, none negative.")
    if factor not in range(1, _MOST_FACTOR + 1):
        raise InputError(f"The factor must be a whole number from 1 to {_MOST_FACTOR}, not {factor}.")
    if reason := beyond_training(measured, pixel_mm, arc_deg):
        raise InputError(f"Views cannot be synthesised: {reason}. Reconstruct from the measured views.")
    factor, denoise = int(factor), factor == 1 if denoise is None else denoise

    full = np.repeat(measured, factor, axis=0)
    wanted = np.flatnonzero(denoise | (np.arange(len(full)) % factor > 0))
    if len(wanted) and measured.any():
        places, step_rad = wanted / factor, np.radians(arc_deg) / len(measured)
        if (chosen := load_model(weights_path, model)).name == "views":
            views = _predict(chosen, measured, pixel_mm, step_rad, places, progress)
        elif arc_deg > 359.5:
            views = paper_unet.predict(chosen, measured, places)
        else:
            raise InputError("The paper's u-net needs a full turn. Use the default model.")
        totals = _totals(measured, places, closed=arc_deg > 359.5)
        full[wanted] = views * (totals / views.sum(axis=(1, 2)))[:, None, None]
    return full


def _totals(measured: Floats, places: Floats, *, closed: bool) -> Floats:
    """Each view's counts, which change smoothly with angle."""
    totals = measured.sum(axis=(1, 2), dtype=np.float64)
    if closed:
        totals = np.append(totals, totals[0])
    spline = CubicSpline(np.arange(len(totals)), totals, bc_type="periodic" if closed else "natural")
    return np.maximum(spline(places), totals.min() / 2)


def _predict(
    model: weights.Model, measured: Floats, pixel_mm: float, step_rad: float, places: Floats, progress: Progress
) -> Floats:
    if pixel_mm < _FINEST_MM:  # The collimator passes no detail that pixels twice the size would lose.
        fine = [centred(size) for size in measured.shape[1:]]
        coarse = [centred((size + 1) // 2, 2) for size in measured.shape[1:]]
        binned = 4 * _resample(measured, fine, coarse)
        return _resample(_predict(model, binned, 2 * pixel_mm, step_rad, places, progress), coarse, fine)

    # Mirrored views are those of the mirrored patient with the camera turning the other way.
    bands = np.add.reduceat(measured, np.arange(0, measured.shape[1], -(-measured.shape[1] // _BANDS)), axis=1)
    direction = min((1, -1), key=lambda way: Sweep(bands[..., ::way], pixel_mm, step_rad).misfit())
    sweep = Sweep(measured[..., ::direction], pixel_mm, step_rad)
    rows = measured.mean(axis=(0, 2))
    unit = float(rows[rows > 0.02 * rows.max()].mean())
    views = []
    for first in range(0, len(places), _BATCH):
        features, guess = sweep.features(places[first : first + _BATCH], unit)
        views.append(model.network(torch.from_numpy(features), torch.from_numpy(guess)).numpy())
        progress(min(first + _BATCH, len(places)) / len(places))
    return np.concatenate(views)[..., ::direction]


def _resample(views: Floats, old: list[Floats], new: list[Floats]) -> Floats:
    for axis in (1, 2):
        views = mix(views, resampling_matrix(old[axis - 1], new[axis - 1], extend=True), axis)
    return views
