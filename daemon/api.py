"""The engines as Python calls."""

from pathlib import Path
from typing import Any

from photopeak.config.settings import SpectOptions
from photopeak.core.arrays import Progress, no_progress
from photopeak.daemon import routing
from photopeak.daemon.engines import spect
from photopeak.daemon.engines.work import Result
from photopeak.daemon.inputs import gather


def reconstruct_spect(
    *paths: Path | str, config: Path | str | None = None, progress: Progress = no_progress, **options: Any
) -> Result:
    """Reconstruct the one SPECT scan in these files and folders, with its CT if that is among them.

    `options` are those of a route's `spect` table, and override what `config` sets.
    """
    settings = routing.load_settings(None if config is None else Path(config))
    routes = [
        route.model_copy(update={"spect": SpectOptions.model_validate(dict(route.spect) | options)})
        for route in settings.routes
    ]
    settings = settings.model_copy(update={"routes": tuple(routes)})
    inputs = gather([Path(path) for path in paths], sender=None)
    return spect.work_for(inputs.only_spect_scan(settings)).run(progress)
