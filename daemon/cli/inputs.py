"""Finding the series in the paths that a command was given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from photopeak.config.settings import Settings
from photopeak.core.dicom.series import Series, collect, walk
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.spect.interfile import is_header
from photopeak.daemon import logs, routing
from photopeak.daemon.cli.console import printable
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


class Unrouted(NotApplicable):
    pass


def gather(paths: Sequence[Path], sender: str | None) -> Inputs:
    logs.hush_libraries()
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
    return printable(f"{series.modality or 'Series'} in {paths[0] if len(paths) == 1 else paths[0].parent}")
