"""The commands and their options."""

from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
calibrate = typer.Typer(no_args_is_help=True, help="Measure a scanner's sensitivity, so that results are in Bq/mL.")
app.add_typer(calibrate, name="calibrate")
simulate = typer.Typer(no_args_is_help=True, help="Simulate a training set, or one SPECT scan by Monte Carlo.")
app.add_typer(simulate, name="simulate")
evaluate = typer.Typer(no_args_is_help=True, help="Measure how well an engine does, in a report with pictures.")
app.add_typer(evaluate, name="evaluate")

Config = Annotated[Path, Option(help="The TOML config file.", metavar="FILE")]
OptionalConfig = Annotated[
    Path | None, Option(help="A TOML config file, for its routes and calibrations.", metavar="FILE")
]
Inputs = Annotated[list[Path], Argument(help="Files, and folders to search.", metavar="PATH...")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Sender = Annotated[str | None, Option(help="The AE title that rules on the sender should see.")]
Seed = Annotated[int, Option(min=0, help="Seeds every random choice.")]
Anatomy = Annotated[Path, Option(help="A folder of labelled bodies.", metavar="DIR")]
SetFolder = Annotated[Path, Option(help="The training set's folder. Cases that are there are kept.", metavar="DIR")]
Cases = Annotated[int, Option(min=2, help="How many cases the set should have.")]
HeldOut = Annotated[list[str] | None, Option(help="A body to keep for validation. May be repeated.")]
Photons = Annotated[int, Option(min=1000, max=20_000_000, help="How many photons to follow.")]
ReportFolder = Annotated[Path, Option(help="Where report.html and figures.json go.", metavar="DIR")]
_TIMES = [f"%Y-%m-%d{gap}%H:%M{seconds}" for gap in "T " for seconds in ("", ":%S")]


class Kind(StrEnum):
    spect = "spect"
    pet = "pet"
    screen = "screen"


class Subject(StrEnum):
    torso = "torso"
    nema = "nema"
    jaszczak = "jaszczak"


class Form(StrEnum):
    table = "table"
    csv = "csv"
    html = "html"


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("photopeak"))
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """A DICOM node for nuclear medicine: SPECT from shortened scans, and PET attenuation correction without CT."""
    from photopeak.daemon.logs import hush_libraries

    hush_libraries()


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the pictures and series go.", metavar="DIR")] = Path("photopeak-demo"),
) -> None:
    """Run the whole path on loopback, with simulated scans and a built-in PACS."""
    from photopeak.daemon.cli import demonstration

    demonstration.run(out)


@app.command()
def init(file: Annotated[Path, Argument(help="The config file to write.")] = Path("photopeak.toml")) -> None:
    """Write a commented config to start from."""
    from photopeak.daemon.cli import operating

    operating.init(file)


@app.command()
def serve(config: Config) -> None:
    """Run the node. SIGHUP reloads the config, and SIGTERM drains and stops."""
    from photopeak.daemon.cli import operating

    operating.serve(config)


@app.command()
def check(config: Config) -> None:
    """Validate a config, load its models and echo each destination."""
    from photopeak.daemon.cli import operating

    operating.check(config)


@app.command()
def process(
    paths: Inputs,
    out: Annotated[Path, Option(help="Each derived series gets a subfolder here.", metavar="DIR")],
    config: OptionalConfig = None,
    nifti: Annotated[bool, Option("--nifti", help="Also write each volume as NIfTI.")] = False,
    release: Annotated[bool, Option("--release", help="Write even results that their quality would hold.")] = False,
    sender: Sender = None,
) -> None:
    """Process DICOM or Interfile from disk, with no network."""
    from photopeak.daemon.cli import processing

    processing.process(paths, out, config, nifti=nifti, release=release, sender=sender)


@app.command()
def inspect(paths: Inputs, as_json: Json = False, config: OptionalConfig = None, sender: Sender = None) -> None:
    """Say what would be done with each series, and why."""
    from photopeak.daemon.cli import inspecting

    inspecting.inspect(paths, config, as_json=as_json, sender=sender)


