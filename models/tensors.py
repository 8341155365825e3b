"""Small tensor tools."""

from functools import lru_cache

import torch
from torch import Tensor

from photopeak.core.arrays import gaussian_matrix


@lru_cache(maxsize=256)
def _gaussian(size: int, sigma: float, device: torch.device) -> Tensor:
    return torch.from_numpy(gaussian_matrix(size, sigma)).to(device)


def blur(values: Tensor, *sigmas: float) -> Tensor:
    """As `core.arrays.blur`, with gradients, on any device, and always in single precision."""
    with torch.autocast(values.device.type, enabled=False):
        for axis, sigma in enumerate(sigmas, start=-len(sigmas)):
            matrix, shape = _gaussian(values.shape[axis], sigma, values.device), values.shape
            values = values @ matrix.T if axis == -1 else (matrix @ values.flatten(axis + 1)).view(shape)
    return values
