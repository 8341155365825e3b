"""Figures that show a faulty SPECT acquisition. Views are [view, row, column]."""

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, blur


def weakest_view_percent(counts: Floats, *, closed: bool) -> float:
    """The least ratio of one view's counts to its neighbour's. A dead view or head is a sudden step."""
    totals = counts.sum(axis=(1, 2), dtype=np.float64)
    pairs = np.stack([totals, np.roll(totals, 1)])[:, 0 if closed else 1 :]
    return float(100 * np.min(pairs.min(axis=0) / np.maximum(pairs.max(axis=0), 1e-20)))


def error_percent(estimate: Floats, counts: Floats) -> float:
    """The relative RMS error against the noise-free views. Subtracting `counts` removes their Poisson variance."""
    estimate, counts = estimate.astype(np.float64), counts.astype(np.float64)
    excess = np.sum((estimate - counts) ** 2 - counts)
    return float(100 * np.sqrt(max(excess, 0) / max(np.sum(estimate**2), 1e-20)))


def scaled_to(fitted: Floats, counts: Floats) -> Floats:
    """Each fitted view with its measured total. Without a CT, attenuation makes the totals differ."""
    return fitted * (counts.sum(axis=(1, 2), keepdims=True) / (fitted.sum(axis=(1, 2), keepdims=True) + 1e-20))


def motion_mm(counts: Floats, fitted: Floats, pixel_mm: float, *, sideways: bool) -> float:
    """The largest sudden shift of the measured views against those that the reconstruction predicts.

    Each view's shift is found by least squares, beside a gain that may tilt across the view. A shift counts when
    the three views after some moment differ from the three before it. `sideways` shifts can be told from
    attenuation only if the prediction includes that.
    """
    sigma = 9 / pixel_mm
    measured, model = (np.sqrt(np.maximum(blur(views, sigma, sigma), 0) + 0.1) for views in (counts, fitted))
    down, across = np.gradient((measured + model) / 2, axis=(1, 2))
    rows, columns = np.linspace(-1, 1, counts.shape[1])[:, None], np.linspace(-1, 1, counts.shape[2])
    terms = np.stack([down, across, model, model * rows, model * columns, model * columns**2], axis=1)
    terms = terms.reshape(*terms.shape[:2], -1)
    normal = terms @ terms.transpose(0, 2, 1)
    # Where the image has no edges in one direction, a shift along it cannot be seen, and is taken as none.
    normal += np.eye(terms.shape[1]) * (0.02 * (normal[:, 0, 0] + normal[:, 1, 1]) + 1e-6)[:, None, None]
    shifts = np.linalg.solve(normal, terms @ (measured - model).reshape(len(counts), -1, 1))[:, : 1 + sideways, 0]
    steady = ndimage.median_filter(shifts, (3, 1), mode="nearest")
    return float(np.linalg.norm(steady[3:] - steady[:-3], axis=1).max() * pixel_mm)
