"""PET attenuation correction without CT: a network estimates the density, and physics does the rest."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from photopeak.core.arrays import Floats, Progress, no_progress, part
from photopeak.core.errors import InputError
from photopeak.core.operators.field import Field
from photopeak.core.pet.calibration import NEWEST_METHOD, Method
from photopeak.core.pet.correction import correct, correct_to, on_working_grid, solve_activity
from photopeak.core.pet.couch import body_of, is_trunk, on_couch_of, replaced
from photopeak.core.pet.extent import measured_part, with_corners
from photopeak.core.pet.gantry import Gantry
from photopeak.core.pet.halo import Halo, worst_halo
from photopeak.core.pet.levelling import levelling
from photopeak.core.pet.posture import roll_degrees, rolled
from photopeak.core.pet.scanner import UNKNOWN_TIMING, VOXEL_MM, Scanner, Timing
from photopeak.core.pet.scatter import UNKNOWN_DETECTORS, Detectors
from photopeak.core.threads import serial_blas
from photopeak.core.volume import Volume
from photopeak.models import weights
from photopeak.models.baselines import highresnet
from photopeak.models.density import estimation
from photopeak.models.density.estimation import Estimate
from photopeak.models.density.network import DensityNet
from photopeak.models.screen.inference import Reading, screened

FORMER_WEIGHTS = weights.SHIPPED / "density-0.4.safetensors"
"""See `calibration.FORMER_MODEL`."""
_SHORTEST_MM = 90.0
_SMALLEST_TISSUE_LITRES = 0.5
_PLAINLY = 0.9
"""As sure as the screen must be to hold a result for its scatter."""
_SEND_PLAIN = "Send the series as the console reconstructs it with neither attenuation nor scatter correction."


@dataclass(frozen=True, eq=False)
class Corrected:
    image: Volume
    """On the input's grid, and on its scale: a source in air would keep its value."""
    density: Volume
    scanner: Scanner
    scatter_fraction: float
    model: weights.Model
    site_couch: bool
    """Whether the couch that was given took the estimated one's place."""
    roll_degrees: float
    """How the patient lay on the couch: 0 on their back, 90 on their right, 180 on their front."""
    resimulation_error_percent: float
    halo: Halo
    outline_counts: float
    """The counts in a slice of 6.25 mm that come from ordinary tissue, and so show the body's outline."""
    tof_mismatch_percent: float | None
    """From 0 if the image agrees with what was said of time of flight, to 100. None if either does not say."""
    scatter_mismatch_percent: float | None
    """Likewise, with what was said of a subtraction of scatter. None with septa, which leave too little to tell."""

    @property
    def mass_kg(self) -> float:
        """Of the body in view. What is thinner than lung, as most of the couch is at this resolution, is left out."""
        density = self.density.values
        return float(density[density > 0.2].sum(dtype=np.float64) * self.density.grid.voxel_ml / 1000)


class _Glance(NamedTuple):
    """What the screen and the first network make of an image."""

    wide: Floats
    wide_mm: float
    reading: Reading
    timing: Timing
    first: Estimate

    @staticmethod
    def at(image: Floats, network: DensityNet, field_mm: float, timing: Timing, method: Method) -> _Glance:
        if (reading := screened(image)).chance_corrected > 0.5:
            raise InputError(f"The header says uncorrected, but the image looks attenuation-corrected. {_SEND_PLAIN}")
        timing = replace(timing, used=reading.chance_timed > 0.5) if timing.used is None else timing
        wide, wide_mm = estimation.widened(image, field_mm, heads_too=method >= Method.WIDENED)
        first = estimation.first_look(network, wide, timing=timing, framed=method >= Method.FRAMED)
        return _Glance(wide, wide_mm, reading, timing, first)


def load_model(path: Path | None = None, name: str = "density") -> weights.Model:
    if name == "density":
        return weights.load(name, DensityNet, path)
    if name != "highresnet" or path is None:
        raise InputError("Use the model 'density', or 'highresnet' with weights from `photopeak train pet`.")
    return weights.load(name, highresnet.HighResNet, path)


