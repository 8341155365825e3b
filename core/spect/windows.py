"""Which energy windows hold a photopeak, and which the scatter beside it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from photopeak.core.arrays import Floats, blur
from photopeak.core.errors import InputError
from photopeak.core.spect.projections import Projections, Window

_OFF_CENTRE = 0.035
_NARROWEST_UNNAMED = 0.12
"""A narrower window is as likely to be another isotope's scatter window, so it cannot name an isotope."""
_ABUTTING_KEV = 4.0
_SCATTER_SIGMA_MM = 8.0


@dataclass(frozen=True)
class Peak:
    window: Window
    energy_kev: float
    below: Window | None = None
    above: Window | None = None
    esse_lines: tuple[tuple[float, float], ...] = ()
    """The isotope's lines, in keV and photons per decay, if scatter is to be modelled and not measured."""

    @property
    def scatter_method(self) -> str:
        if self.esse_lines:
            return "ESSE"
        return "none" if self.below is None else "DEW" if self.above is None else "TEW"

    def scatter(self, projections: Projections) -> Floats | None:
        """The scattered counts under the peak: a trapezoid between its neighbours, or a triangle from the lower."""
        if self.below is None:
            return None
        sides = [projections.counts[side] / np.float32(side.width_kev) for side in (self.below, self.above) if side]
        sigma = _SCATTER_SIGMA_MM / projections.pixel_mm
        rows = projections.sensitive_rows
        estimate = np.sum(sides, axis=0) * np.float32(self.window.width_kev / 2)
        estimate[:, rows.start : rows.stop] = blur(estimate[:, rows.start : rows.stop], sigma, sigma)
        return estimate


def _lines_in(window: Window, lines_kev: Iterable[float], off_centre: float) -> list[float]:
    return [
        line
        for line in lines_kev
        if any(low < line < high and abs((low + high) / 2 / line - 1) <= off_centre for low, high in window.ranges_kev)
    ]


def _abut(lower: Window, upper: Window) -> bool:
    return abs(upper.lower_kev - lower.upper_kev) <= _ABUTTING_KEV


def identify_isotope(windows: Sequence[Window], lines_kev: Mapping[str, Sequence[float]], stated: str | None) -> str:
    """The `stated` isotope if a window fits it, and otherwise the only one that the windows fit."""
    if stated is not None and any(_lines_in(window, lines_kev[stated], 2 * _OFF_CENTRE) for window in windows):
        return stated
    fits = [
        (name, window)
        for name, lines in lines_kev.items()
        for window in windows
        for line in _lines_in(window, lines, _OFF_CENTRE)
        if window.width_kev >= _NARROWEST_UNNAMED * line
    ]
    names = {
        name
        for name, window in fits
        if not any(
            (_abut(window, other) or _abut(other, window)) and other.width_kev > window.width_kev for _, other in fits
        )
    }
    if len(names) == 1:
        return names.pop()
    found = f"fit {' and '.join(sorted(names))}" if names else f"fit none of {', '.join(lines_kev)}"
    raise InputError(
        f"The energy windows ({', '.join(map(str, windows))}) {found}. Send the photopeak window, set the route's "
        "spect.isotope, or add the isotope to the config."
    )


def choose_peaks(
    windows: Sequence[Window], lines_kev: Sequence[float], preferred_kev: Sequence[float], *, insist: bool = False
) -> list[Peak]:
    """The windows on the `preferred_kev` lines. Unless we `insist`, any other line will do when none of them is."""
    peaks = {window: lines for window in windows if (lines := _lines_in(window, lines_kev, 2 * _OFF_CENTRE))}
    chosen = {}
    for wanted in preferred_kev:
        fitting = [window for window, lines in peaks.items() if any(abs(line - wanted) < 3 for line in lines)]
        if fitting:
            chosen[min(fitting, key=lambda window: abs(window.width_kev / wanted - 0.2))] = True
        elif insist:
            raise InputError(
                f"No window among {', '.join(map(str, windows))} holds {wanted:g} keV. Change spect.peaks_kev."
            )
    if not peaks:
        raise InputError(f"No window among {', '.join(map(str, windows))} holds a photopeak. Check spect.isotope.")

    def nearest(beside: Iterable[Window]) -> Window | None:
        return min((one for one in beside if one not in peaks), key=lambda one: one.width_kev, default=None)

    return [
        Peak(
            window,
            float(np.mean(peaks[window])),
            below=nearest(one for one in windows if _abut(one, window) and len(window.ranges_kev) == 1),
            above=nearest(one for one in windows if _abut(window, one)),
        )
        for window in sorted(chosen or [max(peaks)])
    ]
