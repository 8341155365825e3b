"""Running the density networks over a volume [z, y, x] on the scanner model's grid, with the couch towards +y."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from photopeak.core.arrays import Floats, radii, slabs
from photopeak.core.pet.calibration import NEWEST_METHOD, Method
from photopeak.core.pet.correction import solve_activity
from photopeak.core.pet.couch import body_of, shows_trunk
from photopeak.core.pet.extent import carried_outwards
from photopeak.core.pet.factors import correction_field
from photopeak.core.pet.scanner import UNKNOWN_TIMING, VOXEL_MM, Scanner, Timing
from photopeak.core.pet.scatter import UNKNOWN_DETECTORS, Compton, Detectors, EvenFraction, Scatter, scatter_of
from photopeak.models.density import framing
from photopeak.models.density.features import Features, of_draft, of_uncorrected
from photopeak.models.density.network import DENSEST, SCALARS, DensityNet, Network

_LONGEST_SLAB, _MARGIN = 352, 8
"""In slices. One slab holds the tallest patient."""
_LONGEST_RUN = 12
_DRAFT_VIEWS, _TOF_DRAFT_VIEWS, _TOF_DRAFT_PASSES = 48, 32, (8, 4)
WIDEST_HEAD_FIELD_MM, _USUAL_FIELD_MM = 450.0, 600.0
_LEAST_SHARPNESS = 0.8
"""The `tof_sharpness` of the slowest scanner that has time of flight. Without it, that is 0."""
_MOST_LEFT_OVER, _MOST_BEHIND_SEPTA_IN_A_HEAD, _MOST_BEHIND_SEPTA = 0.08, 0.15, 0.27
"""Scatter fractions, as the network reads them. The first is what is left after a subtraction."""
_LUNG_EXCESS = 0.09
"""The share of the lungs' density whose removal leaves the least error in them, on simulated bodies."""
_TOF_SCATTER_EXCESS = 0.03
"""How much too high the network reads the scatter fraction with time of flight, on simulated bodies."""


@dataclass(frozen=True, eq=False)
class Estimate:
    density: Floats
    """[z, y, x], relative to water, couch included."""
    chance_corrected: float
    scatter_fraction: float
    tof_ps: float | None
    updates: float
    frame: framing.Frame = framing.WHOLE_SLICES
    """What the network was shown. The rest is taken for air."""

    def scanner(self, field_mm: float, scatter: Scatter) -> Scanner:
        views = 48 if self.tof_ps else 64
        return Scanner(self.density.shape[1], field_mm, self.tof_ps, scatter, views, self.updates)

    def detectors(self, said: Detectors) -> Detectors:
        """The network's reading is too rough for the strength. It only tells the kind, if the header is silent."""
        if said.septa is None:
            most = _MOST_BEHIND_SEPTA if shows_trunk(body_of(self.density)).any() else _MOST_BEHIND_SEPTA_IN_A_HEAD
            septa = self.tof_ps is None and self.scatter_fraction < most
            said = replace(said, septa=septa, subtracted=said.subtracted or self.scatter_fraction < _MOST_LEFT_OVER)
        return said

    def scatter(self, said: Detectors = UNKNOWN_DETECTORS) -> Scatter:
        return scatter_of(self.detectors(said))

    def blurred_scatter(self, said: Detectors = UNKNOWN_DETECTORS) -> Compton:
        return Compton.of(self.detectors(said))

    def even_scatter(self, said: Detectors = UNKNOWN_DETECTORS, *, lowered: bool = False) -> EvenFraction:
        return EvenFraction.of(said, self.scatter_fraction - (_TOF_SCATTER_EXCESS if lowered and self.tof_ps else 0))


def _look(network: Network, runs: Iterator[Tensor], *, mirrored: bool) -> tuple[Tensor, Tensor]:
    def turned(one: Tensor) -> Tensor:
        return one.flip(-1) if mirrored else one

    logits, scalars = network.in_runs(map(turned, runs))
    return turned(torch.sigmoid(logits)), scalars


