"""Stacking CT and PET slices into a volume."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from photopeak.core.arrays import Floats, Indices
from photopeak.core.dicom import files, tags
from photopeak.core.errors import InputError
from photopeak.core.volume import Volume

MOST_VOXELS = 2**29


@dataclass(frozen=True, eq=False)
class Slice:
    dataset: Dataset
    stored: Indices
    slope: float
    intercept: float
    position_mm: Floats
    steps_mm: Floats
    """[(row, column), (x, y, z)]"""


def _slices(dataset: Dataset) -> Iterator[Slice]:
    """The one slice of a classic image, or each frame of an enhanced one."""
    shared = tags.first_item(dataset, "SharedFunctionalGroupsSequence")
    frames = tags.items(dataset, "PerFrameFunctionalGroupsSequence") or [Dataset()]
    for frame, stored in zip(frames, files.pixels(dataset), strict=True):
        position, orientation, measures, scale = (
            tags.first_item(frame, group) or tags.first_item(shared, group) or dataset
            for group in (
                "PlanePositionSequence",
                "PlaneOrientationSequence",
                "PixelMeasuresSequence",
                "PixelValueTransformationSequence",
            )
        )
        directions = tags.required(orientation, "ImageOrientationPatient", 6).reshape(2, 3)[::-1]
        spacing_mm = tags.required(measures, "PixelSpacing", 2)
        if not np.allclose(directions @ directions.T, np.eye(2), atol=0.01) or not 0.05 < spacing_mm.min() < 20:
            raise InputError("A slice's orientation or pixel spacing is impossible. Export the series again.")
        slope, intercept = tags.number(scale, "RescaleSlope"), tags.number(scale, "RescaleIntercept") or 0
        position_mm = tags.required(position, "ImagePositionPatient", 3)
        steps_mm = directions * spacing_mm[:, None]
        yield Slice(dataset, stored, 1 if slope is None else slope, intercept, position_mm, steps_mm)


def in_order(datasets: Sequence[Dataset]) -> tuple[list[Slice], Floats]:
    """The slices by position, and their affine. Refuses gaps, duplicates and mixed geometry."""
    with tags.parsing("The series"):
        voxels = sum(one.Rows * one.Columns * int(tags.number(one, "NumberOfFrames") or 1) for one in datasets)
        if voxels > MOST_VOXELS:
            raise InputError(f"The series has over {MOST_VOXELS:,} voxels, which is the limit. Use a smaller matrix.")
        slices = [one for dataset in datasets for one in _slices(dataset)]
    first = slices[0]
    if len(slices) < 2:
        raise InputError("The series has one slice only. Send the whole volume.")
    if any(
        one.stored.shape != first.stored.shape or np.abs(one.steps_mm - first.steps_mm).max() > 2e-3 for one in slices
    ):
        raise InputError("The slices differ in matrix, pixel size or orientation. Send one reconstruction a series.")

    normal = np.cross(first.steps_mm[1], first.steps_mm[0])
    slices.sort(key=lambda one: float(one.position_mm @ normal))
    positions = np.array([one.position_mm for one in slices])
    gaps = np.diff(positions @ normal) / np.linalg.norm(normal)
    if gaps.min() < 0.01:
        raise InputError("Several slices share one position. Send one static volume a series.")
    if gaps.max() > 1.4 * gaps.min():
        raise InputError(
            f"Slices are missing: they lie {gaps.min():.3g} to {gaps.max():.3g} mm apart. Send the whole series."
        )
    affine = np.eye(4)
    affine[:3] = np.column_stack([(positions[-1] - positions[0]) / len(gaps), *first.steps_mm, positions[0]])
    if np.abs(np.linspace(positions[0], positions[-1], len(slices)) - positions).max() > max(gaps.mean() / 2, 1):
        raise InputError("The slices do not lie evenly on one line. Send one reconstruction a series.")
    return slices, affine


def stack(slices: Sequence[Slice], affine: Floats) -> Volume:
    values = np.empty((len(slices), *slices[0].stored.shape), np.float32)
    for plane, one in zip(values, slices, strict=True):
        plane[:] = one.stored * np.float32(one.slope) + np.float32(one.intercept)
    return Volume(values, affine)
