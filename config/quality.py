"""The quality figures of a job, and the limits past which its result is flagged or held."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator

from photopeak.config.base import Table

Verdict = Literal["pass", "flag", "hold"]


@dataclass(frozen=True)
class Figure:
    label: str
    unit: str
    """As UCUM writes it."""
    warning: str
    """A word or two for the series description."""
    flag: float | None = None
    hold: float | None = None
    low_is_bad: bool = False


FIGURES = {
    "counts_per_view": Figure("Photopeak counts per view", "{counts}", "counts", flag=2000, low_is_bad=True),
    "weakest_view": Figure("Weakest view against its neighbour", "%", "dead view", flag=55, hold=30, low_is_bad=True),
    "motion": Figure("Motion between views", "mm", "motion", flag=7),
    "outside_ct": Figure("Activity outside the CT's body", "%", "CT offset", flag=3),
    "fit_error": Figure("Misfit to the measured views", "%", "fit", flag=20),
    "synthesis_error": Figure("Synthesis error on withheld views", "%", "synthesis", flag=35),
    "resimulation_error": Figure("Misfit of the re-simulated input", "%", "fit", flag=12, hold=25),
    "halo": Figure("Tissue that is blacked out", "%", "halo", flag=5),
    "outline_counts": Figure(
        "Counts a slice that show the body's outline", "{counts}", "counts", flag=30_000, hold=10_000, low_is_bad=True
    ),
    "scatter_mismatch": Figure("The image's scatter against the header's", "%", "scatter", hold=90),
    "tof_mismatch": Figure("The image's time of flight against the header's", "%", "TOF", hold=75),
    "mass_of_weight": Figure("Mass in view against the patient's weight", "%", "mass", flag=115, hold=160),
    "activity_of_dose": Figure("Activity in view against the injected dose", "%", "activity", flag=105, hold=140),
    "mean_suv": Figure("Mean SUV of the body in view", "g/mL", "activity", flag=0.25, hold=0.1, low_is_bad=True),
    "departure": Figure("Largest region unlike the CT-corrected series", "mL", "unlike CTAC", flag=250),
}

_REMEDIES = {
    "weakest_view": "Check the camera's heads, and scan again.",
    "resimulation_error": "Check that it was reconstructed by OSEM with no attenuation correction.",
    "outline_counts": "Scan for longer, or correct by CT.",
    "scatter_mismatch": "Set the route's pet.scatter_subtracted to what the console does.",
    "tof_mismatch": "Check the series' ReconstructionMethod and the route's pet.time_of_flight.",
    "mass_of_weight": "Check the patient's weight.",
    "activity_of_dose": "Check the dose, its time and the calibration.",
    "mean_suv": "Check the dose, the weight and the calibration.",
}
"""For the figures that hold a result by default."""


class Limits(Table):
    """A site's limits for one figure. A limit that is left out is switched off."""

    flag: float | None = None
    hold: float | None = None


def _known(limits: dict[str, Limits]) -> dict[str, Limits]:
    if unknown := limits.keys() - FIGURES.keys():
        raise ValueError(f"'{min(unknown)}' is no quality figure; use one of {', '.join(FIGURES)}")
    return limits


SiteLimits = Annotated[dict[str, Limits], AfterValidator(_known)]


@dataclass(frozen=True)
class Finding:
    name: str
    value: float
    verdict: Verdict
    limit: float | None
    """The limit that it is past, or else the nearest."""

    @property
    def figure(self) -> Figure:
        return FIGURES[self.name]

    def show(self, value: float) -> str:
        unit = {"{counts}": "", "%": "%"}.get(self.figure.unit, f" {self.figure.unit}")
        return f"{value:,.{0 if abs(value) >= 100 else 2 if 0 < abs(value) < 1 else 1}f}{unit}"

    def __str__(self) -> str:
        side = "under" if self.figure.low_is_bad else "over"
        past = f", {side} the limit of {self.show(self.limit)}" if self.verdict != "pass" and self.limit else ""
        return f"{self.figure.label}: {self.show(self.value)}{past}."


def why_held(findings: Iterable[Finding]) -> str | None:
    return " ".join(f"{one} {_REMEDIES.get(one.name, '')}".strip() for one in findings if one.verdict == "hold") or None


def judge(values: dict[str, float], site: dict[str, Limits]) -> list[Finding]:
    findings = []
    for name in (name for name in FIGURES if name in values):
        limits, value = site.get(name, FIGURES[name]), round(values[name], 2)
        levels: list[tuple[Verdict, float | None]] = [("hold", limits.hold), ("flag", limits.flag)]
        for verdict, limit in levels:
            if limit is not None and not (value >= limit if FIGURES[name].low_is_bad else value <= limit):
                findings.append(Finding(name, value, verdict, limit))
                break
        else:
            findings.append(Finding(name, value, "pass", limits.hold if limits.flag is None else limits.flag))
    return findings
