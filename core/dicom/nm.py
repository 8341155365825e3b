"""Reading NM TOMO projections, as each vendor writes them."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid

from photopeak.core.arrays import Floats, Indices, centred, mix, resampling_matrix
from photopeak.core.dicom import files, nm_vendors, tags
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.spect.projections import Projections, Window, check_size, in_rising_order
from photopeak.core.spect.projector import Orbit, assumed_radius_mm

_MOST_HEADS = 3
_KINDS = {
    "STATIC": "a planar image",
    "WHOLE BODY": "a planar whole-body image",
    "DYNAMIC": "a dynamic planar series",
    "GATED": "a gated planar series",
    "GATED TOMO": "a gated SPECT",
    "RECON TOMO": "already a reconstruction",
    "RECON GATED TOMO": "already a reconstruction",
}
_COLLIMATORS = {"PINH": "pinhole", "FANB": "converging fan-beam", "CONE": "converging cone-beam", "SLNT": "slant-hole"}
_COLLIMATORS |= {"ASTG": "converging astigmatic", "DIVG": "diverging", "NONE": "missing"}


@dataclass(frozen=True, eq=False)
class _Head:
    """One detector's views, in the order that it took them."""

    counts: Floats
    """[window, view, row, column], as seen from the detector with the patient's head up."""
    angles_deg: Floats
    radii_mm: Floats | None
    top_z_mm: float | None


def check_kind(header: Dataset) -> None:
    """Refuse all but the emission projections of a rotating parallel-hole camera."""
    if tags.text(header, "SOPClassUID") != uid.NuclearMedicineImageStorage:
        raise NotApplicable("This is not an NM image. The SPECT engine needs raw TOMO projections.")
    kind, source = [*tags.words(header, "ImageType"), "", "", "", ""][2:4]
    if kind != "TOMO" or source == "TRANSMISSION":
        what = "a transmission scan" if kind == "TOMO" else _KINDS.get(kind, "not labelled TOMO in its ImageType")
        raise NotApplicable(f"This is {what}. The SPECT engine needs raw, ungated TOMO projections.")
    if (tags.number(header, "NumberOfTimeSlots") or 1) > 1:
        raise NotApplicable("This is a gated SPECT. Send the summed projections.")
    if (
        len(tags.items(header, "RotationInformationSequence")) > 1
        or len(set(tags.numbers(header, "RotationVector"))) > 1
    ):
        raise NotApplicable("This is a dynamic SPECT of several rotations. Send one rotation, or their sum.")
    detectors = tags.items(header, "DetectorInformationSequence")
    if max(len(detectors), tags.number(header, "NumberOfDetectors") or 0) > _MOST_HEADS:
        raise InputError(f"The camera is a ring of over {_MOST_HEADS} heads. Reconstruct this scan at its console.")
    for detector in detectors:
        kind, name = tags.text(detector, "CollimatorType").upper(), tags.text(detector, "CollimatorGridName").upper()
        if abs(tags.number(detector, "GantryDetectorTilt") or 0) > 2:
            raise InputError("A detector was tilted, which is not modelled. Reconstruct this scan at its console.")
        if kind in _COLLIMATORS or "SMARTZOOM" in name.replace(" ", ""):
            raise InputError(
                f"The collimator is {_COLLIMATORS.get(kind, 'converging')}, and only parallel holes are modelled. "
                "Reconstruct this scan at its console."
            )


