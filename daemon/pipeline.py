"""The one path from a routed series to files, which `serve`, `process` and `demo` share."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

from pydicom import Dataset, dcmwrite

from photopeak.core.dicom import tags
from photopeak.daemon.engines import pet, spect
from photopeak.daemon.engines.work import Request, Work

_ENGINES = {"spect": spect, "pet": pet}


def assess(request: Request) -> str:
    """What the route's engine makes of the series, without the heavy work. Raises if it would refuse it."""
    return _ENGINES[str(request.route.engine)].assess(request)


def prepare(request: Request) -> list[Work]:
    return _ENGINES[str(request.route.engine)].prepare(request)


def save(datasets: Sequence[Dataset], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.dcm" for number in range(1, len(datasets) + 1)]
    for dataset, path in zip(datasets, paths, strict=True):
        with tags.parsing("A tag of the source series"):
            dcmwrite(encoded := BytesIO(), dataset, enforce_file_format=True)
        path.write_bytes(encoded.getbuffer())
    return paths
