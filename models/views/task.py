"""How the view network learns: from a few noisy views of a simulated scan, predict noise-free ones."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from photopeak.core.arrays import Floats, Indices
from photopeak.core.simulation.random import log_uniform
from photopeak.core.simulation.sets import Case
from photopeak.models.task import Batch, Samples, Task
from photopeak.models.views.features import Sweep
from photopeak.models.views.network import ViewNet

_TARGETS, _CROP_COLUMNS = 40, 64
_ODDS_OF_VIEWS = {15: 5, 16: 5, 18: 3, 20: 1, 24: 1, 30: 4, 32: 4, 36: 2, 40: 0.5, 48: 1, 60: 1.5, 64: 1.5, 72: 1}


def _from_simulation(rng: Generator, views: Floats, pixel_mm: float) -> tuple[Sweep, Floats, int, Indices]:
    """Noisy views, the noise-free ones, how many of those there are to a noisy one, and which are to be predicted."""
    if rng.random() < 0.02:  # The direction of rotation, guessed wrongly.
        views = views[::-1]
    mean_counts = log_uniform(rng, 1.5, 15) if rng.random() < 0.6 else log_uniform(rng, 0.25, 120)
    views = np.roll(views, rng.integers(len(views)), axis=0) * np.float32(mean_counts)

    odds = {count: weight for count, weight in _ODDS_OF_VIEWS.items() if len(views) % count == 0}
    per_turn = int(rng.choice(list(odds), p=np.array(list(odds.values())) / sum(odds.values())))
    stride, measured = len(views) // per_turn, per_turn
    if per_turn >= 24 and rng.random() < 0.15:
        measured = int(per_turn * rng.uniform(0.5, 0.6))
    counts = rng.poisson(views[::stride][:measured]).astype(np.float32)
    weights = np.where(np.arange(measured * stride) % stride, 1, 0.25)
    targets = rng.choice(len(weights), _TARGETS, replace=False, p=weights / weights.sum())
    return Sweep(counts, pixel_mm, 2 * np.pi / per_turn), views, stride, targets


def _from_measurement(rng: Generator, views: Floats, pixel_mm: float) -> tuple[Sweep, Floats, int, Indices]:
    """Withheld views stand for the noise-free ones: their noise cannot be predicted, so it averages out."""
    stride = int(rng.choice([step for step in range(2, len(views) // 15 + 1) if len(views) % step == 0]))
    views = np.roll(views, rng.integers(len(views)), axis=0)
    targets = rng.choice(np.flatnonzero(np.arange(len(views)) % stride), _TARGETS)
    return Sweep(views[::stride], pixel_mm, 2 * np.pi * stride / len(views)), views, stride, targets


def _sample(rng: Generator, case: Case) -> Samples:
    views = case["views"][:, :: rng.choice([1, -1])]
    if rng.random() < 0.5:  # The patient's mirror image.
        views = views[::-1, :, ::-1]
    draw = _from_measurement if "measured" in case else _from_simulation
    sweep, views, stride, targets = draw(rng, views, float(case["pixel_mm"]))
    features, guess = sweep.features(targets / stride, float(sweep.counts.mean()) * log_uniform(rng, 0.45, 1.4))
    truth = views[targets]

    # Each scan counts alike: its errors are measured against those of its first guess.
    squared = np.square(guess - truth)
    norms = (squared.mean() + 4e-4 * np.square(truth).mean(), (squared / (guess + truth)).mean() + 2e-4 * views.mean())
    profile = truth.sum(axis=1, dtype=np.float64)
    centres = [rng.choice(len(row), p=row / row.sum()) + rng.integers(-20, 21) for row in profile]
    firsts = np.clip(np.array(centres) - _CROP_COLUMNS // 2, 0, truth.shape[2] - _CROP_COLUMNS)
    return {
        name: np.stack([one[..., first : first + _CROP_COLUMNS] for one, first in zip(values, firsts, strict=True)])
        for name, values in {"features": features, "guess": guess, "truth": truth}.items()
    } | {"norms": np.tile(np.array(norms, np.float32), (_TARGETS, 1))}


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    estimate, truth = network(batch["features"], batch["guess"]), batch["truth"]
    deviance = estimate - truth + torch.xlogy(truth, (truth + 1e-6) / (estimate + 1e-6))
    errors = torch.stack([(estimate - truth).square().mean(dim=(1, 2)), deviance.mean(dim=(1, 2))], dim=1)
    return (errors / batch["norms"]).mean()


VIEWS = Task("views", "spect", ViewNet, _sample, _loss, cases_per_round=16, batch_size=32)