def read_projections(dataset: Dataset, *, axis_below_table: bool = False, merged_heads: int = 1) -> Projections:
    with tags.parsing("The NM object"):
        check_kind(dataset)
        notes: list[str] = []
        windows, frames = _index_frames(dataset)
        values = files.pixels(dataset) * np.float32(tags.number(dataset, "RescaleSlope") or 1)
        values = values.astype(np.float32, copy=False) + np.float32(tags.number(dataset, "RescaleIntercept") or 0)
        row_mm, pixel_mm = tags.required(dataset, "PixelSpacing", 2).tolist()
        if abs(row_mm - pixel_mm) > 0.002 * abs(pixel_mm):
            raise InputError(f"Pixels are {row_mm:g} by {pixel_mm:g} mm and must be square. Acquire with equal zooms.")

        heads = [_read_head(dataset, number, values[own], pixel_mm) for number, own in frames.items()]
        passes = len(heads) if _all_at_the_same_angles(heads) else 1
        heads = [_summed(heads)] if passes > 1 else heads
        order, angles_rad = in_rising_order(np.concatenate([head.angles_deg for head in heads]))
        counts = np.concatenate([head.counts for head in heads], axis=1)[:, order]
        if any(head.radii_mm is None for head in heads):
            radii_mm = np.full(len(order), assumed_radius_mm(values.shape[2] * pixel_mm))
            notes.append(f"The file gives no detector radius; {radii_mm[0]:.0f} mm was assumed.")
        else:
            radii_mm = np.concatenate([head.radii_mm for head in heads if head.radii_mm is not None])[order]

        axis_mm = nm_vendors.axis_mm(dataset, (values.shape[2] - 1) / 2 * pixel_mm, axis_below_table)
        top_z_mm = heads[0].top_z_mm
        rotation = tags.first_item(dataset, "RotationInformationSequence")
        seconds = (
            tags.number(rotation, "ActualFrameDuration") or tags.number(dataset, "ActualFrameDuration") or 0
        ) / 1e3
        at_once = len(heads) if len(frames) > 1 else merged_heads
        return Projections(
            dict(zip(windows, counts, strict=True)),
            Orbit(angles_rad, radii_mm),
            pixel_mm,
            None if top_z_mm is None else np.array([*axis_mm, top_z_mm]),
            seconds_per_view=seconds * passes if seconds > 0 else None,
            duration_s=max(seconds, 0) * len(order) / at_once,
            started=tags.moment(dataset, "Acquisition") or tags.moment(dataset, "Series"),
            notes=tuple(notes),
        )


def _by_angle(head: _Head) -> Indices:
    return np.argsort((head.angles_deg + 0.3) % 360)


def _all_at_the_same_angles(heads: list[_Head]) -> bool:
    """As when each head makes a whole turn."""
    angles = np.array([(head.angles_deg[_by_angle(head)] + 0.3) % 360 for head in heads])
    return bool(np.ptp(angles, axis=0).max() < 0.5)


def _summed(heads: list[_Head]) -> _Head:
    counts = np.sum([head.counts[:, _by_angle(head)] for head in heads], axis=0)
    radii = [head.radii_mm[_by_angle(head)] for head in heads if head.radii_mm is not None]
    first = heads[0]
    return _Head(counts, first.angles_deg[_by_angle(first)], np.mean(radii, axis=0) if radii else None, first.top_z_mm)


