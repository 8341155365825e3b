"""Reading a training set's cases in the form that a task samples them."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from photopeak.core.simulation.sets import read_case, write_case
from photopeak.models.task import Task

_SHARE_OF_GPU = 0.55
"""Of its memory. Cases stay there until they fill this much, since a GPU learns from one faster than it is read."""


class Reader:
    """Adds the first stage's results to each case. Those are worked out once, and kept in a folder of the set."""

    def __init__(self, task: Task, network: nn.Module) -> None:
        self._task, self._network, self.device = task, network, next(network.parameters()).device
        self._held: dict[Path, dict[str, Any]] = {}
        self._room = _SHARE_OF_GPU * torch.cuda.mem_get_info()[0] if self.device.type == "cuda" else 0
        if task.first_stage is not None:
            values = network.get_submodule(task.first_stage.task.name).state_dict().values()
            digest = hashlib.sha256(b"".join(value.cpu().numpy().tobytes() for value in values)).hexdigest()
            self._folder = f"{task.name}-{digest[:12]}"

    def __call__(self, path: Path) -> dict[str, Any]:
        if path in self._held:
            return self._held[path]
        if not self._task.whole_scans:
            return {name: one for file in self._files(path) for name, one in read_case(file).items()}
        stored = {name: one for file in self._files(path) for name, one in load_file(file).items()}
        case = {name: one.to(self.device) if one.ndim else one.numpy().copy() for name, one in stored.items()}
        if self._room > 0:
            self._held[path] = case
            self._room -= sum(one.nbytes for one in stored.values())
        return case

    def _files(self, path: Path) -> list[Path]:
        if (stage := self._task.first_stage) is None:
            return [path]
        if not (kept := path.parent / self._folder / path.name).exists():
            write_case(kept, stage.results(self._network, read_case(path)))
        return [path, kept]
