"""Reading NM TOMO projections, as each vendor writes them."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset, uid

from photopeak.core.arrays import Floats, Indices
from photopeak.core.dicom import files, tags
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
        order, angles_rad = in_rising_order(np.concatenate([head.angles_deg for head in heads]))
        counts = np.concatenate([head.counts for head in heads], axis=1)[:, order]
        if any(head.radii_mm is None for head in heads):
            radii_mm = np.full(len(order), assumed_radius_mm(values.shape[2] * pixel_mm))
            notes.append(f"The file gives no detector radius; {radii_mm[0]:.0f} mm was assumed.")
        else:
            radii_mm = np.concatenate([head.radii_mm for head in heads if head.radii_mm is not None])[order]

        axis_mm = _axis_mm(dataset, (values.shape[2] - 1) / 2 * pixel_mm, axis_below_table)
        top_z_mm = heads[0].top_z_mm
        rotation = tags.first_item(dataset, "RotationInformationSequence")
        seconds = (
            tags.number(rotation, "ActualFrameDuration") or tags.number(dataset, "ActualFrameDuration") or 0
        ) / 1e3
        at_once = len(heads) if len(heads) > 1 else merged_heads
        return Projections(
            dict(zip(windows, counts, strict=True)),
            Orbit(angles_rad, radii_mm),
            pixel_mm,
            None if top_z_mm is None else np.array([*axis_mm, top_z_mm]),
            seconds_per_view=seconds if seconds > 0 else None,
            duration_s=max(seconds, 0) * len(order) / at_once,
            started=tags.moment(dataset, "Acquisition") or tags.moment(dataset, "Series"),
            notes=tuple(notes),
        )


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
    if along_z:
        agreement = orientation[:2] @ (-np.cos(np.radians(start_deg)), np.sin(np.radians(start_deg)))
        if abs(agreement) < 0.98:
            raise InputError(
                "A detector's ImageOrientationPatient contradicts its StartAngle, so the patient's orientation is "
                "unknown. Export the original projections."
            )
        counts = counts[..., :: 1 if orientation[5] < 0 else -1, :: 1 if agreement > 0 else -1]
        if orientation[5] > 0 and top_z_mm is not None:
            top_z_mm += (counts.shape[2] - 1) * pixel_mm

    views = counts.shape[1]
    angles_deg = start_deg + direction * abs(tags.required(rotation, "AngularStep")[0]) * np.arange(views)
    return _Head(counts, angles_deg, _radii_mm(dataset, detector, number, views), top_z_mm)


def _radii_mm(dataset: Dataset, detector: Dataset, number: int, views: int) -> Floats | None:
    rotation = tags.first_item(dataset, "RotationInformationSequence")
    candidates = (
        tags.numbers(detector, "RadialPosition"),
        tags.numbers(rotation, "RadialPosition"),
        tags.private_numbers(detector, 0x0009, "MEDISO", 0x26, views),
        tags.private_numbers(dataset, 0x0009, "MEDISO", 0x26, views) if _is_from(dataset, "MEDISO") else np.empty(0),
    )
    for radii in candidates:
        if len(radii) > views and len(radii) % views == 0:  # Every head's, one after another.
            radii = radii[(number - 1) * views :][:views]
        if len(radii) in (1, views) and radii.min() >= 50 and radii.max() < 700:
            return radii + _ge_offsets_mm(dataset, views) if len(radii) == 1 else radii
    return None


def _is_from(dataset: Dataset, vendor: str) -> bool:
    return vendor in tags.text(dataset, "Manufacturer").upper()


def _ge_offsets_mm(dataset: Dataset, views: int) -> Floats:
    """How far GE's contoured orbit lay from its stated radius, at each view."""
    holder = tags.private(dataset, 0x0055, "GEMS", 0x22)
    for item in tags.private_items(holder)[:1]:
        offsets = tags.private_numbers(item, 0x0013, "GEMS", 0x1E)[2::3]
        if len(offsets) >= views and np.abs(offsets).max() < 250:
            return offsets[:views]
    return np.zeros(views)


def _axis_mm(dataset: Dataset, half_width_mm: float, axis_below_table: bool) -> Floats:
    """The axis of rotation's x and y. Vendors put one of three different points in ImagePositionPatient."""
    detector = tags.first_item(dataset, "DetectorInformationSequence")
    position, orientation = (tags.numbers(detector, f"Image{what}Patient")[:2] for what in ("Position", "Orientation"))
    if len(position) < 2 or not position.any():
        table_mm = tags.number(tags.first_item(dataset, "RotationInformationSequence"), "TableHeight")
        return np.array([0, -(table_mm or tags.number(dataset, "TableHeight") or 0) if axis_below_table else 0])
    grid_corner = position + half_width_mm
    first_pixel = position + half_width_mm * orientation if len(orientation) == 2 else grid_corner
    return min(grid_corner, first_pixel, key=lambda axis: float(np.abs(axis).sum()))


def to_ct_frame(dataset: Dataset) -> Floats | None:
    """The rigid transform from the SPECT's coordinates to its CT's, where Siemens gives one."""
    values = tags.private_numbers(dataset, 0x0043, "SIEMENS", 0x02, 16)
    if len(values) != 16 or not _is_from(dataset, "SIEMENS"):
        return None
    matrix = np.reshape(values, (4, 4))
    if not np.allclose(matrix[3], (0, 0, 0, 1)) or not np.allclose(
        matrix[:3, :3] @ matrix[:3, :3].T, np.eye(3), atol=0.01
    ):
        raise InputError("The SPECT-to-CT transform in (0043,1002) is not rigid. Export the projections again.")
    return matrix


def stated_holes_mm(dataset: Dataset) -> tuple[float, float] | None:
    """The hole's width and length, where Siemens gives them."""
    if not _is_from(dataset, "SIEMENS"):
        return None
    for holder in (dataset, tags.first_item(dataset, "DetectorInformationSequence")):
        corners, length = (tags.private_numbers(holder, 0x0061, "SIEMENS", offset, 1) for offset in (0x56, 0x55))
        if len(corners) and len(length) and 0.5 < corners[0] < 8 and 15 < length[0] < 100:
            return float(corners[0]) * 3**0.5 / 2, float(length[0])
    return None
