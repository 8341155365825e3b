"""Finding the series in the paths that a command was given."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from photopeak.config.settings import Settings
from photopeak.core.dicom import pet
from photopeak.core.dicom.series import Series, collect, walk
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.spect.interfile import is_header
from photopeak.daemon import routing
from photopeak.daemon.engines import spect
from photopeak.daemon.engines.spect_plan import Plan
from photopeak.daemon.engines.work import Request


@dataclass(frozen=True)
class Inputs:
    series: list[Series]
    interfiles: list[Path]
    unreadable: list[str]
    """Each names a file and says what is wrong with it."""

    def request(self, series: Series, settings: Settings) -> Request:
        """What the route that takes `series` would give its engine. Raises if none does."""
        found = routing.route(series, settings)
        if found.compute is None:
            raise Unrouted(routing.OWN_OUTPUT if found.own_output else "No route with an engine matches it.")
        return Request(series, [other for other in self.series if series.is_related(other)], found.compute, settings)

    def uncorrected_pet(self, settings: Settings) -> list[Request]:
        requests = []
        for series in sorted((one for one in self.series if one.modality == "PT"), key=lambda one: one.uid):
            with naming(series), suppress(NotApplicable):
                pet.check_whole_and_uncorrected(series)
                requests.append(self.request(series, settings))
        if not requests:
            raise InputError("The input holds no uncorrected PET that a route takes. `photopeak inspect` says why.")
        return requests

    def only_spect_scan(self, settings: Settings) -> Plan:
        plans = [
            one
            for series in self.series
            if series.modality == "NM"
            for one in spect.plans(self.request(series, settings))
        ]
        plans += [spect.plan_interfile(path, settings) for path in self.interfiles]
        if (count := len({one.fingerprint for one in plans})) != 1:
            raise InputError(f"The input holds {count} SPECT scans. Give just one scan's projections and CT.")
        return plans[0]


class Unrouted(NotApplicable):
    pass


def gather(paths: Sequence[Path], sender: str | None) -> Inputs:
    files = list(dict.fromkeys(walk(paths)))
    series, problems = collect(files)
    for one in series:
        one.sender = sender
    inputs = Inputs(series, list(filter(is_header, files)), [f"{path}: {why}" for path, why in problems.items()])
    if not series and not inputs.interfiles:
        nothing = f"No DICOM or Interfile data is in {', '.join(map(str, paths))}. Give a scan's files or their folder."
        raise InputError(next(iter(inputs.unreadable), nothing))
    return inputs


def label(series: Series) -> str:
    paths = list(series.paths.values())
    return f"{series.modality or 'Series'} in {paths[0] if len(paths) == 1 else paths[0].parent}"


@contextmanager
def naming(series: Series) -> Iterator[None]:
    """Make a refusal say which of several series it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label(series)}: {error}") from error
