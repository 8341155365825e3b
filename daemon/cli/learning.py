"""`simulate` and `train`."""

from collections.abc import Sequence
from pathlib import Path

from photopeak.core.simulation import sets
from photopeak.daemon.cli import console
from photopeak.models import training
from photopeak.models.density.task import DENSITY
from photopeak.models.views.task import VIEWS


def simulate(kind: str, anatomy: Path, out: Path, cases: int, held_out: Sequence[str], seed: int) -> None:
    with console.bar("Simulating") as progress:
        sets.simulate(str(kind), anatomy, out, cases=cases, seed=seed, held_out=held_out, progress=progress)
    console.out.print(f"{out} holds {cases} {kind} cases.")


def train(kind: str, data: Path, out: Path, rounds: int, start_from: Path | None, seed: int) -> None:
    with console.bar("Training") as progress:

        def report(one: training.Report) -> None:
            progress(one.round / rounds)
            if one.validation_loss is not None:
                console.err.print(
                    f"Round {one.round}: loss {one.training_loss:.4f}, validation {one.validation_loss:.4f}"
                )

        task = VIEWS if kind == VIEWS.kind else DENSITY
        training.train(task, data, out, rounds=rounds, seed=seed, start_from=start_from, report=report)
    console.out.print(f"Wrote {out}")