@serial_blas()
def correct_attenuation(
    image: Volume,
    *,
    quarter_turns: int = 0,
    detectors: Detectors = UNKNOWN_DETECTORS,
    timing: Timing = UNKNOWN_TIMING,
    gantry: Gantry | None = None,
    beds: int = 1,
    couch: Floats | None = None,
    method: Method = NEWEST_METHOD,
    model: str = "density",
    weights_path: Path | None = None,
    progress: Progress = no_progress,
) -> Corrected:
    """Correct an uncorrected PET image for attenuation and scatter.

    `quarter_turns` says where the couch is: 0 behind the patient, 1 on their right, 2 in front, 3 on their left.
    What `detectors` and `timing` state is taken over what the image looks like. Without a `gantry` all lines are taken
    to lie within the slices, and with one `beds` says how often the couch stopped. `couch` and `method` are a
    calibration's.
    """
    chosen, upright = load_model(weights_path, model), image.upright()
    _check(upright)
    working, field_mm = on_working_grid(upright)
    turned = rolled(working.values, 90 * quarter_turns)
    network = cast(DensityNet, (chosen if model == "density" else load_model()).network)
    glance = partial(_Glance.at, network=network, field_mm=field_mm, timing=timing, method=method)
    # The networks know a couch that is below, and a patient on their back. Any other patient is shown both ways.
    couch_below = glance(turned)
    roll = roll_degrees(couch_below.first.density, 90 * quarter_turns)
    wide, wide_mm, reading, taken_timing, first = glance(rolled(turned, -roll)) if roll else couch_below
    _check_air(first, detectors)
    widened_head = method >= Method.WIDENED and field_mm <= estimation.WIDEST_HEAD_FIELD_MM
    _check_body(first.density, field_mm, widened_head=widened_head)
    behind_septa = _shows_septa(first, reading, detectors)
    detectors = replace(detectors, septa=True) if behind_septa and method >= Method.SCREENED else detectors
    found, mismatch = first, _tof_mismatch_percent(first, reading, timing.used)
    compton = method >= Method.COMPTON
    by_header = partial(Estimate.scatter if method >= Method.TRACED else Estimate.blurred_scatter, said=detectors)
    drafts_scatter = by_header if compton else Estimate.even_scatter
    if model == "density":
        if gantry:
            wide = wide * levelling(wide, first.density, first.scanner(wide_mm, drafts_scatter(first)), gantry, beds)
        progress(0.1)
        found = estimation.final_look(network, wide, first, wide_mm, drafts_scatter, timing=taken_timing, method=method)
        found = estimation.with_thinner_lungs(found) if Method.CONVERGED < method < Method.REFITTED else found
    if roll:
        found = replace(found, density=on_couch_of(rolled(found.density, roll), couch_below.first.density))
    on_couch = replaced(found.density, couch) if couch is not None and model == "density" else None
    lowered = model == "density" and method is Method.WIDENED
    scatter = by_header(found) if compton else found.even_scatter(detectors, lowered=lowered)
    density, scanner = found.density if on_couch is None else on_couch, found.scanner(field_mm, scatter)
    if model != "density":
        done = correct_to(turned, highresnet.predict(chosen.network, turned), density, scanner)
    elif method is Method.CONVERGED:
        solved = solve_activity(turned, density, scanner if scanner.tof_ps else replace(scanner, views=96), (12,) * 4)
        done = correct_to(turned, solved, density, scanner)
    else:
        factor = levelling(turned, density, scanner, gantry, beds) if gantry else np.float32(1)
        done = correct(turned * factor, density, scanner, part(progress, 0.7, 1), method)
        done = done.changed(lambda one: one * factor)

    turned_back = partial(np.rot90, k=-quarter_turns, axes=(1, 2))
    done = done.changed(lambda one: turned_back(with_corners(one, field_mm / VOXEL_MM / 2)))
    density = turned_back(density)
    coarse, placed, taken = working.values * done.field, Volume(density, working.affine), found.detectors(detectors)
    return Corrected(
        image=image.while_upright(partial(done.applied, affine=working.affine)),
        density=placed,
        scanner=scanner,
        scatter_fraction=scanner.scatter_fraction(coarse, density),
        model=chosen,
        site_couch=on_couch is not None,
        roll_degrees=roll,
        resimulation_error_percent=done.misfit_percent,
        halo=worst_halo(coarse, turned_back(done.solution), placed),
        outline_counts=reading.outline_counts,
        tof_mismatch_percent=mismatch,
        scatter_mismatch_percent=None if behind_septa else _scatter_mismatch_percent(reading, taken),
    )


