"""Choosing the CT that corrects a bed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from photopeak.core.arrays import Floats
from photopeak.core.dicom import nm_vendors, tags
from photopeak.core.dicom.ct import is_volume, read_ct
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError
from photopeak.core.spect.attenuation import Ct, share_outside_body
from photopeak.core.spect.projections import Window
from photopeak.core.spect.reconstruction import quick_look
from photopeak.core.volume import Grid
from photopeak.daemon.engines.spect_scans import Bed

_LEAST_COVERAGE = 0.25
_MOST_OUTSIDE = 0.25


@dataclass(eq=False)
class Candidate:
    series: Series

    @cached_property
    def ct(self) -> Ct | str:
        """The CT, or why it cannot be read."""
        try:
            return read_ct(self.series)
        except InputError as error:
            return str(error)


@dataclass(frozen=True, eq=False)
class Attenuation:
    series: Series
    hounsfield: Floats
    """On the bed's grid."""
    rows: range
    """The sensitive rows that the CT covers."""
    to_ct: Floats
    """From the bed's coordinates to the CT's."""
    notes: list[str]


def candidates(related: Sequence[Series]) -> list[Candidate]:
    found = []
    for series in related:
        try:
            if is_volume(series):
                found.append(Candidate(series))
        except InputError:
            found.append(Candidate(series))  # Reading it gives the reason.
    return found


def choose(bed: Bed, peak: Window, offered: Sequence[Candidate]) -> Attenuation | str:
    """The CT that covers the bed best, or why none can be used."""
    header, projections = bed.headers[0], bed.projections
    if not offered:
        return "The study has no CT."
    if projections.top_of_axis_mm is None:
        return "The CT was not used: the projections give no position to align it by."
    transform = nm_vendors.to_ct_frame(header)
    to_ct = np.eye(4) if transform is None else transform
    grid, wanted = Grid(projections.grid.shape, to_ct @ projections.grid.affine), projections.sensitive_rows

    frame = tags.text(header, "FrameOfReferenceUID")
    matching = [one for one in offered if frame and one.series.frame_uid == frame]
    if not matching and transform is not None and len({one.series.frame_uid for one in offered}) == 1:
        matching = list(offered)
    reason, usable = "its frame of reference is not the projections'.", []
    for one in matching:
        if isinstance(one.ct, str):
            reason = one.ct
        elif tags.text(one.series.header, "PatientID") != tags.text(header, "PatientID"):
            reason = "its patient ID is not the projections'."
        else:
            covered = one.ct.covered_slices(grid)
            rows = range(max(covered.start, wanted.start), min(covered.stop, wanted.stop))
            reason = f"it covers only {len(rows) / len(wanted):.0%} of the projections."
            if len(rows) >= _LEAST_COVERAGE * len(wanted):
                usable.append(((len(rows), round(one.ct.field_mm), one.series.uid), one.series, one.ct, rows))

    for _, series, ct, rows in sorted(usable, key=lambda entry: entry[0], reverse=True):
        hounsfield, extended = ct.on(grid)
        sampled = np.array(rows[::4])
        look = quick_look(projections, peak, sampled)
        # Uncorrected, some activity always smears into the air, so only the brighter part is judged.
        outside = share_outside_body(np.maximum(look - 3 * look.mean(), 0), hounsfield[sampled], projections.pixel_mm)
        if outside > _MOST_OUTSIDE:
            reason = f"it does not line up with the projections: {outside:.0%} of the activity lies outside its body."
            continue
        notes = ["The CT cuts off the body, which was extended with water."] * extended
        if rows != wanted:
            notes.append(f"The CT covers {len(rows)} of a bed's {len(wanted)} rows, and only those were reconstructed.")
        return Attenuation(series, hounsfield, rows, to_ct, notes)
    return f"The CT was not used: {reason}"
