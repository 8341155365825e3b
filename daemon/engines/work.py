"""What an engine is given, and what it gives back."""

import hashlib
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydicom import Dataset

from photopeak.config.quality import Finding, why_held
from photopeak.config.settings import Route, Settings
from photopeak.core.arrays import Progress
from photopeak.core.dicom import tags
from photopeak.core.dicom.building import VERSION
from photopeak.core.dicom.provenance import Provenance
from photopeak.core.dicom.series import Series
from photopeak.core.volume import Volume
from photopeak.daemon.engines.sheet import Sheet

# A study sent again with one of these put right deserves a new result.
_CORRECTABLE = ("StudyInstanceUID", "SOPInstanceUID", "PatientID", "PatientName", "AccessionNumber", "PatientWeight")


@dataclass(frozen=True)
class Request:
    series: Series
    related: Sequence[Series]
    """The other series of its study or frame of reference."""
    route: Route
    settings: Settings
    quiet_s: float = math.inf
    """How long ago the last of them arrived. Infinite when no more can come."""


class NotYet(Exception):
    """Something that the result needs may still arrive."""

    def __init__(self, reason: str, quiet_s: float) -> None:
        super().__init__(reason)
        self.quiet_s = quiet_s
        """How long the study must have been quiet before the engine does without."""


@dataclass(frozen=True)
class Result:
    series: Mapping[str, Sequence[Dataset]]
    """By the name of the output."""
    volume: Volume
    provenance: Provenance
    findings: Sequence[Finding]
    sheet: Sheet
    seconds: Mapping[str, float]

    @property
    def hold(self) -> str | None:
        """Why the result must not go out until someone has looked at it."""
        return why_held(self.findings)


def flagged(provenance: Provenance, findings: Sequence[Finding]) -> Provenance:
    """The provenance, with each quality figure that is past its limit."""
    past = sorted((one for one in findings if one.verdict != "pass"), key=lambda one: one.verdict != "hold")
    notes = [*map(str, past), *provenance.notes]
    return replace(provenance, notes=notes, warnings=[one.figure.warning for one in past])


@dataclass(frozen=True)
class Work:
    fingerprint: str
    """The same for the same inputs and settings, so that no result is made twice."""
    run: Callable[[Progress], Result]


def fingerprint(headers: Sequence[Dataset], *rest: Any) -> str:
    """A digest of the source images' identity, and of arrays and plain values."""

    def digest(value: Any) -> str:
        return hashlib.sha256(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()).hexdigest()

    identities = sorted([tags.text(header, keyword) for keyword in _CORRECTABLE] for header in headers)
    return digest(json.dumps([VERSION, identities, rest], sort_keys=True, default=digest))
