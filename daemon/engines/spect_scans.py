"""Sorting a study's NM objects into scans: windows into beds, and beds into runs along the patient."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from pydicom import Dataset

from photopeak.config.equipment import Equipment
from photopeak.core.dicom import files, nm, tags
from photopeak.core.dicom.provenance import is_our_output
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.spect.projections import Projections

_MOST_OBJECTS = 64
_ONE_SESSION_S = 2 * 3600
_SAME_IN_ONE_SCAN = ("PatientID", "StudyInstanceUID", "FrameOfReferenceUID", "ManufacturerModelName", "CorrectedImage")


@dataclass(frozen=True, eq=False)
class Bed:
    projections: Projections
    headers: tuple[Dataset, ...]
    """One for each object that it came in."""

    @property
    def span_mm(self) -> tuple[float, float]:
        """The z of its lowest and highest sensitive edge."""
        rows, grid = self.projections.sensitive_rows, self.projections.grid
        return float(grid.position_mm(rows.stop - 0.5)[2]), float(grid.position_mm(rows.start - 0.5)[2])


def read_bed(dataset: Dataset, equipment: Equipment) -> Bed:
    nm.check_kind(dataset)
    cameras = equipment.cameras_like(tags.text(dataset, "Manufacturer"), tags.text(dataset, "ManufacturerModelName"))
    camera = next(iter(cameras.values()))
    if camera.unsupported:
        raise InputError(f"This camera is {camera.unsupported}, which is not modelled. Reconstruct at its console.")
    below_table = any(one.axis_below_table for one in cameras.values())
    merged = max(one.merged_heads for one in cameras.values())
    projections = nm.read_projections(dataset, axis_below_table=below_table, merged_heads=merged)
    del dataset.PixelData
    return Bed(projections, (dataset,))


def scans_of(series: Series, related: Sequence[Series], equipment: Equipment) -> list[list[Bed]]:
    """Each scan that `series` has a part in, as its beds from head to foot."""
    if len(series.paths) > _MOST_OBJECTS:
        nm.check_kind(series.header)
        raise InputError(f"The series has over {_MOST_OBJECTS} NM objects, which is the limit. Send the scans apart.")
    beds, refusals = [], []
    for path in series.paths.values():
        try:
            beds.append(read_bed(files.read(path), equipment))
        except NotApplicable as refusal:
            refusals.append(refusal)
    if not beds:
        raise refusals[0]
    for other in related:
        with suppress(InputError):  # Its own job says what is wrong with it.
            if other.modality == "NM" and len(other.paths) <= _MOST_OBJECTS and not is_our_output(other.header):
                nm.check_kind(other.header)
                beds += [read_bed(dataset, equipment) for dataset in other.read()]

    beds = _merge_windows(sorted(beds, key=lambda bed: bed.headers[0].SOPInstanceUID))
    scans = _chain(beds)
    return [scan for scan in scans if any(one.SOPInstanceUID in series.paths for bed in scan for one in bed.headers)]


def _seconds_apart(one: Bed, other: Bed) -> float:
    first, second = one.projections.started, other.projections.started
    return abs((first - second).total_seconds()) if first and second else 0.0


def _alike(one: Bed, other: Bed) -> bool:
    a, b = one.projections, other.projections
    return (
        all(tags.text(one.headers[0], key) == tags.text(other.headers[0], key) for key in _SAME_IN_ONE_SCAN)
        and a.shape[1:] == b.shape[1:]
        and abs(a.pixel_mm - b.pixel_mm) < 1e-3
    )


def _merge_windows(beds: Sequence[Bed]) -> list[Bed]:
    """Unite the files of an export that has one window to a file."""
    merged: list[Bed] = []
    for bed in beds:
        mine = bed.projections
        for index, other in enumerate(merged):
            theirs = other.projections
            if (
                _alike(bed, other)
                and _seconds_apart(bed, other) < 5
                and mine.shape == theirs.shape
                and not mine.counts.keys() & theirs.counts.keys()
                and np.allclose(mine.orbit.angles_rad, theirs.orbit.angles_rad, atol=1e-3)
                and np.allclose(mine.grid.affine, theirs.grid.affine, atol=0.1)
            ):
                merged[index] = Bed(replace(theirs, counts=theirs.counts | mine.counts), other.headers + bed.headers)
                break
        else:
            merged.append(bed)
    return merged


def _follows(upper: Bed, lower: Bed) -> bool:
    """Whether `lower` carries on towards the feet from `upper`, in the same sitting."""
    a, b = upper.projections, lower.projections
    if a.top_of_axis_mm is None or b.top_of_axis_mm is None or not tags.text(upper.headers[0], "FrameOfReferenceUID"):
        return False
    (bottom, top), (_, next_top) = upper.span_mm, lower.span_mm
    return (
        _alike(upper, lower)
        and a.counts.keys() == b.counts.keys()
        and _seconds_apart(upper, lower) < _ONE_SESSION_S
        and bottom - 3 * a.pixel_mm <= next_top < top - 0.25 * (top - bottom)
    )


def _chain(beds: Sequence[Bed]) -> list[list[Bed]]:
    """Link beds that follow each other. Where a position was scanned twice, nothing says which to join."""
    pairs = [(upper, lower) for upper in beds for lower in beds if _follows(upper, lower)]
    # With a deep overlap a bed also reaches the next but one.
    pairs = [(a, c) for a, c in pairs if not any((a, b) in pairs and (b, c) in pairs for b in beds)]
    below = {a: b for a, b in pairs if sum(upper is a or lower is b for upper, lower in pairs) == 1}
    scans = [[bed] for bed in beds if bed not in below.values()]
    for scan in scans:
        while scan[-1] in below:
            scan.append(below[scan[-1]])
    return scans
