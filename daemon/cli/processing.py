"""`process` and `calibrate`."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np

from photopeak.config.settings import Settings
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.volume import Volume
from photopeak.daemon import pipeline, routing
from photopeak.daemon.cli import console
from photopeak.daemon.engines import spect
from photopeak.daemon.engines.work import Work
from photopeak.daemon.inputs import Inputs, Unrouted, gather, label


def process(
    paths: Sequence[Path], out: Path, config: Path | None, *, nifti: bool, release: bool, sender: str | None
) -> None:
    settings, inputs = routing.load_settings(config), gather(paths, sender)
    sources: list[tuple[str, Callable[[], list[Work]]]] = [
        *((label(one), partial(_from_series, inputs, one, settings)) for one in inputs.series),
        *((str(path), partial(_from_interfile, path, settings)) for path in inputs.interfiles),
    ]
    done: set[str] = set()
    refusals: list[tuple[str, InputError]] = []
    for name, prepare in sources:
        try:
            for work in prepare():
                if work.fingerprint not in done:
                    _run(name, work, out, nifti=nifti, release=release)
                    done.add(work.fingerprint)
        except InputError as error:
            refusals.append((name, error))

    # Most telling first. A CT that no route takes is worth a word only when there is nothing else to say.
    refusals.sort(key=lambda one: (isinstance(one[1], Unrouted), isinstance(one[1], NotApplicable)))
    reasons = [f"{name}: {error}" for name, error in refusals if not isinstance(error, Unrouted)] + inputs.unreadable
    if not done:
        reasons = reasons or [f"{name}: {error}" for name, error in refusals]
        raise InputError(reasons[0] + f" ({len(reasons) - 1} more: see `photopeak inspect`.)" * (len(reasons) > 1))
    for reason in reasons:
        console.err.print(console.printable(f"Not processed: {reason}"))


def _from_series(inputs: Inputs, series: Series, settings: Settings) -> list[Work]:
    return pipeline.prepare(inputs.request(series, settings))


def _from_interfile(path: Path, settings: Settings) -> list[Work]:
    return [spect.work_for(spect.plan_interfile(path, settings))]


def _run(name: str, work: Work, out: Path, *, nifti: bool, release: bool) -> None:
    with console.bar(console.printable(name[-40:])) as progress:
        result = work.run(progress)
    if result.hold and not release:
        raise InputError(f"{result.hold} To write the result flagged, add --release.")
    folders = [out / f"{output}-{work.fingerprint[:10]}" for output in result.series]
    for folder, datasets in zip(folders, result.series.values(), strict=True):
        pipeline.save(datasets, folder)
        console.out.print(console.printable(f"{folder}: {datasets[0].SeriesDescription}"))
    if nifti:
        _save_nifti(result.volume, folders[0] / "volume.nii.gz", str(result.provenance.parameters["units"]))
    for note in result.provenance.notes:
        console.out.print(console.printable(f"  {note}"))


def _save_nifti(volume: Volume, path: Path, units: str) -> None:
    import nibabel

    volume = volume.upright()
    affine = np.diag([-1, -1, 1, 1]) @ volume.affine[:, [2, 1, 0, 3]]  # NIfTI's x runs right, and its y forwards.
    image = nibabel.Nifti1Image(volume.values.T, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = f"Photopeak, research software. Units: {units}"
    nibabel.save(image, path)


def calibrate_spect(
    paths: Sequence[Path], config: Path, activity_mbq: float, measured: datetime, *, sender: str | None
) -> None:
    if not (math.isfinite(activity_mbq) and 0.01 <= activity_mbq <= 50_000):
        raise InputError("--activity-mbq must be from 0.01 to 50,000. Give the phantom's activity in MBq.")
    settings, inputs = routing.load_settings(config), gather(paths, sender)
    with console.bar("Reconstructing the phantom") as progress:
        calibration = spect.calibrate(inputs.only_spect_scan(settings), activity_mbq, measured, progress)
    path, setup = calibration.save(settings.calibrations_dir), calibration.setup
    camera = f"{setup.manufacturer} {setup.model}, {setup.collimator}, {setup.isotope} at {setup.windows}"
    console.out.print(console.printable(f"{calibration.cps_per_mbq:.4g} cps/MBq for {camera}. Saved as {path}"))
