"""The SPECT projector in torch, for a CUDA device."""

from itertools import accumulate

import numpy as np
import torch
from scipy.linalg import toeplitz
from torch import Tensor

from photopeak.core.arrays import Floats, Indices
from photopeak.core.operators import kernels
from photopeak.core.spect.projector import SpectProjector, depth_profile

_BATCH_VOXELS = 2**25


class TorchProjector:
    """The same operator as `model`, from the same tables of weights, with whole batches of views at a time."""

    def __init__(self, model: SpectProjector, device: torch.device) -> None:
        self._model, self._device = model, device
        self._bins, self._planes = model.field.size + 2, len(model.taps)
        self._blurs: dict[tuple[int, int], Tensor] = {}
        self._rows, self._weights = self._tables(model.profiles, self._planes)
        self._transmission = None if model.mu_per_voxel is None else self._trace(self._tensor(model.mu_per_voxel))

    def _tensor(self, values: Floats | Indices) -> Tensor:
        return torch.tensor(values, device=self._device)

    def _tables(self, profiles: Floats, planes: int) -> tuple[Tensor, Tensor]:
        positions, angles = self._model.field.positions, self._model.orbit.angles_rad
        tables = [
            kernels.footprints(positions, float(angle), profile, planes, self._bins)
            for angle, profile in zip(angles, profiles, strict=True)
        ]
        firsts, weights = map(np.stack, zip(*tables, strict=True))
        return self._tensor(firsts[..., None] + [0, 1, self._bins, self._bins + 1]), self._tensor(weights.mT.copy())

    def _batches(self, count: int, rows: int) -> tuple[Tensor, ...]:
        return torch.arange(count, device=self._device).split(max(1, _BATCH_VOXELS // (self._bins**2 * rows)))

    def _trace(self, mu: Tensor) -> Tensor:
        profile, count = depth_profile(self._model.field), len(self._model.orbit.angles_rad)
        rows, weights = self._tables(np.stack([profile] * count), len(profile))
        parts = []
        for views in self._batches(count, mu.shape[1]):
            planes = _spread(mu[None], rows[views], weights[views], len(profile), self._bins)
            paths = planes.flip(1).cumsum(1).flip(1) - planes / 2
            parts.append(torch.exp(-_gather(paths, rows[views], weights[views])).half())
        return torch.cat(parts)

    def _blur(self, size: int, padding: int) -> Tensor:
        """[plane, blurred, sharp]: each plane's whole blur along an axis that goes on for `padding` at each end."""
        if (size, padding) not in self._blurs:
            length = size + 2 * padding
            steps = [toeplitz(np.pad(taps, (0, length))[:length]) for taps in self._model.taps.astype(float)]
            whole = np.stack(list(accumulate(steps, np.matmul)))[:, padding : padding + size, padding : padding + size]
            self._blurs[size, padding] = self._tensor(np.where(whole > 1e-9, whole, 0).astype(np.float32))
        return self._blurs[size, padding]

    def forward(self, image: Floats, views: Indices) -> Floats:
        pillars, chosen, parts = self._tensor(image)[None], self._tensor(views), []
        for batch in self._batches(len(views), image.shape[1]):
            mine = chosen[batch]
            seen = pillars if self._transmission is None else pillars * self._transmission[mine]
            planes = _spread(seen, self._rows[mine], self._weights[mine], self._planes, self._bins)
            parts.append(
                (self._blur(self._bins, 0) @ planes @ self._blur(image.shape[1], 16).mT).sum(dim=1)[:, 1:-1].mT
            )
        return torch.cat(parts).cpu().numpy()

    def adjoint(self, data: Floats, views: Indices) -> Floats:
        padded, chosen = torch.nn.functional.pad(self._tensor(data), (1, 1)).mT, self._tensor(views)
        image = padded.new_zeros(len(self._model.field.positions), data.shape[1])
        for batch in self._batches(len(views), data.shape[1]):
            mine = chosen[batch]
            planes = self._blur(self._bins, 0).mT @ padded[batch, None] @ self._blur(data.shape[1], 16)
            seen = _gather(planes, self._rows[mine], self._weights[mine])
            image += (seen if self._transmission is None else seen * self._transmission[mine]).sum(dim=0)
        return image.cpu().numpy()


def _spread(pillars: Tensor, rows: Tensor, weights: Tensor, planes: int, bins: int) -> Tensor:
    """[view, pillar, z] to [view, plane, bin, z]."""
    out = pillars.new_zeros(len(rows), planes * bins, pillars.shape[2])
    for corner in range(4):
        share = pillars * weights[..., corner, None]
        out.scatter_add_(1, rows[..., corner, None].expand_as(share), share)
    return out.unflatten(1, (planes, bins))


def _gather(planes: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    flat, view = planes.flatten(1, 2), torch.arange(len(rows), device=rows.device)[:, None]
    return torch.stack([flat[view, rows[..., corner]] * weights[..., corner, None] for corner in range(4)]).sum(dim=0)
