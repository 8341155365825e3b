"""The one path from a routed series to files, which `serve`, `process` and `demo` share."""

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from pydicom import Dataset, dcmwrite

from photopeak.core.arrays import Progress
from photopeak.core.dicom import tags
from photopeak.daemon.engines import pet, spect
from photopeak.daemon.engines.work import Request, Result, Work

_ENGINES = {"spect": spect, "pet": pet}


def assess(request: Request) -> str:
    """What the route's engine makes of the series, without the heavy work. Raises if it would refuse it."""
    return _ENGINES[str(request.route.engine)].assess(request)


def prepare(request: Request) -> list[Work]:
    works = _ENGINES[str(request.route.engine)].prepare(request)
    return [_reporting(work) for work in works] if request.route.report else works


def _reporting(work: Work) -> Work:
    """The same work, with its QC picture and figures as two more series."""

    def run(progress: Progress) -> Result:
        from matplotlib.image import imread

        from photopeak.core.dicom import reports
        from photopeak.daemon import pictures

        result = work.run(progress)
        images = next(iter(result.series.values()))
        rgb = np.rint(255 * imread(BytesIO(pictures.draw(result.sheet, result.findings)))[..., :3]).astype(np.uint8)
        figures = [
            reports.Measurement(one.name, one.figure.label, one.value, one.figure.unit, one.verdict)
            for one in result.findings
        ]
        more = {
            "qc-picture": [reports.secondary_capture(rgb, images[0], result.provenance)],
            "qc-figures": [reports.structured_report(figures, images, result.provenance)],
        }
        return replace(result, series={**result.series, **more})

    return Work(work.fingerprint, run)


def save(datasets: Sequence[Dataset], folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.dcm" for number in range(1, len(datasets) + 1)]
    for dataset, path in zip(datasets, paths, strict=True):
        with tags.parsing("A tag of the source series"):
            dcmwrite(encoded := BytesIO(), dataset, enforce_file_format=True)
        path.write_bytes(encoded.getbuffer())
    return paths
