"""One bed of a SPECT scan, free of any file format."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np

from photopeak.core.arrays import Floats, Indices, centred
from photopeak.core.errors import InputError
from photopeak.core.spect.projector import Orbit
from photopeak.core.volume import Grid

MOST_PIXELS_A_SIDE, MOST_VIEWS, MOST_WINDOWS = 256, 360, 16
_ALWAYS_SENSITIVE_MM = 150.0
"""No general-purpose camera ends nearer than this to the middle of its frame."""


@dataclass(frozen=True, order=True)
class Window:
    """An energy window: one range in keV, or several whose counts were summed."""

    ranges_kev: tuple[tuple[float, float], ...]

    @property
    def lower_kev(self) -> float:
        return min(lower for lower, _ in self.ranges_kev)

    @property
    def upper_kev(self) -> float:
        return max(upper for _, upper in self.ranges_kev)

    @property
    def width_kev(self) -> float:
        return sum(upper - lower for lower, upper in self.ranges_kev)

    def __str__(self) -> str:
        return "+".join(f"{lower:g}-{upper:g}" for lower, upper in self.ranges_kev) + " keV"


@dataclass(frozen=True, eq=False)
class Projections:
    """Views at even, rising angles (see `Orbit`), with row 0 towards the head."""

    counts: dict[Window, Floats]
    """Each [view, row, column]."""
    orbit: Orbit
    pixel_mm: float
    top_of_axis_mm: Floats | None = None
    """The patient coordinates at which the axis of rotation meets row 0, if they are known."""
    seconds_per_view: float | None = None
    duration_s: float = 0.0
    started: datetime | None = None
    notes: tuple[str, ...] = ()
    """What had to be assumed to read them."""

    def __post_init__(self) -> None:
        check_size(len(self.counts), *self.shape)
        if not 0.5 <= self.pixel_mm <= 20:
            raise InputError(f"Pixels of {self.pixel_mm:g} mm are not a gamma camera's. Export the raw projections.")
        if any(not np.isfinite(views).all() or views.min() < 0 for views in self.counts.values()):
            raise InputError("The projections hold negative or undefined counts. Export the raw projections.")

    @property
    def shape(self) -> tuple[int, ...]:
        return next(iter(self.counts.values())).shape

    @property
    def arc_deg(self) -> float:
        """The number of views times their step."""
        angles = self.orbit.angles_rad
        step_deg = float(np.degrees(angles[-1] - angles[0])) / (len(angles) - 1)
        return 360.0 if abs(step_deg * len(angles) - 360) < step_deg / 4 else round(step_deg * len(angles), 3)

    @property
    def grid(self) -> Grid:
        """The reconstruction's: one slice a row."""
        _, rows, columns = self.shape
        half_mm = (columns - 1) / 2 * self.pixel_mm
        steps = (-self.pixel_mm, self.pixel_mm, self.pixel_mm)
        top_mm = np.zeros(3) if self.top_of_axis_mm is None else self.top_of_axis_mm
        return Grid.axial((rows, columns, columns), steps, top_mm - (half_mm, half_mm, 0))

    def every(self, step: int) -> Projections:
        """The scan that would have skipped the views between."""
        orbit = Orbit(self.orbit.angles_rad[::step], self.orbit.radii_mm[::step])
        return replace(self, counts={window: views[::step] for window, views in self.counts.items()}, orbit=orbit)

    @cached_property
    def sensitive_rows(self) -> range:
        """The rows that the crystal covers whole. Stray counts fall outside, so its edge is found as a sudden rise."""
        totals = sum(views.sum(axis=(0, 2), dtype=np.float64) for views in self.counts.values())
        outer = int((centred(self.shape[1], self.pixel_mm) < -_ALWAYS_SENSITIVE_MM).sum())
        reach = max(2, round(14 / self.pixel_mm))
        profile = np.asarray(totals)
        return range(_edge(profile, outer, reach), len(profile) - _edge(profile[::-1], outer, reach))


def _edge(totals: Floats, outer: int, reach: int) -> int:
    """The first whole row, given that the edge lies among the `outer` rows and takes `reach` rows to rise."""
    for row in range(min(outer, len(totals) - 2 * reach) - 1, -1, -1):
        level = totals[row + reach : row + 2 * reach].mean()
        if level > 30 and totals[: row + 1].max() < 0.05 * level:
            return row + int(np.argmax(totals[row:] >= 0.9 * totals[row + reach : row + 2 * reach].min()))
    return 0


def check_size(windows: int, views: int, rows: int, columns: int) -> None:
    if max(rows, columns) > MOST_PIXELS_A_SIDE or min(rows, columns) < 8:
        raise InputError(f"The matrix is {rows} by {columns}, outside the limits of 8 and {MOST_PIXELS_A_SIDE} a side.")
    if not 4 <= views <= MOST_VIEWS:
        raise InputError(f"The scan has {views} views, outside the limits of 4 and {MOST_VIEWS}.")
    if windows > MOST_WINDOWS:
        raise InputError(f"The scan has {windows} energy windows; the limit is {MOST_WINDOWS}. Export fewer.")


def in_rising_order(angles_deg: Floats) -> tuple[Indices, Floats]:
    """The order that puts views in one even sweep, and their angles in radians. Refuses a sweep with holes."""
    turned = np.round(angles_deg, 4) % 360
    order = np.argsort(turned, kind="stable")
    gaps = np.diff(turned[order], append=turned[order[0]] + 360)
    step = float(np.median(gaps))
    if gaps.max() > 1.5 * step:
        order, gaps = np.roll(order, -1 - gaps.argmax()), np.roll(gaps, -1 - gaps.argmax())[:-1]
    if gaps.min() < 0.01:
        raise InputError("Several views share an angle. Send one rotation, with each angle measured once.")
    if np.abs(gaps - step).max() > 0.5 * step:
        raise InputError(
            f"Views are missing: steps run from {gaps.min():.3g} to {gaps.max():.3g} degrees. Send every head's views."
        )
    if step * len(order) < 170:
        raise InputError(f"The views span {step * len(order):.0f} degrees; 180 are needed. Send every head's views.")
    return order, np.unwrap(np.radians(turned[order]))