def _index_frames(dataset: Dataset) -> tuple[list[Window], dict[int, Indices]]:
    """The windows, and for each detector the frame number of each [window, view]."""
    count = int(tags.required(dataset, "NumberOfFrames")[0])
    vectors = []
    for keyword in ("EnergyWindowVector", "DetectorVector", "AngularViewVector"):
        vector = tags.numbers(dataset, keyword).astype(int)
        if len(vector) != count or vector.min() < 1:
            raise InputError(f"{keyword} does not number the object's {count} frames. Export it again.")
        vectors.append(vector)
    (windows, window), (heads, head) = (np.unique(vector, return_inverse=True) for vector in vectors[:2])
    check_size(len(windows), max(count // len(windows), 4), int(dataset.Rows), int(dataset.Columns))
    if len(heads) < (tags.number(dataset, "NumberOfDetectors") or 1):
        raise InputError("Views are missing: one of the detectors has no frames. Send every head's views.")

    rotation = tags.first_item(dataset, "RotationInformationSequence")
    stated = int(tags.required(rotation, "NumberOfFramesInRotation")[0])
    views = int(vectors[2].max())
    if views < stated and views * len(heads) != stated:
        raise InputError(f"Views are missing: the rotation has {stated}, and {views} are there. Export the whole scan.")
    places = (head * len(windows) + window) * views + vectors[2] - 1
    if len(np.unique(places)) != count or views > stated:
        raise InputError(
            "The frames contradict their vectors: views repeat, or exceed the rotation's. Export it again."
        )
    if count != len(heads) * len(windows) * views:
        raise InputError("Views are missing from a window or a detector. Export the whole scan.")

    described = tags.items(dataset, "EnergyWindowInformationSequence")
    if len(described) == len(windows):  # A file of one window may keep that window's number.
        windows = np.arange(1, len(windows) + 1)
    if windows[-1] > len(described):
        raise InputError("The frames contradict their vectors: an energy window is not described. Export it again.")
    limits = [_window(described[number - 1]) for number in windows]
    if len(set(limits)) < len(limits):
        raise InputError("Two energy windows have the same limits. Export the raw projections alone.")
    return limits, dict(zip(heads.tolist(), np.argsort(places).reshape(len(heads), len(windows), views), strict=True))


def _window(item: Dataset) -> Window:
    ranges = [
        (tags.number(one, "EnergyWindowLowerLimit") or 0, tags.number(one, "EnergyWindowUpperLimit") or 0)
        for one in tags.items(item, "EnergyWindowRangeSequence")
    ]
    usable = sorted((round(lower, 2), round(upper, 2)) for lower, upper in ranges if 0 < lower < upper)
    if not usable:
        raise InputError("An energy window has no limits in keV, so the photopeak cannot be told. Export it again.")
    return Window(tuple(usable))


def _read_head(dataset: Dataset, number: int, counts: Floats, pixel_mm: float) -> _Head:
    rotation = tags.first_item(dataset, "RotationInformationSequence")
    detectors = tags.items(dataset, "DetectorInformationSequence")
    if number > max(len(detectors), 1):
        raise InputError("The frames contradict their vectors: a detector is not described. Export it again.")
    detector = detectors[number - 1] if detectors else Dataset()
    direction = {"CC": 1, "CW": -1}.get(tags.text(rotation, "RotationDirection").upper())
    if direction is None:
        raise InputError("RotationDirection is neither CW nor CC, so left cannot be told from right. Export it again.")

    orientation = tags.numbers(detector, "ImageOrientationPatient")
    along_z = len(orientation) == 6 and abs(orientation[5]) > 0.9
    start_deg = tags.number(detector, "StartAngle")
    if start_deg is None and number > 1 and along_z:
        start_deg = float(np.degrees(np.arctan2(orientation[1], -orientation[0])))
    if start_deg is None:
        start_deg = float(tags.required(rotation if number == 1 else detector, "StartAngle")[0])

    position = tags.numbers(detector, "ImagePositionPatient")
    top_z_mm = float(position[2]) if len(position) == 3 else None
    mirrored = False
    if along_z:
        agreement = orientation[:2] @ (-np.cos(np.radians(start_deg)), np.sin(np.radians(start_deg)))
        if abs(agreement) < 0.98:
            raise InputError(
                "A detector's ImageOrientationPatient contradicts its StartAngle, so the patient's orientation is "
                "unknown. Export the original projections."
            )
        mirrored = agreement < 0
        counts = counts[..., :: 1 if orientation[5] < 0 else -1, :: -1 if mirrored else 1]
        if orientation[5] > 0 and top_z_mm is not None:
            top_z_mm += (counts.shape[2] - 1) * pixel_mm

    views = counts.shape[1]
    step_deg, by_arc = abs(tags.required(rotation, "AngularStep")[0]), (tags.number(rotation, "ScanArc") or 0) / views
    step_deg = by_arc if abs(by_arc - step_deg) < 0.06 else step_deg  # The step may have been rounded.
    angles_deg = start_deg + direction * step_deg * np.arange(views)
    offset_mm = tags.number(detector, "CenterOfRotationOffset") or 0
    if offset_mm and "COR" not in tags.words(dataset, "CorrectedImage"):
        columns = centred(counts.shape[3], pixel_mm)
        counts = mix(counts, resampling_matrix(columns, columns + offset_mm * (-1 if mirrored else 1)), 3)
    return _Head(counts, angles_deg, nm_vendors.radii_mm(dataset, detector, number, views), top_z_mm)
