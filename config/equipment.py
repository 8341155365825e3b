"""Isotopes, cameras and their collimators, and PET scanners."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated

from pydantic import Field, PositiveFloat

from photopeak.config.base import Table, Texts, fits

Energies = tuple[Annotated[float, Field(ge=60, le=600)], ...]


class Isotope(Table):
    element: str = ""
    half_life_hours: PositiveFloat
    lines_kev: Energies = Field(min_length=1)
    peaks_kev: Energies = ()
    """The lines reconstructed by default; all of them if empty."""
    emissions: tuple[tuple[Annotated[float, Field(ge=60, le=750)], Annotated[float, Field(gt=0, le=2)]], ...] = ()
    """Its gamma lines in keV, each with its photons per decay. ESSE and the Monte Carlo simulator need them."""


class CollimatorEntry(Table):
    hole_mm: float = Field(gt=0, le=10)
    septa_mm: float = Field(0, ge=0, le=10)
    """Only the Monte Carlo simulator needs it."""
    length_mm: float = Field(ge=15, le=150)
    up_to_kev: PositiveFloat = 600
    aliases: Texts = ()


class Camera(Table):
    manufacturer: Texts
    model: Texts = ("*",)
    unsupported: str | None = None
    """What the camera is, if it is no rotating parallel-hole one."""
    intrinsic_fwhm_mm: float = Field(3.8, ge=1, le=10)
    merged_heads: int = Field(1, ge=1, le=3)
    """How many heads acquired at once when a file lists just one detector."""
    axis_below_table: bool = False
    """Whether a position of (0, 0, z) means that the axis lies at y = -TableHeight."""
    collimators: dict[str, CollimatorEntry] = {}

    def collimator_named(self, name: str) -> str | None:
        wanted = _letters(name)
        return next(
            (key for key, one in self.collimators.items() if wanted in map(_letters, (key, *one.aliases))), None
        )


class PetScanner(Table):
    model: Texts
    tof_ps: float | None = Field(None, ge=150, le=750)
    """Its timing resolution, FWHM."""
    length_mm: float | None = Field(None, ge=100, le=2500)
    """Its axial field of view."""
    diameter_mm: float | None = Field(None, ge=500, le=1200)
    """Of its ring of detectors."""
    acceptance_deg: float | None = Field(None, ge=5, le=90)
    """The steepest line that it reconstructs, if it leaves any out."""
    ring_mm: float | None = Field(None, ge=1, le=10)
    """How far apart its rings of crystals are, if each scan's header gives the acceptance as a number of them."""


class Equipment(Table):
    isotopes: dict[str, Isotope] = {}
    cameras: dict[str, Camera] = {}
    pet_scanners: dict[str, PetScanner] = {}

    def pet_scanner(self, model: str) -> PetScanner:
        """With each key from the first entry that matches and has it."""
        entries = [one for one in self.pet_scanners.values() if fits(model, one.model)]
        keys = {key: value for one in entries[::-1] for key, value in one if value is not None}
        return PetScanner.model_validate({"model": "*"} | keys)

    def cameras_like(self, manufacturer: str, model: str) -> dict[str, Camera]:
        """Every entry that matches, the most specific first."""
        return {
            name: camera
            for name, camera in self.cameras.items()
            if fits(manufacturer, camera.manufacturer) and fits(model, camera.model)
        }

    def isotope_named(self, text: str) -> str | None:
        """The isotope that a name such as "^177^Lutetium" or "Tc99m" means."""
        words = set(re.findall(r"\d+|[a-z]+", re.sub(r"(?<=\d)m(?!o)", "", text.casefold())))
        for name, isotope in self.isotopes.items():
            own = set(re.findall(r"\d+|^[a-z]+", name.casefold()))
            numbers = {word for word in own if word.isdigit()}
            if name == text or (numbers and numbers <= words and words & (own - numbers | {isotope.element})):
                return name
        return None


def _letters(name: str) -> str:
    return re.sub(r"\W|_", "", name).casefold()


@cache
def built_in() -> Equipment:
    return Equipment.model_validate(tomllib.loads(files(__package__).joinpath("equipment.toml").read_text("utf-8")))
