"""`evaluate`, and `calibrate pet`."""

from collections.abc import Sequence
from pathlib import Path

from photopeak.config.settings import Settings
from photopeak.core.pet.calibration import remove_former
from photopeak.daemon import pet_calibration, routing
from photopeak.daemon.cli import console
from photopeak.daemon.evaluation import report
from photopeak.daemon.inputs import gather, label


def _finish(out: Path, title: str, sections: Sequence[report.Section]) -> None:
    for section in (one for one in sections if one.rows):
        console.out.print(section.title)
        for name, row in section.rows.items():
            console.out.print(f"  {name}: {'; '.join(f'{column} {value:.4g}' for column, value in row.items())}")
    console.out.print(f"Wrote {report.write(out, title, sections)}")


def spect(out: Path, config: Path | None, cases: int, photons: int, seed: int) -> None:
    from photopeak.daemon.evaluation.spect import Study

    routes = (*routing.load_settings(config).routes, *Settings().routes)
    study = Study(next(route.spect for route in routes if route.engine == "spect"), cases, photons, seed)
    out.mkdir(parents=True, exist_ok=True)
    with console.bar("Simulating and measuring") as progress:
        _finish(out, "SPECT view synthesis", study.run(progress))


def pet(paths: Sequence[Path], out: Path, config: Path | None, sender: str | None) -> None:
    from photopeak.daemon.evaluation.pet import evaluate

    requests = gather(paths, sender).uncorrected_pet(routing.load_settings(config))
    out.mkdir(parents=True, exist_ok=True)
    with console.bar("Correcting and measuring") as progress:
        sections = evaluate(requests, progress)
    for number, request in enumerate(requests, start=1):  # The report itself names no file and no patient.
        console.out.print(console.printable(f"Study {number} is the {label(request.series)}"))
    _finish(out, "PET correction without CT", sections)


def calibrate_pet(paths: Sequence[Path], config: Path, sender: str | None) -> None:
    settings = routing.load_settings(config)
    requests = gather(paths, sender).uncorrected_pet(settings)
    with console.bar("Correcting the studies") as progress:
        found, factors = pet_calibration.calibrate(requests, progress)
    for request, factor in zip(requests, factors, strict=True):
        console.out.print(console.printable(f"{label(request.series)}: {factor:.4g}"))
    spread = (
        "One study shows no spread: give three or more"
        if found.spread_percent is None
        else f"Spread {found.spread_percent:g}%"
    )
    couch = "The couch is the CTs'" if found.couch else "No CT shows the couch, so it stays estimated"
    scatter = f"Scatter is taken to be {found.scatter_factor:g} times what the header implies"
    path = found.save(settings.calibrations_dir)
    if requests[0].route.pet.weights is None:
        remove_former(settings.calibrations_dir, found.setup)
    console.out.print(
        console.printable(f"{found.bq_per_ml:.4g} Bq/mL for each unit. {spread}. {couch}. {scatter}. Saved as {path}")
    )
