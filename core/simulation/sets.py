"""Training sets: folders of simulated cases, one file each."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from safetensors.numpy import save_file
from safetensors.torch import load_file

from photopeak.core.arrays import Floats, Progress, no_progress
from photopeak.core.errors import InputError
from photopeak.core.operators.field import Field
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.simulation import pet, spect
from photopeak.core.simulation.anatomy import Body, read_bodies
from photopeak.core.simulation.screening import screen_case

Case = dict[str, Floats]

_VALIDATION_EVERY = 20


def spect_case(rng: Generator, bodies: Sequence[Body], *, monte_carlo: bool = False) -> Case:
    views, pixel_mm = spect.random_scan(rng, bodies, monte_carlo=monte_carlo)
    return {"views": views.astype(np.float16), "pixel_mm": np.array(pixel_mm)}


def pet_case(rng: Generator, bodies: Sequence[Body]) -> Case:
    phantom, scanner, protocol = pet.random_study(rng, bodies)
    # A console may cut its image from a wider one.
    field_mm = rng.uniform(490, 560) if scanner.field_mm == 600 and rng.random() < 0.15 else scanner.field_mm
    image = pet.scan(rng, phantom, scanner, protocol) * Field.disc(scanner.size, field_mm / VOXEL_MM).mask
    fraction = scanner.scatter_fraction(phantom.activity, phantom.density)
    return {
        "image": image.astype(np.float16),
        "activity": phantom.activity.astype(np.float16),
        "density": phantom.density.astype(np.float16),
    } | pet_figures(scanner, field_mm, fraction, protocol.iterations * protocol.subsets, corrected=protocol.corrected)


def pet_figures(
    scanner: Scanner, field_mm: float, scatter_fraction: float, updates: float, *, corrected: bool = False
) -> Case:
    """What a PET case says of its scan."""
    figures = {"field_mm": field_mm, "tof_ps": scanner.tof_ps or np.inf, "scatter_fraction": scatter_fraction}
    figures |= {"updates": updates, "corrected": corrected}
    return {name: np.array(float(one)) for name, one in figures.items()}


_MAKERS = {"spect": spect_case, "pet": pet_case, "screen": screen_case}


def simulate(
    kind: str,
    anatomy: Path,
    folder: Path,
    *,
    cases: int,
    seed: int = 0,
    held_out: Sequence[str] = (),
    monte_carlo_every: int = 0,
    progress: Progress = no_progress,
) -> None:
    """Fill `folder` with `cases` cases, keeping those already there. Every 20th is for validation.

    Validation cases come from the `held_out` bodies, by default every sixth, and no others do. Every
    `monte_carlo_every`th SPECT case is made by Monte Carlo.
    """
    bodies = read_bodies(anatomy)
    names = [body.name for body in bodies]
    held_out = sorted(held_out or names[::-6])
    if not set(held_out) < set(names):
        raise InputError(f"Hold out some, but not all, of the bodies in {anatomy}: {', '.join(names)}.")
    recipe = {"kind": kind, "seed": seed, "bodies": names, "held_out": held_out}
    recipe |= {"monte_carlo_every": monte_carlo_every} if monte_carlo_every else {}
    made = TrainingSet(folder)
    if (folder / "set.json").exists() and made.recipe != recipe:
        raise InputError(f"{folder} holds a set made with other settings: choose another folder.")
    made.describe(recipe)
    for index in range(cases):
        validation = index % _VALIDATION_EVERY == 0
        if not made.path(index, validation=validation).exists():
            mine = [body for body in bodies if (body.name in held_out) == validation]
            slow = monte_carlo_every and (index + 1) % monte_carlo_every == 0
            make = partial(spect_case, monte_carlo=True) if slow else _MAKERS[kind]
            made.write(index, make(np.random.default_rng([seed, index]), mine), validation=validation)
        progress((index + 1) / cases)


@dataclass(frozen=True)
class TrainingSet:
    folder: Path

    @property
    def recipe(self) -> dict[str, object]:
        if not (self.folder / "set.json").is_file():
            raise InputError(f"{self.folder} is not a training set: make one with `photopeak simulate`.")
        return json.loads((self.folder / "set.json").read_bytes())

    def describe(self, recipe: Mapping[str, object]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "set.json").write_text(json.dumps(recipe))

    def path(self, index: int, *, validation: bool) -> Path:
        return self.folder / f"{'validation' if validation else 'training'}-{index:06}.safetensors"

    def write(self, index: int, case: Case, *, validation: bool) -> None:
        write_case(self.path(index, validation=validation), case)

    def paths(self, split: str) -> list[Path]:
        return sorted(self.folder.glob(f"{split}-*.safetensors"))


def write_case(path: Path, case: Case) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({name: np.require(value, requirements="C") for name, value in case.items()}, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def read_case(path: Path) -> Case:
    return {name: value.float().numpy() for name, value in load_file(path).items()}  # torch widens halves faster.
