"""What NM vendors each put in a place of their own."""

import numpy as np
from pydicom import Dataset

from photopeak.core.arrays import Floats
from photopeak.core.dicom import tags
from photopeak.core.errors import InputError


def _is_from(dataset: Dataset, vendor: str) -> bool:
    return vendor in tags.text(dataset, "Manufacturer").upper()


def radii_mm(dataset: Dataset, detector: Dataset, number: int, views: int) -> Floats | None:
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


def _ge_offsets_mm(dataset: Dataset, views: int) -> Floats:
    """How far GE's contoured orbit lay from its stated radius, at each view."""
    holder = tags.private(dataset, 0x0055, "GEMS", 0x22)
    for item in tags.private_items(holder)[:1]:
        offsets = tags.private_numbers(item, 0x0013, "GEMS", 0x1E)[2::3]
        if len(offsets) >= views and np.abs(offsets).max() < 250:
            return offsets[:views]
    return np.zeros(views)


def axis_mm(dataset: Dataset, half_width_mm: float, axis_below_table: bool) -> Floats:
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
