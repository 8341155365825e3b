"""Which routes a series takes."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from pydicom.datadict import keyword_dict

from photopeak.config import loading
from photopeak.config.rules import SENDER
from photopeak.config.settings import NodeSettings, Route, Settings
from photopeak.core.dicom import tags
from photopeak.core.dicom.provenance import is_our_output
from photopeak.core.dicom.series import Series

OWN_OUTPUT = "Photopeak made this series, and never processes its own output."
_NUMBERED = re.compile(r"\(?([0-9a-fA-F]{4}), ?([0-9a-fA-F]{4})\)?")


@dataclass(frozen=True)
class Routing:
    compute: Route | None
    """The first matching route with an engine."""
    forward: Sequence[Route]
    verdicts: dict[str, str]
    """For each route, why it was or was not taken. They quote tags, so they are for the screen and not for logs."""
    own_output: bool = False


def _tag(name: str) -> int | None:
    numbered = _NUMBERED.fullmatch(name)
    return int(numbered[1] + numbered[2], 16) if numbered else keyword_dict.get(name) if name else None


def _values(header: Dataset, key: str) -> list[str]:
    found: list[object] = [header]
    for tag in map(_tag, key.split(".")):
        holders = [one for one in found if isinstance(one, Dataset) and tag is not None and tag in one]
        found = [value for one in holders for value in tags.listed(one[tag].value)]  # type: ignore[index]
    texts = (one.decode("latin-1") if isinstance(one, bytes) else str(one) for one in found)
    return [stripped for text in texts if (stripped := text.strip(" \0"))]


def route(series: Series, settings: Settings) -> Routing:
    """Routes are tried by falling priority, then in the file's order."""

    def lookup(key: str) -> list[str]:
        return tags.listed(series.sender) if key == SENDER else _values(series.header, key)

    compute, forward, verdicts = None, [], {}
    with tags.parsing("The series' header"):
        if is_our_output(series.header):
            return Routing(None, [], {one.name: OWN_OUTPUT for one in settings.routes}, own_output=True)
        for one in sorted(settings.routes, key=lambda one: -one.priority):
            verdicts[one.name] = (miss := one.match.miss(lookup)) or "matches"
            if miss is None and one.forward_to:
                forward.append(one)
            if miss is None and one.engine and compute:
                verdicts[one.name] = f"matches, but '{compute.name}' comes first and takes the series"
            elif miss is None and one.engine:
                compute = one
    return Routing(compute, forward, verdicts)


def load_settings(path: Path | None) -> Settings:
    """The config, with its rules' keys checked against the DICOM dictionary."""
    if path is None:  # With no config there is no data folder either, and so no calibration.
        return Settings(node=NodeSettings(data_dir=Path(os.devnull)))
    settings = loading.load(path)
    for number, one in enumerate(settings.routes, start=1):
        for name in (name for key in one.match.keys() if key != SENDER for name in key.split(".")):  # noqa: SIM118
            if _tag(name) is None:
                near = difflib.get_close_matches(name, [SENDER, *keyword_dict], n=1)
                remedy = f"did you mean '{near[0]}'?" if near else 'write a keyword, or a number such as "0009,108C"'
                raise loading.ConfigError(f"{path}: routes[{number}].match: '{name}' is no DICOM tag; {remedy}")
    return settings