def _tof_mismatch_percent(first: Estimate, reading: Reading, stated: bool | None) -> float | None:
    """Only a trunk shows time of flight. The screen misjudges it in about one head in four."""
    if is_trunk(body_of(first.density)):
        return None if stated is None else 100 * abs(reading.chance_timed - stated)
    if stated is None:
        raise InputError(
            "The header does not say whether time of flight was used, and a head or so narrow a body does not show "
            "it. Set the route's pet.time_of_flight to true or false, as the console reconstructs it."
        )
    return None


def _shows_septa(first: Estimate, reading: Reading, said: Detectors) -> bool:
    """Whether the header leaves septa as the reason why the screen sees hardly any scatter."""
    unexplained = said.septa is None and first.tof_ps is None and not first.detectors(said).subtracted
    return unexplained and reading.chance_subtracted > _PLAINLY


def _scatter_mismatch_percent(reading: Reading, taken: Detectors) -> float | None:
    return None if taken.septa else 100 * abs(reading.chance_subtracted - taken.subtracted)


def _check(image: Volume) -> None:
    length_mm = len(measured_part(image).values) * image.grid.voxel_mm[0]
    if length_mm < _SHORTEST_MM:
        raise InputError(
            f"The series has counts over {length_mm:.0f} mm; the model needs {_SHORTEST_MM:.0f}. Send a whole bed."
        )
    negative = -image.values.sum(dtype=np.float64, where=image.values < 0)
    positive = image.values.sum(dtype=np.float64) + negative
    if not np.isfinite(positive):
        raise InputError("The series holds values that are not numbers. Reconstruct it again at the console.")
    if negative > 0.02 * positive:
        raise InputError(
            "The series has the negative values of filtered back-projection, and the model knows only iterative "
            "images. Send an OSEM reconstruction."
        )


def _check_air(first: Estimate, detectors: Detectors) -> None:
    """The density model goes by the haze in the air, which only a subtraction of scatter should clear."""
    if first.chance_corrected > 0.5 and not detectors.subtracted:
        raise InputError(
            f"The air round the body is blank, as after a correction that the header does not list. {_SEND_PLAIN}"
        )


def _check_body(density: Floats, field_mm: float, *, widened_head: bool) -> None:
    tissue = density > 0.6
    if tissue.sum() * VOXEL_MM**3 / 1e6 < _SMALLEST_TISSUE_LITRES:
        raise InputError("No body was found in the image. Correction without CT needs a tracer that shows the outline.")
    size = density.shape[1]
    rim = Field.disc(size, field_mm / VOXEL_MM).mask & ~Field.disc(size, field_mm / VOXEL_MM - 4).mask
    # Haze that was carried on makes a cut trunk look whole. Only in the narrowest fields does a head reach the rim.
    if tissue[:, rim].mean() > (np.interp(field_mm, (250, 350), (0.15, 0.05)) if widened_head else 0.15):
        raise InputError(
            f"The body runs past the image's {field_mm:.0f} mm field of view, so its attenuation cannot be known. "
            "Reconstruct with the scanner's full field of view."
        )