@app.command()
def jobs(
    config: Config,
    job: Annotated[int | None, Argument(min=1, help="Show one job, with its files.")] = None,
    state: Annotated[str | None, Option(help="Only jobs in this state, such as held.")] = None,
    search: Annotated[str, Option(help="Part of an accession number or of a scanner's name.")] = "",
    limit: Annotated[int, Option(min=1, help="How many of the newest to list.")] = 50,
    as_json: Json = False,
) -> None:
    """List the node's jobs."""
    from photopeak.daemon.cli import listing

    listing.jobs(config, job, state, limit, search=search, as_json=as_json)


@app.command()
def retry(config: Config, job: Annotated[list[int], Argument(min=1, help="As `jobs` numbers them.")]) -> None:
    """Send or compute jobs again."""
    from photopeak.daemon.cli import listing

    listing.act("retry", config, job)


@app.command()
def release(config: Config, job: Annotated[list[int], Argument(min=1, help="As `jobs` numbers them.")]) -> None:
    """Send results that their quality figures held."""
    from photopeak.daemon.cli import listing

    listing.act("release", config, job)


@app.command()
def status(config: Config) -> None:
    """Print the status page's address and token."""
    from photopeak.daemon.cli import listing

    listing.status(config)


@app.command()
def qa(
    config: Config,
    since: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="By default 30 days are covered.")] = None,
    until: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="The last day; by default today.")] = None,
    form: Annotated[Form, Option("--format")] = Form.table,
    out: Annotated[Path | None, Option(help="Write here instead of printing.", metavar="FILE")] = None,
) -> None:
    """Summarise a period by scanner: throughput, failures, turnaround and drift."""
    from photopeak.daemon.cli import listing

    listing.quality(config, since, until, form, out)


@calibrate.command("spect")
def calibrate_spect(
    paths: Inputs,
    config: Config,
    activity_mbq: Annotated[float, Option(help="The activity in the phantom.")],
    measured_at: Annotated[
        datetime, Option(formats=_TIMES, metavar="'YYYY-MM-DD HH:MM'", help="By the camera's clock.")
    ],
    sender: Sender = None,
) -> None:
    """Derive a camera's calibration from the SPECT and CT of a phantom of known activity."""
    from photopeak.daemon.cli import processing

    processing.calibrate_spect(paths, config, activity_mbq, measured_at, sender=sender)


@calibrate.command("pet")
def calibrate_pet(paths: Inputs, config: Config, sender: Sender = None) -> None:
    """Derive a protocol's calibration, and its scanner's couch, from a few studies: uncorrected, corrected and CT."""
    from photopeak.daemon.cli import evaluating

    evaluating.calibrate_pet(paths, config, sender)


@evaluate.command("spect")
def evaluate_spect(
    out: ReportFolder,
    config: OptionalConfig = None,
    cases: Annotated[int, Option(min=1, help="How many random phantoms to try the views on.")] = 8,
    photons: Annotated[int, Option(min=1000, max=5_000_000, help="Scales how many photons are followed.")] = 1_000_000,
    seed: Seed = 0,
) -> None:
    """Repeat the SPECT paper's experiments on Monte Carlo data, with the first SPECT route's options."""
    from photopeak.daemon.cli import evaluating

    evaluating.spect(out, config, cases, photons, seed)


@evaluate.command("pet")
def evaluate_pet(paths: Inputs, out: ReportFolder, config: OptionalConfig = None, sender: Sender = None) -> None:
    """Compare the correction of each uncorrected series with its CT-corrected twin."""
    from photopeak.daemon.cli import evaluating

    evaluating.pet(paths, out, config, sender)


