"""`inspect`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from photopeak.config.settings import Settings
from photopeak.core.dicom import pet, suv, tags
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError
from photopeak.daemon import pipeline, routing
from photopeak.daemon.cli import console
from photopeak.daemon.engines import spect
from photopeak.daemon.inputs import Inputs, Unrouted, gather, label


def inspect(paths: Sequence[Path], config: Path | None, *, as_json: bool, sender: str | None) -> None:
    settings, inputs = routing.load_settings(config), gather(paths, sender)
    reports = [_series(inputs, one, settings) for one in inputs.series]
    reports += [_interfile(path, settings) for path in inputs.interfiles]
    for problem in inputs.unreadable:
        console.err.print(console.printable(f"Unreadable: {problem}"))
    if as_json:
        print(json.dumps(reports, indent=2))
        return
    for report in reports:
        whole = {True: "complete", False: "incomplete", None: "not countable"}[report["complete"]]
        lines = [
            f"{report['source']}: {report['objects']} object(s), {whole}",
            f"  {report['engine'] or 'no'} engine: {report['reason']}",
            *([f"  SUVmax {report['suv_max']:.2f}"] if report.get("suv_max") is not None else []),
            *(f"  route {name}: {verdict}" for name, verdict in report["routes"].items()),
        ]
        console.out.print("\n".join(map(console.printable, lines)))


def _blank(source: str, modality: str, objects: int) -> dict[str, Any]:
    report = {"source": source, "modality": modality, "objects": objects, "complete": None, "engine": None}
    return report | {"route": None, "reason": "", "routes": {}}


def _series(inputs: Inputs, series: Series, settings: Settings) -> dict[str, Any]:
    report = _blank(label(series), series.modality, len(series.paths)) | {"series_uid": series.uid}
    if series.modality == "PT":
        report |= {"attenuation_corrected": None, "suv_max": None}
        with suppress(InputError), tags.parsing("The header"):  # The reason is found below.
            report["attenuation_corrected"] = pet.correction_evidence(series.header).corrected
            if report["attenuation_corrected"] is not False:
                report["suv_max"] = suv.suv_max(pet.read_slices(series))
    try:
        report |= {"complete": series.complete, "routes": routing.route(series, settings).verdicts}
        request = inputs.request(series, settings)
        report["route"] = request.route.name
        report |= {"reason": pipeline.assess(request), "engine": request.route.engine}
    except InputError as error:
        serves = isinstance(error, Unrouted) and series.modality == "CT"
        report["reason"] = f"{error}{' It can serve the attenuation correction of a SPECT.' * serves}"
    return report


def _interfile(path: Path, settings: Settings) -> dict[str, Any]:
    report = _blank(f"Interfile {path}", "NM", 1)
    try:
        plan = spect.plan_interfile(path, settings)
    except InputError as error:
        return report | {"reason": str(error)}
    return report | {"complete": True, "engine": "spect", "reason": spect.describe(plan.beds, plan.physics)}
