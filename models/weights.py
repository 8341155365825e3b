"""Weight files: safetensors whose metadata say which model they are for and how they were made."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from photopeak.core.errors import InputError

SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Model:
    """A trained network, ready to run."""

    name: str
    sha256: str
    network: nn.Module


def write(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Replace `path` in one step, so that an interrupted run leaves the old file whole."""
    plain = {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
    partial = path.with_name(path.name + ".partial")
    partial.write_bytes(save(plain, {"photopeak": json.dumps(record, sort_keys=True)}))
    partial.replace(path)


def halved(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """With the kernels in half precision. Batch statistics need the full range."""
    return {name: value.half() if value.ndim >= 4 else value for name, value in tensors.items()}


def read(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            return file.get_tensors(), json.loads((file.metadata() or {})["photopeak"])
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{path} is not a Photopeak weights file: give one made by `photopeak train`.") from error


def shapes(tensors: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: value.shape for name, value in tensors.items()}


def restore(network: Any, name: str, path: Path, *, narrowed: bool = False) -> nn.Module:
    """The network with these weights. If it is only to be run it may be `narrowed` to the channels that they fill."""
    tensors, record = read(path)
    if record.get("model") == name and hasattr(network, "migrated"):
        network = network.as_wide_as(tensors) if narrowed else network
        tensors = network.migrated(tensors)
    if record.get("model") != name or shapes(network.state_dict()) != shapes(tensors):
        raise InputError(f"{path} does not hold weights for this release's '{name}' model: train them again.")
    network.load_state_dict(tensors)
    return network


def channels_last(network: nn.Module) -> None:
    solid = any(isinstance(layer, nn.Conv3d) for layer in network.modules())
    network.to(memory_format=torch.channels_last_3d if solid else torch.channels_last)


@lru_cache(maxsize=8)
def load(name: str, build: Callable[[], nn.Module], path: Path | None = None) -> Model:
    """The model `name`, with its shipped weights or those at `path`."""
    path = path or SHIPPED / f"{name}.safetensors"
    network = restore(build(), name, path, narrowed=True)
    channels_last(network.eval().requires_grad_(False))
    return Model(name, hashlib.sha256(path.read_bytes()).hexdigest(), network)
