"""Attenuation and scatter correction of an image that was reconstructed without them.

The scanner's OSEM stopped near a fixed point: with P the projector and u the uncorrected image,

    P'(y / Pu) = P'1.

The sinogram y is gone, but it was survival * Px + scatter for the true activity x. Putting that in its place leaves
an equation for x, which is solved here by multiplicative updates. Reconstructing Pu as if it were y would be simpler,
but Pu lacks whatever no image could explain.

Without time of flight OSEM stops well short of that point, above all in cold tissue beside hot organs, which is still
fading. So the scan of a first x is simulated, to see how far short, and the equation is solved again with that as its
right-hand side. The scan of this x is then reconstructed with and without correction, and the two give the field.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from photopeak.core.arrays import Floats, Progress, blur, faint, in_blocks, no_progress, slabs
from photopeak.core.operators.field import Field
from photopeak.core.pet.calibration import NEWEST_METHOD, Method
from photopeak.core.pet.detail import Detail
from photopeak.core.pet.extent import measured_part
from photopeak.core.pet.factors import Correction, correction_field
from photopeak.core.pet.scanner import VOXEL_MM, Scanner
from photopeak.core.volume import Grid, Volume

_SUBSETS = 12
_TOF_PASSES = (16, 12, 6)
"""The subsets in each pass. Many converge fast, but leave streaks along the last one's few views, so they dwindle."""
_FILTER_SIGMA = 0.45
"""In voxels: a usual filter after a scanner's OSEM, of 6.6 mm FWHM."""
_ADJUSTMENTS = 2
_SMALLEST_SIZE, _LARGEST_SIZE = 96, 112
_LONGEST_SLAB, _LONGEST_TOF_SLAB, _MARGIN = 352, 160, 16
"""In slices. Slabs bound the sinograms' memory. Only scatter joins slices, and little comes from past the margin."""


def _working_grid(grid: Grid) -> tuple[Grid, float]:
    extent_mm = grid.voxel_mm * grid.shape
    size = int(np.clip(2 * np.ceil(extent_mm[1:].max() / VOXEL_MM / 2 - 0.01), _SMALLEST_SIZE, _LARGEST_SIZE))
    shape = np.array([max(1, round(extent_mm[0] / VOXEL_MM)), size, size])
    affine = grid.affine.copy()
    affine[:3, :3] *= VOXEL_MM / grid.voxel_mm
    affine[:3, 3] = grid.position_mm(*(np.array(grid.shape) - 1) / 2) - affine[:3, :3] @ ((shape - 1) / 2)
    return Grid(tuple(shape.tolist()), affine), min(float(extent_mm[1:].max()), size * VOXEL_MM)


def on_working_grid(upright: Volume) -> tuple[Volume, float]:
    """Its measured part on the scanner model's grid, scaled to a mean of 1, and the diameter in mm that it covers."""
    measured = measured_part(upright)
    grid, field_mm = _working_grid(measured.grid)
    values = np.maximum(measured.resampled(grid).values, 0) * Field.disc(grid.shape[1], field_mm / VOXEL_MM).mask
    return Volume(values / max(values.mean(), np.float32(1e-30)), grid.affine), field_mm


def _update(pillars: Floats, left_side: Floats, right_side: Floats) -> None:
    pillars *= np.divide(right_side, left_side, out=left_side).clip(0.5, 2, out=left_side)


class _Equation:
    """The equation above for one slab, with its solution so far. That starts as one pass of OSEM over Pu."""

    def __init__(self, uncorrected: Floats, density: Floats, scanner: Scanner, subsets: int) -> None:
        self.survival = scanner.survival(density)
        self._views, seen = np.arange(scanner.views), scanner.projector.project(uncorrected)
        scatter = scanner.scatter(seen, self.survival, scanner.voxel_mm)
        scatter *= seen.sum() / (seen.sum() + scatter.sum())  # What was seen is more than the true pairs.
        activity = scanner.reconstruct(seen, 1, subsets, self.survival, scatter)
        self._pillars, self.scanner = scanner.field.pack(activity), scanner.with_body(activity, density, self.survival)
        self._floor = np.float32(0.01) * seen.mean(axis=(0, 1, 2)) + np.float32(1e-20)
        self._seen = seen + self._floor

    @property
    def activity(self) -> Floats:
        return self.scanner.field.unpack(self._pillars)

    def sinogram(self) -> tuple[Floats, Floats]:
        """The activity's, and the part of it that is scatter."""
        return self.scanner.detect(self.activity, self.survival)

    def detail(self, uncorrected: Floats) -> Detail:
        return Detail.of(uncorrected, self._seen, self.survival, self.scanner)

    def solve(self, passes: Sequence[int], right_side: Floats | float = 1.0) -> _Equation:
        """`passes` gives the subsets in each. `right_side` is in pillars, as a share of P'1."""
        projector, wanted = self.scanner.projector, np.broadcast_to(np.float32(right_side), self._pillars.shape)
        for subsets in passes:
            scatter = self.sinogram()[1]
            for views in self.scanner.subsets(subsets):
                ratio, compare = projector.forward(self._pillars, views), partial(self._compare, views=len(views))
                in_blocks(compare, ratio, self.survival[views], scatter[views], self._seen[views])
                in_blocks(_update, self._pillars, projector.adjoint(ratio, views), wanted)
        return self

    def _compare(self, projected: Floats, survival: Floats, scatter: Floats, seen: Floats, *, views: int) -> None:
        """Turn Px into its share of the mean of y / Pu over so many views."""
        projected *= survival
        projected += scatter + self._floor
        projected /= seen * np.float32(views)

    def shortfall(self, uncorrected: Floats) -> Floats:
        """The right-hand side at which the scanner stopped: the factor that its next update would have applied."""
        scanner, sinogram = self.scanner, self.sinogram()[0]
        again = scanner.imaged(sinogram)
        ratio = (sinogram + self._floor) / (scanner.projector.project(again) + self._floor)
        # A voxel that has ended lower than its simulation was falling faster, by that ratio spread over the updates.
        real, simulated = (blur(one, 0.6, 0.6, 0.6) + faint(again, 5e-3) for one in (uncorrected, again))
        faster = scanner.field.pack(real / simulated) ** np.float32(1.5 / scanner.updates)
        return scanner.projector.adjoint(ratio / np.float32(scanner.views), self._views) * faster


