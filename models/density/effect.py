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

from photopeak.core.arrays import Floats, centred
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.pet.scanner import VOXEL_MM
from photopeak.models.tensors import blur

_VIEWS, _BINS = 64, 112
_APART = centred(_BINS)[:, None] - centred(_BINS)
_RAMP = (np.sinc(_APART) / 2 - np.sinc(_APART / 2) ** 2 / 4) * np.pi / _VIEWS
_Operator = Callable[[Floats], Floats]


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor, operator: _Operator, adjoint: _Operator) -> Tensor:
        context.operators = adjoint, operator
        return torch.from_numpy(operator(values.numpy(force=True))).to(values.device)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Linear.apply(gradient, *context.operators), None, None


@lru_cache(maxsize=2)
def _projector(rows: int, columns: int) -> tuple[_Operator, _Operator]:
    """From [slice, y, x] to [slice, view, bin] and back, for the middle of a scanner's field."""
    top, left, views = (_BINS - rows) // 2, (_BINS - columns) // 2, np.arange(_VIEWS)
    middle = np.s_[..., top : top + rows, left : left + columns]
    (mask := np.zeros((_BINS, _BINS), bool))[middle] = Field.disc(_BINS).mask[middle]
    lines = LineProjector(Field(mask), (views + 0.5) * np.pi / _VIEWS)

    def project(slices: Floats) -> Floats:
        (volume := np.zeros((len(slices), _BINS, _BINS), np.float32))[middle] = slices
        return np.moveaxis(lines.project(volume)[:, 0], -1, 0)

    def back_project(bins: Floats) -> Floats:
        return lines.field.unpack(lines.adjoint(np.moveaxis(bins, 0, -1)[:, None], views))[middle]

    return project, back_project


def change(activity: Tensor, more_density: Tensor) -> Tensor:
    """What is added to the corrected image `activity` [scan, z, y, x], at about a scanner's resolution."""
    project, back_project = _projector(*activity.shape[2:])
    counts, paths = (_Linear.apply(one.flatten(0, 1), project, back_project) for one in (activity, more_density))
    rise = counts * torch.expm1((paths * float(water_mu_per_cm(511) * VOXEL_MM / 10)).clamp(max=1.5))
    with torch.autocast(rise.device.type, enabled=False):
        filtered = rise @ torch.from_numpy(_RAMP).to(rise)
    added = blur(_Linear.apply(filtered, back_project, project).reshape(activity.shape), 0.7, 0.6, 0.6)
    smooth = blur(activity, 0.7, 0.7, 0.7)
    return added * smooth / (smooth + 0.35 * blur(smooth, 5, 5) + 1e-20)  # Multiplicative updates leave the cold cold.


def revised_field(image: Tensor, log_field: Tensor, more_density: Tensor) -> Tensor:
    """The log of the correction field [scan, z, y, x], after the density behind it has changed."""
    corrected = image * log_field.exp()
    smooth = blur(corrected, 0.7, 0.7, 0.7)
    floored = smooth + 0.15 * smooth.mean(dim=(2, 3), keepdim=True) + 1e-10
    return log_field + torch.log((1 + change(corrected, more_density) * smooth / floored**2).clamp(0.25, 4))
