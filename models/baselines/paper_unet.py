"""The SPECT paper's 3D u-net, which turns all views by one angle. Each set-up is a network of its own."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from photopeak.core.arrays import Floats
from photopeak.core.errors import InputError
from photopeak.core.simulation.random import log_uniform
from photopeak.core.simulation.sets import Case
from photopeak.models import weights
from photopeak.models.task import Batch, Samples, Task

_FULL, _LEVELS, _WIDTH, _CROP_COLUMNS = 120, 4, 32, 64


@dataclass(frozen=True)
class Setup:
    views: int
    shift: int
    """In steps of 3 degrees. With none, the network denoises."""
    noise: int = 0
    """Which of a case's fixed noise realisations it learns from."""
    most_cases: int | None = None


SETUPS = {
    "u1": Setup(60, 1),
    "u2": Setup(60, 1, noise=1),
    "u3": Setup(60, 1, most_cases=400),
    "u4": Setup(30, 1),
    "u5": Setup(30, 2),
    "u6": Setup(30, -1),
    "u7": Setup(120, 0),
}


def _block(inputs: int, outputs: int) -> nn.Sequential:
    layers = nn.Sequential()
    for width in (inputs, outputs):
        # Groups of one channel are instance normalisation, in the form that keeps the channels last.
        layers.extend(
            [nn.Conv3d(width, outputs, 3, padding=1, bias=False), nn.GroupNorm(outputs, outputs, affine=False)]
        )
        layers.append(nn.LeakyReLU(0.2))
    return layers


class PaperUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        widths = [_WIDTH * 2**level for level in range(_LEVELS + 1)]
        self.down = nn.ModuleList(map(_block, [1, *widths[:-1]], widths, strict=True))
        self.widen = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(_block(2 * width, width) for width in widths[-2::-1])
        self.head = nn.Sequential(nn.Conv3d(_WIDTH, _WIDTH // 2, 1), nn.ReLU(), nn.Conv3d(_WIDTH // 2, 1, 1))

    def forward(self, views: Tensor) -> Tensor:
        """[batch, view, row, column], with the views repeated round the turn up to a power of two."""
        _, count, rows, columns = views.shape
        extra = (2 ** (count - 1).bit_length() - count) // 2
        padded = functional.pad(views[:, np.arange(-extra, count + extra) % count], (0, -columns % 16, 0, -rows % 16))
        features, skips = padded[:, None].contiguous(memory_format=torch.channels_last_3d), []
        *finer, bottom = self.down
        for block in finer:
            skips.append(block(features))
            features = functional.max_pool3d(skips[-1], 2)
        with torch.autocast(views.device.type, enabled=False):  # In bfloat16, torch's CPU gradients here are garbage.
            features = bottom(features.float())
        for widen, block, skip in zip(self.widen, self.up, skips[::-1], strict=True):
            features = block(torch.cat([widen(features), skip], dim=1))
        return self.head(features)[:, 0, extra : extra + count, :rows, :columns].float()


def _sample(setup: Setup, rng: Generator, case: Case) -> Samples:
    if len(case["views"]) != _FULL:
        return {}
    own = np.random.default_rng([zlib.crc32(case["views"][0].tobytes()), setup.noise])
    means = case["views"] * log_uniform(own, 1.5, 30)
    noisy, first = own.poisson(means), rng.integers(means.shape[2] - _CROP_COLUMNS + 1)
    chosen, columns = (
        np.arange(0, _FULL, _FULL // setup.views) + rng.integers(_FULL),
        slice(first, first + _CROP_COLUMNS),
    )
    given, wanted = noisy[chosen % _FULL], (noisy if setup.shift else means)[(chosen + setup.shift) % _FULL]
    scale = max(given.max(), 1)
    return {
        name: (views[None, ..., columns] / scale).astype(np.float32)
        for name, views in (("given", given), ("wanted", wanted))
    }


def _loss(network: nn.Module, batch: Batch) -> Tensor:
    return functional.l1_loss(network(batch["given"]), batch["wanted"])


TASKS = [
    Task(name, "spect", PaperUNet, partial(_sample, one), _loss, 4, 1, adam_rate=5e-4, most_cases=one.most_cases)
    for name, one in SETUPS.items()
]


def load_model(folder: Path | None) -> weights.Model:
    """Whichever of u1.safetensors to u7.safetensors the folder holds."""
    paths = {name: path for name in SETUPS if folder and (path := folder / f"{name}.safetensors").is_file()}
    if not paths:
        raise InputError("No weights ship for the paper's u-net: name a folder of u1.safetensors to u7.safetensors.")
    models = {name: weights.load(name, PaperUNet, path) for name, path in paths.items()}
    digest = hashlib.sha256("".join(one.sha256 for one in models.values()).encode()).hexdigest()
    return weights.Model("paper", digest, nn.ModuleDict({name: one.network for name, one in models.items()}))


def predict(model: weights.Model, measured: Floats, places: Floats) -> Floats:
    """The views at `places`, counted in steps of `measured` round a full turn."""
    stride, scale = _FULL / len(measured), measured.max()
    made, steps = np.empty((len(places), *measured.shape[1:]), np.float32), np.round(places % 1 * stride, 6)
    for step in np.unique(steps):
        fitting = (
            (SETUPS[name].shift, network)
            for name, network in model.network.named_children()
            if SETUPS[name].views == len(measured) and SETUPS[name].shift % stride == step
        )
        if (found := next(fitting, None)) is None:
            raise InputError(
                f"None of the paper's u-nets in the folder turns {len(measured)} views by {3 * step:g} degrees. "
                "Train that set-up if there is one, or use the default model."
            )
        turned = found[1](torch.from_numpy(measured / scale)[None])[0].numpy()
        made[steps == step] = turned[np.rint(places[steps == step] - found[0] / stride).astype(int) % len(measured)]
    return np.maximum(made, 1e-9) * scale
