"""The training loop: seeded, and resumable at any round."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import nn

from photopeak.core.errors import InputError
from photopeak.core.simulation.sets import TrainingSet, read_case
from photopeak.models import weights
from photopeak.models.optimiser import Optimiser
from photopeak.models.task import Batch, Task

RATE = 3e-3
_ROUNDS_PER_CHECKPOINT = 25


@dataclass(frozen=True)
class Report:
    round: int
    training_loss: float
    validation_loss: float | None


def _batches(task: Task, rng: Generator, paths: Sequence[Path], device: torch.device) -> Iterator[Batch]:
    """Fresh samples of each case, shuffled together."""
    samples = [task.sample(rng, read_case(path)) for path in paths]
    pool = {name: torch.from_numpy(np.concatenate([one[name] for one in samples])) for name in samples[0]}
    order = torch.from_numpy(rng.permutation(len(next(iter(pool.values())))))
    for chosen in order.split(task.batch_size):
        yield {name: values[chosen].to(device) for name, values in pool.items()}


def _validation_loss(task: Task, network: nn.Module, paths: Sequence[Path], device: torch.device) -> float:
    batches = _batches(task, np.random.default_rng(0), paths[:64], device)
    with torch.no_grad():
        return float(np.mean([task.loss(network.eval(), batch).item() for batch in batches]))


def validate(task: Task, data: Path, path: Path) -> float:
    """The loss of the weights at `path` on a set's validation cases."""
    weights.restore(network := task.network(), task.name, path)
    return _validation_loss(task, network, TrainingSet(data).paths("validation"), torch.device("cpu"))


def _schedule(fraction: float) -> float:
    """A short warm-up, a plateau, then a straight fall."""
    return min(fraction / 0.01, 1, (1 - fraction) / 0.7 + 0.01)


def train(
    task: Task,
    data: Path,
    out: Path,
    *,
    rounds: int,
    seed: int = 0,
    rate: float = RATE,
    start_from: Path | None = None,
    report: Callable[[Report], None] = lambda report: None,
) -> None:
    """Train for `rounds` and write the weights to `out`. A stopped run goes on from the checkpoint beside `out`."""
    cases = TrainingSet(data)
    recipe, training, validation = cases.recipe, cases.paths("training"), cases.paths("validation")
    if recipe["kind"] != task.kind or not training or not validation:
        raise InputError(f"{data} holds too few {task.kind} cases: fill it with `photopeak simulate {task.kind}`.")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(seed)
    network = task.network()
    if start_from is not None:
        weights.restore(network, task.name, start_from)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = Optimiser(network)

    run = {"model": task.name, "set": recipe, "cases": len(training), "rounds": rounds, "seed": seed, "rate": rate}
    done, step, seconds = 0, 0, 0.0
    checkpoint = out.with_name(out.name + ".checkpoint")
    if checkpoint.exists():
        tensors, record = weights.read(checkpoint)
        if record["run"] != run:
            raise InputError(f"{checkpoint} is from a run with other settings: repeat those, or delete it.")
        done, step, seconds = record["done"], record["step"], record["cpu_seconds"]
        for name, value in (network.state_dict() | optimiser.state).items():
            value.copy_(tensors[name])
    out.parent.mkdir(parents=True, exist_ok=True)
    began = time.process_time() - seconds

    for number in range(done + 1, rounds + 1):
        rng, losses = np.random.default_rng([seed, number]), []
        chosen = [training[i] for i in rng.integers(len(training), size=task.cases_per_round)]
        for batch in _batches(task, rng, chosen, device):
            (loss := task.loss(network.train(), batch)).backward()
            optimiser.step(rate * _schedule(number / rounds), step := step + 1)
            losses.append(loss.item())
        score = None
        if number % _ROUNDS_PER_CHECKPOINT == 0 or number == rounds:
            score = _validation_loss(task, network, validation, device)
            place = {"done": number, "step": step, "cpu_seconds": round(time.process_time() - began)}
            weights.write(out, network.state_dict(), run | place | {"validation_loss": score})
            weights.write(checkpoint, network.state_dict() | optimiser.state, {"run": run} | place)
        report(Report(number, float(np.mean(losses)), score))
    checkpoint.unlink(missing_ok=True)