@simulate.command("spect")
def simulate_spect(
    anatomy: Anatomy,
    out: SetFolder,
    cases: Cases = 1200,
    hold_out: HeldOut = None,
    monte_carlo_every: Annotated[int, Option(min=0, help="Make every Nth case by Monte Carlo.", metavar="N")] = 0,
    seed: Seed = 0,
) -> None:
    """Simulate a training set for view synthesis."""
    from photopeak.daemon.cli import learning

    learning.simulate("spect", anatomy, out, cases, hold_out or [], seed, monte_carlo_every)


@simulate.command("pet")
def simulate_pet(
    anatomy: Anatomy, out: SetFolder, cases: Cases = 1200, hold_out: HeldOut = None, seed: Seed = 0
) -> None:
    """Simulate a training set for PET correction."""
    from photopeak.daemon.cli import learning

    learning.simulate("pet", anatomy, out, cases, hold_out or [], seed)


@simulate.command("screen")
def simulate_screen(
    anatomy: Anatomy, out: SetFolder, cases: Cases = 1200, hold_out: HeldOut = None, seed: Seed = 0
) -> None:
    """Simulate a training set for the screen, which judges what kind of PET image it is given."""
    from photopeak.daemon.cli import learning

    learning.simulate("screen", anatomy, out, cases, hold_out or [], seed)


@simulate.command("scan")
def simulate_scan(
    out: Annotated[Path, Option(help="A new folder for the projections and the CT.", metavar="DIR")],
    phantom: Subject = Subject.torso,
    isotope: str = "Lu-177",
    camera: Annotated[str, Option(help="A name from the camera tables.")] = "siemens",
    collimator: Annotated[str | None, Option(help="By default the first that suits the isotope.")] = None,
    activity_mbq: Annotated[float, Option(min=0.01, max=50_000, help="At the start of the scan.")] = 1000,
    views: Annotated[int, Option(min=4, max=360)] = 120,
    seconds: Annotated[float, Option(min=0.1, max=600, help="For each view.")] = 20,
    scatter_windows: bool = True,
    photons: Photons = 1_000_000,
    config: OptionalConfig = None,
    seed: Seed = 0,
) -> None:
    """Simulate a SPECT scan by Monte Carlo, and write it as NM TOMO with a matching CT."""
    from photopeak.daemon.cli import scanning

    scanning.scan(
        out,
        config,
        phantom=phantom,
        isotope=isotope,
        make=camera,
        collimator=collimator,
        activity_mbq=activity_mbq,
        views=views,
        seconds=seconds,
        sides=scatter_windows,
        photons=photons,
        seed=seed,
    )


@app.command()
def train(
    kind: Kind,
    data: Annotated[
        Path, Option(help="A set from `simulate`, or a folder of your own scans to fine-tune on.", metavar="DIR")
    ],
    out: Annotated[Path, Option(help="The weights file. The same command resumes a stopped run.", metavar="FILE")],
    rounds: Annotated[
        int | None,
        Option(min=1, help="By default 1500, or 100 to fine-tune; 4 times that for density; 3000 for the screen."),
    ] = None,
    model: Annotated[
        str | None, Option(help="A paper's network instead of ours: u1 to u7 for SPECT, or highresnet.", metavar="NAME")
    ] = None,
    start_from: Annotated[Path | None, Option(help="Weights to go on from.", metavar="FILE")] = None,
    seed: Seed = 0,
    batch: Annotated[
        int | None, Option(min=1, max=256, help="Samples per step. A GPU suits 16 for the density model, not its 2.")
    ] = None,
    rate: Annotated[
        float | None,
        Option(help="Learning rate: 0.003, or half with --start-from, or a tenth to fine-tune."),
    ] = None,
    config: Annotated[
        Path | None,
        Option(help="A TOML config file, for your own scans' cameras, scanners and routes.", metavar="FILE"),
    ] = None,
) -> None:
    """Train the SPECT view model, the PET density model, or the PET screen."""
    from photopeak.daemon.cli import learning

    learning.train(kind, model, data, out, rounds, start_from, seed, batch, config, rate)
