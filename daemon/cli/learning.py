"""`simulate` and `train`."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from photopeak.core.errors import InputError
from photopeak.core.simulation import sets
from photopeak.daemon.cli import console
from photopeak.models import training, weights
from photopeak.models.baselines import highresnet, paper_unet
from photopeak.models.density.task import DENSITY
from photopeak.models.screen.task import SCREEN
from photopeak.models.task import Task
from photopeak.models.views.task import VIEWS

_TASKS = (VIEWS, DENSITY, SCREEN, highresnet.HIGHRESNET, *paper_unet.TASKS)
_FINE_TUNING_RATE = 3e-4


def simulate(
    kind: str, anatomy: Path, out: Path, cases: int, held_out: Sequence[str], seed: int, monte_carlo_every: int = 0
) -> None:
    with console.bar("Simulating") as progress:
        sets.simulate(
            kind,
            anatomy,
            out,
            cases=cases,
            seed=seed,
            held_out=held_out,
            monte_carlo_every=monte_carlo_every,
            progress=progress,
        )
    console.out.print(f"{out} holds {cases} {kind} cases.")


def train(
    kind: str,
    model: str | None,
    data: Path,
    out: Path,
    rounds: int | None,
    start_from: Path | None,
    seed: int,
    batch: int | None = None,
    config: Path | None = None,
    rate: float | None = None,
) -> None:
    """A folder that is no simulated set is searched for the site's own scans, to fine-tune on."""
    tasks = {task.name: task for task in _TASKS if task.kind == kind}
    if (task := tasks.get((model or next(iter(tasks))).lower())) is None:
        raise InputError(f"--model must be one of {', '.join(tasks)}.")
    if rate is not None and not 0 < rate <= 0.1:
        raise InputError("--rate must be over 0, and at most 0.1.")
    if batch is not None:
        task = replace(
            task, batch_size=batch, cases_per_round=math.ceil(task.cases_per_round * batch / task.batch_size)
        )
    if (data / "set.json").exists():
        _run(task, data, out, rounds or task.rounds, seed, start_from, rate or training.RATE / (2 if start_from else 1))
    elif kind == SCREEN.kind:
        raise InputError(f"{data} is not a training set: make one with `photopeak simulate screen`.")
    else:
        shipped = weights.SHIPPED / f"{task.name}.safetensors"
        start_from = start_from or (shipped if shipped.exists() else None)
        rate = rate or (_FINE_TUNING_RATE if start_from else training.RATE)
        _fine_tune(task, data, out, rounds or task.fine_tuning_rounds, seed, start_from, rate, config)
    console.out.print(f"Wrote {out}")


def _fine_tune(
    task: Task, data: Path, out: Path, rounds: int, seed: int, start_from: Path | None, rate: float, config: Path | None
) -> None:
    """`out` may hold a model that is in use, so it is replaced only by weights that have proved better."""
    from photopeak.daemon import routing, site_sets

    settings, trial = routing.load_settings(config), out.with_name(f"{out.name}.trial")
    with tempfile.TemporaryDirectory() as scratch:
        with console.bar("Reading scans") as progress:
            left_out = site_sets.build(task, [data], settings, cases := Path(scratch), progress)
        for reason in left_out:
            console.err.print(console.printable(f"Left out: {reason}"))
        before = training.validate(task, cases, start_from) if start_from else math.inf
        _run(task, cases, trial, rounds, seed, start_from, rate)
        after = training.validate(task, cases, trial)
    change = f"went from {before:.4f} to" if start_from else "is"
    figures = f"The loss on the patients kept for validation {change} {after:.4f}."
    if not after < before:
        trial.unlink()
        raise InputError(f"{figures} That is no better, so no weights were kept. Give more patients.")
    trial.replace(out)
    console.out.print(figures)


def _run(task: Task, data: Path, out: Path, rounds: int, seed: int, start_from: Path | None, rate: float) -> None:
    with console.bar("Training") as progress:

        def report(one: training.Report) -> None:
            progress(one.round / one.rounds)
            if one.validation_loss is not None:
                console.err.print(
                    f"{one.model}, round {one.round}: loss {one.training_loss:.4f}, held out {one.validation_loss:.4f}"
                )

        training.train(task, data, out, rounds=rounds, seed=seed, rate=rate, start_from=start_from, report=report)