@torch.no_grad()
def _estimate(
    network: Network,
    features: Callable[..., Features],
    volumes: list[Floats],
    frame: framing.Frame,
    *,
    timing: Timing,
    sides: Sequence[bool] = (False,),
) -> Estimate:
    """The mean over `sides`, each of which says whether the network is shown the mirror image."""
    density, figures, device = np.zeros_like(volumes[0]), [], next(network.parameters()).device
    for slab, kept in slabs(len(volumes[0]), _LONGEST_SLAB, _MARGIN):
        make = features(*(torch.from_numpy(one[frame][None, slab]).to(device) for one in volumes))
        runs = [run for run, _ in slabs(slab.stop - slab.start, _LONGEST_RUN, 0)]
        looks = [_look(network, (make(run)[0] for run in runs), mirrored=mirrored) for mirrored in sides]
        shares, scalars = (torch.stack(one).mean(dim=0)[kept].cpu().numpy() for one in zip(*looks, strict=True))
        density[frame][slab][kept] = shares * DENSEST
        figures.append(scalars)
    ctypes.CDLL(None).malloc_trim(0)  # The runs leave a heap of small gaps, of no use to the sinograms that follow.
    mass = density.sum(axis=(1, 2)) ** 2 + 1e-9
    said = dict(zip(SCALARS, np.average(np.concatenate(figures), axis=0, weights=mass).tolist(), strict=True))
    timed = said["tof_sharpness"] > _LEAST_SHARPNESS / 2 if timing.used is None else timing.used
    tof_ps = timing.resolution_ps or float(np.clip(500 / max(said["tof_sharpness"], 0.1), 200, 620))
    return Estimate(
        density,
        chance_corrected=float(torch.sigmoid(torch.tensor(said["corrected_logit"]))),
        scatter_fraction=said["scatter_fraction"] / 5,
        tof_ps=tof_ps if timed else None,
        updates=float(np.clip(40 * np.exp(said["log_updates"]), 16, 128)),
        frame=frame,
    )


def widened(image: Floats, field_mm: float, *, heads_too: bool = True) -> tuple[Floats, float]:
    """The image with the haze in the air carried on past a narrow field, fading, and the field that it then covers.

    A console may cut its image from a wider one, and the networks take haze that ends at an edge for tissue.
    """
    head = field_mm <= WIDEST_HEAD_FIELD_MM
    if field_mm >= _USUAL_FIELD_MM or (head and not heads_too):
        return image, field_mm
    radius, edge = radii(image.shape[1]), field_mm / VOXEL_MM / 2
    source = edge - 2.5  # The last voxels may hold what lay outside the field.
    haze, reach = carried_outwards(image, source), 6 if head else 10
    if head:  # A nose may touch so narrow a field's edge, and must not be carried on with the haze.
        haze = np.minimum(haze, 1.3 * np.median(haze[:, np.abs(radius - edge) < 1], axis=1)[:, None, None])
    fade = (np.exp((source - radius) / reach) * (radius < _USUAL_FIELD_MM / VOXEL_MM / 2)).astype(np.float32)
    return np.where(radius > edge, haze * fade, image), _USUAL_FIELD_MM


def first_look(network: DensityNet, image: Floats, *, timing: Timing = UNKNOWN_TIMING, framed: bool = True) -> Estimate:
    look = partial(_estimate, network.draft.eval(), of_uncorrected, [image], timing=timing)
    if not framed:
        return look(framing.WHOLE_SLICES)
    found = look(framing.middle(image.shape[1]))
    return found if (frame := framing.around(found.density)) == found.frame else look(frame)


def draft_log_field(image: Floats, found: Estimate, field_mm: float, scatter: Scatter) -> Floats:
    """The log of a quick correction field [z, y, x] from an estimate's density."""
    scanner = found.scanner(field_mm, scatter)
    if scanner.tof_ps is None:
        activity = solve_activity(image, found.density, replace(scanner, views=_DRAFT_VIEWS))
    else:
        activity = solve_activity(image, found.density, replace(scanner, views=_TOF_DRAFT_VIEWS), _TOF_DRAFT_PASSES)
    return np.log(correction_field(image, activity) + np.float32(0.01))


def final_look(
    network: DensityNet,
    image: Floats,
    found: Estimate,
    field_mm: float,
    scatter: Callable[[Estimate], Scatter],
    *,
    timing: Timing = UNKNOWN_TIMING,
    method: Method = NEWEST_METHOD,
) -> Estimate:
    """The first look, revised by what it does to the image. Without time of flight it is revised twice.

    The network errs differently on the mirror image, so it is shown both: one in each revision, or both in the last.
    """

    def revised(before: Estimate, *sides: bool) -> Estimate:
        volumes = [image, before.density, draft_log_field(image, before, field_mm, scatter(before))]
        return _estimate(network, of_draft, volumes, before.frame, timing=timing, sides=sides)

    twice = network.revises_itself and found.tof_ps is None
    if twice and method >= Method.REFITTED:
        return revised(revised(found, True), False)
    return revised(revised(found, False) if twice else found, False, True)


def with_thinner_lungs(found: Estimate) -> Estimate:
    """Without time of flight, lungs would read high on average by the methods before `Method.REFITTED`."""
    if found.tof_ps is not None:
        return found
    lung = body_of(found.density) * np.clip((0.9 - found.density) / 0.4, 0, 1)
    return replace(found, density=found.density * (1 - _LUNG_EXCESS * lung))
