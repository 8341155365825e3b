"""What a change of density does to the corrected image, in a form that has gradients.

More attenuation on a line raises the corrected counts on that line by its exponential. Filtered back-projection of the
rise is close to the change that `core.pet.correction` would find without time of flight.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from photopeak.core.arrays import centred
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.models.tensors import blur

_VIEWS, _BINS = 64, 112
_APART = centred(_BINS)[:, None] - centred(_BINS)
_RAMP = (np.sinc(_APART) / 2 - np.sinc(_APART / 2) ** 2 / 4) * np.pi / _VIEWS
_Operator = Callable[[Tensor], Tensor]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, operator: _Operator, adjoint: _Operator) -> Tensor:
        context.operators = adjoint, operator
        with torch.autocast(values.device.type, enabled=False):
            return operator(values.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradient, *context.operators), None, None


def _by_kernels(rows: int, columns: int) -> tuple[_Operator, _Operator]:
    """From [slice, y, x] to [slice, view, bin] and back, for the middle of a scanner's field."""
    top, left, views = (_BINS - rows) // 2, (_BINS - columns) // 2, np.arange(_VIEWS)
    middle = np.s_[..., top : top + rows, left : left + columns]
    (mask := np.zeros((_BINS, _BINS), bool))[middle] = Field.disc(_BINS).mask[middle]
    lines = LineProjector(Field(mask), (views + 0.5) * np.pi / _VIEWS)

    def project(slices: Tensor) -> Tensor:
        (volume := np.zeros((len(slices), _BINS, _BINS), np.float32))[middle] = slices.numpy()
        return torch.from_numpy(lines.project(volume)[:, 0]).movedim(-1, 0)

    def back_project(bins: Tensor) -> Tensor:
        return torch.from_numpy(lines.field.unpack(lines.adjoint(bins.movedim(0, -1)[:, None].numpy(), views))[middle])

    return project, back_project


def _by_matrix(rows: int, columns: int, device: torch.device) -> tuple[_Operator, _Operator]:
    """The same, as the one dense product that a GPU does best."""
    project, pixels = _by_kernels(rows, columns)[0], torch.eye(rows * columns).view(-1, rows, columns)
    matrix = torch.cat([project(some).flatten(1) for some in pixels.split(256)]).to(device)
    return (
        lambda slices: (slices.flatten(1) @ matrix).view(-1, _VIEWS, _BINS),
        lambda bins: (bins.flatten(1) @ matrix.T).view(-1, rows, columns),
    )


@lru_cache(maxsize=2)
def _projector(rows: int, columns: int, device: torch.device) -> tuple[_Operator, _Operator]:
    """Projection, and filtered back-projection, in a form that has gradients."""
    project, back_project = _by_kernels(rows, columns) if device.type == "cpu" else _by_matrix(rows, columns, device)
    ramp = torch.from_numpy(_RAMP).float().to(device)
    return (
        lambda slices: _Linear.apply(slices, project, back_project),
        lambda bins: _Linear.apply(bins, lambda one: back_project(one @ ramp), lambda one: project(one) @ ramp),
    )


def change(activity: Tensor, more_density: Tensor) -> Tensor:
    """What is added to the corrected image `activity` [scan, z, y, x], at about a scanner's resolution."""
    project, reconstruct = _projector(*activity.shape[2:], activity.device)
    counts, paths = (project(one.flatten(0, 1)) for one in (activity, more_density))
    rise = counts * torch.expm1((paths * float(water_mu_per_cm(511) * VOXEL_MM / 10)).clamp(max=1.5))
    added = blur(reconstruct(rise).reshape(activity.shape), 0.7, 0.6, 0.6)
    smooth = blur(activity, 0.7, 0.7, 0.7)
    return added * smooth / (smooth + 0.35 * blur(smooth, 5, 5) + 1e-20)  # Multiplicative updates leave the cold cold.


def revised_field(image: Tensor, log_field: Tensor, more_density: Tensor) -> Tensor:
    """The log of the correction field [scan, z, y, x], after the density behind it has changed."""
    corrected = image * log_field.exp()
    smooth = blur(corrected, 0.7, 0.7, 0.7)
    floored = smooth + 0.15 * smooth.mean(dim=(2, 3), keepdim=True) + 1e-10
    return log_field + torch.log((1 + change(corrected, more_density) * smooth / floored**2).clamp(0.25, 4))