def _slabs(length: int, scanner: Scanner) -> list[tuple[slice, slice]]:
    return slabs(length, _LONGEST_SLAB if scanner.tof_ps is None else _LONGEST_TOF_SLAB, _MARGIN)


def _solved(uncorrected: Floats, density: Floats, scanner: Scanner, passes: Sequence[int]) -> _Equation:
    return _Equation(uncorrected, density, scanner, passes[0]).solve(passes[1:])


def solve_activity(
    uncorrected: Floats, density: Floats, scanner: Scanner, passes: Sequence[int] = (_SUBSETS,) * 3
) -> Floats:
    """The activity [z, y, x] that `scanner` would have reconstructed as `uncorrected`, had it run to convergence.

    `passes` gives the subsets in each pass over the views.
    """
    return np.concatenate(
        [
            _solved(uncorrected[slab], density[slab], scanner, passes).activity[kept]
            for slab, kept in _slabs(len(uncorrected), scanner)
        ]
    )


def _misfit_percent(uncorrected: Floats, again: Floats, density: Floats) -> float:
    real, simulated = (blur(image, 1.5, 1.5, 1.5)[density > 0.1] for image in (uncorrected, again))
    return float(100 * np.abs(simulated - real).sum() / real.sum())


def _unblurred(image: Floats, sigma: float) -> Floats:
    """One step of deconvolution."""
    return image * (image / (blur(image, sigma, sigma, sigma) + faint(image, 1e-3))).clip(0.5, 2) if sigma else image


def _slab(uncorrected: Floats, density: Floats, scanner: Scanner, method: Method) -> tuple[Floats, ...]:
    """Its field, its solution, the uncorrected image that this would give, and any gain of its detail."""
    if scanner.tof_ps is None:
        equation, field, solution, again = _unconverged(uncorrected, density, scanner, method)
    else:
        equation = _solved(uncorrected, density, scanner, _TOF_PASSES)
        solution, again = equation.activity, scanner.imaged(equation.sinogram()[0])
        field = correction_field(uncorrected, solution)
    if method < Method.DETAILED:
        return field, solution, again
    detail = equation.detail(uncorrected)
    field = field if scanner.tof_ps else detail.restored(field, solution, again)
    return field, solution, again, detail.gain(field)


def _unconverged(
    uncorrected: Floats, density: Floats, scanner: Scanner, method: Method
) -> tuple[_Equation, Floats, Floats, Floats]:
    """The equation, the field, and the scan of its solution with correction and without."""
    sigma = _FILTER_SIGMA if method >= Method.MATCHED else 0
    equation = _solved(sharp := _unblurred(uncorrected, sigma), density, scanner, (_SUBSETS,) * 2)
    sinogram, scatter = equation.solve((_SUBSETS,) * 2, equation.shortfall(sharp)).sinogram()
    again, twin = (
        blur(scanner.imaged(sinogram, *corrections), sigma, sigma, sigma)
        for corrections in ((), (equation.survival, scatter))
    )
    # With a third of the real image in the divisor, no voxel can come out at much over three times the twin's.
    return equation, correction_field((2 * again + uncorrected) / 3, twin, 0), twin, again


def correct(
    uncorrected: Floats,
    density: Floats,
    scanner: Scanner,
    progress: Progress = no_progress,
    method: Method = NEWEST_METHOD,
) -> Correction:
    """What would have come of correcting for `density`, and for scatter, in the scanner's own reconstruction."""
    runs, parts = _slabs(len(uncorrected), scanner), []
    for done, (slab, kept) in enumerate(runs, start=1):
        parts.append([one[kept] for one in _slab(uncorrected[slab], density[slab], scanner, method)])
        progress(done / len(runs))
    field, solution, again, *gain = map(np.concatenate, zip(*parts, strict=True))
    refitted = method >= Method.REFITTED and scanner.tof_ps is None
    return Correction(
        field,
        solution,
        _misfit_percent(uncorrected, again, density),
        steep=scanner.tof_ps is None,
        adjustments=_ADJUSTMENTS if method >= Method.MATCHED and not refitted else 0,
        refits=_ADJUSTMENTS if refitted else 0,
        gain=gain[0] if gain else None,
    )


def correct_to(uncorrected: Floats, activity: Floats, density: Floats, scanner: Scanner) -> Correction:
    """For an activity that was found another way."""
    again = []
    for slab, kept in _slabs(len(activity), scanner):
        survival = scanner.survival(density[slab])
        traced = scanner.with_body(activity[slab], density[slab], survival)
        again.append(scanner.imaged(traced.detect(activity[slab], survival)[0])[kept])
    misfit = _misfit_percent(uncorrected, np.concatenate(again), density)
    return Correction(correction_field(uncorrected, activity), activity, misfit)
