"""What the training loop needs to know about a model."""

from collections.abc import Callable
from dataclasses import dataclass

from numpy.random import Generator
from torch import Tensor, nn

from photopeak.core.arrays import Floats
from photopeak.core.simulation.sets import Case

Samples = dict[str, Floats]
"""Arrays whose first axis is the sample."""
Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Task:
    name: str
    """The model's name, as provenance gives it."""
    kind: str
    """The kind of training set that it learns from."""
    network: Callable[[], nn.Module]
    sample: Callable[[Generator, Case], Samples]
    loss: Callable[[nn.Module, Batch], Tensor]
    cases_per_round: int
    batch_size: int
