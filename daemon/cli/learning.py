"""`simulate` and `train`."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from photopeak.core.errors import InputError
from photopeak.core.simulation import sets
from photopeak.daemon.cli import console
from photopeak.models import training, weights
from photopeak.models.density.task import DENSITY
from photopeak.models.task import Task
from photopeak.models.views.task import VIEWS

_TASKS = {task.kind: task for task in (VIEWS, DENSITY)}
_FINE_TUNING_RATE = 3e-4


def simulate(kind: str, anatomy: Path, out: Path, cases: int, held_out: Sequence[str], seed: int) -> None:
    with console.bar("Simulating") as progress:
        sets.simulate(str(kind), anatomy, out, cases=cases, seed=seed, held_out=held_out, progress=progress)
    console.out.print(f"{out} holds {cases} {kind} cases.")


def train(kind: str, data: Path, out: Path, rounds: int | None, start_from: Path | None, seed: int) -> None:
    """A folder that is no simulated set is searched for the site's own scans, to fine-tune on."""
    task = _TASKS[kind]
    if (data / "set.json").exists():
        _run(task, data, out, rounds or 1500, seed, start_from, training.RATE / (2 if start_from else 1))
    else:
        from photopeak.daemon import site_sets

        start_from = start_from or weights.SHIPPED / f"{task.name}.safetensors"
        with tempfile.TemporaryDirectory() as scratch:
            with console.bar("Reading scans") as progress:
                left_out = site_sets.build(task.kind, [data], Path(scratch), progress)
            for reason in left_out:
                console.err.print(console.printable(f"Left out: {reason}"))
            before = training.validate(task, Path(scratch), start_from)
            _run(task, Path(scratch), out, rounds or 100, seed, start_from, _FINE_TUNING_RATE)
            after = training.validate(task, Path(scratch), out)
        figures = f"The loss on the patients kept for validation went from {before:.4f} to {after:.4f}."
        if not after < before:
            out.unlink()
            raise InputError(f"{figures} That is no better, so no weights were kept. Give more patients.")
        console.out.print(figures)
    console.out.print(f"Wrote {out}")


def _run(task: Task, data: Path, out: Path, rounds: int, seed: int, start_from: Path | None, rate: float) -> None:
    with console.bar("Training") as progress:

        def report(one: training.Report) -> None:
            progress(one.round / one.rounds)
            if one.validation_loss is not None:
                console.err.print(
                    f"{one.model}, round {one.round}: loss {one.training_loss:.4f}, validation {one.validation_loss:.4f}"
                )

        training.train(task, data, out, rounds=rounds, seed=seed, rate=rate, start_from=start_from, report=report)
