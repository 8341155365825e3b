"""Labelled bodies, read from a folder of NIfTI volumes."""

import gzip
import json
import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Indices, Mask
from photopeak.core.errors import InputError

VOXEL_MM = 4.0
_MARGIN = 14
"""Voxels of air added around each body, as room for fat."""
_NIFTI_TYPES = {2: "u1", 4: "<i2"}

Tissue = IntEnum(
    "Tissue",
    "air soft_tissue fat muscle bone lung liver spleen kidney bladder heart blood_pool brain stomach_bowel pancreas "
    "adrenal thyroid gallbladder prostate_uterus salivary airway_gas tumour",
    start=0,
)


@dataclass(frozen=True, eq=False)
class Body:
    """Arrays are [z, y, x], towards the head, the back and the patient's left, in 4 mm voxels."""

    name: str
    hounsfield: Floats
    labels: Indices
    """`Tissue` values."""

    @cached_property
    def outside_mm(self) -> Floats:
        return distance_outside_mm(self.labels > 0)

    @cached_property
    def measured(self) -> bool:
        """Whether its CT numbers come from a scan. Assigned ones have no texture."""
        fat = self.hounsfield[self.labels == Tissue["fat"]]
        return len(fat) > 0 and bool(np.subtract(*np.percentile(fat, (60, 40))) > 5)

    def slices_with(self, *tissues: str) -> Indices:
        """The slices that hold a fair amount of any of `tissues`."""
        return np.flatnonzero(self._areas[:, [Tissue[name] for name in tissues]].sum(axis=1) > 60)

    @cached_property
    def _areas(self) -> Indices:
        """[slice, tissue], in voxels."""
        return np.stack([np.bincount(plane.ravel(), minlength=len(Tissue)) for plane in self.labels])


def distance_outside_mm(inside: Mask) -> Floats:
    """The distance from the outline, negative inside."""
    voxels = ndimage.distance_transform_edt(~inside) - ndimage.distance_transform_edt(inside) + inside - 0.5
    return (voxels * VOXEL_MM).astype(np.float32)


def read_bodies(folder: Path) -> list[Body]:
    """Read NAME/hu.nii.gz and NAME/labels.nii.gz for every body in `folder`, whose labels.json names the labels."""
    folders = sorted(path.parent for path in folder.glob("*/hu.nii.gz"))
    if not folders or not (folder / "labels.json").is_file():
        raise InputError(f"{folder} holds no bodies: it needs labels.json, NAME/hu.nii.gz and NAME/labels.nii.gz.")
    tissue_of = np.full(256, Tissue["soft_tissue"], np.uint8)
    for name, value in json.loads((folder / "labels.json").read_bytes()).items():
        tissue_of[value] = Tissue.__members__.get(name, Tissue["soft_tissue"])
    return [_body(one, tissue_of) for one in folders]


def _read_nifti(path: Path) -> Indices:
    # Read by hand so that simulation needs no imaging library.
    raw = gzip.decompress(path.read_bytes())
    (code,), (offset,) = struct.unpack_from("<h", raw, 70), struct.unpack_from("<f", raw, 108)
    axes = np.array(struct.unpack_from("<12f", raw, 280)).reshape(3, 4)[:, :3]
    if code not in _NIFTI_TYPES or not np.allclose(axes, np.eye(3) * VOXEL_MM):
        raise InputError(f"{path} must be int16 or uint8 with 4 mm voxels in RAS+ order: resample it.")
    shape = struct.unpack_from("<3h", raw, 42)[::-1]
    return np.frombuffer(raw, _NIFTI_TYPES[code], int(np.prod(shape)), int(offset)).reshape(shape)[:, ::-1, ::-1]


def _body(folder: Path, tissue_of: Indices) -> Body:
    hounsfield, labels = _read_nifti(folder / "hu.nii.gz"), tissue_of[_read_nifti(folder / "labels.nii.gz")]
    # Spread arms fit no bore. Keep what lies near the midline; posing adds arms of its own.
    near_midline = np.abs(np.arange(labels.shape[2]) - labels.shape[2] / 2) * VOXEL_MM < 130
    keep = np.zeros(labels.shape, bool)
    for z, plane in enumerate(labels):
        parts, _ = ndimage.label(plane > 0)
        keep[z] = np.isin(parts, parts[:, near_midline]) & (parts > 0)
    box = ndimage.find_objects(keep.astype(np.uint8))[0]
    margin = ((0, 0), (_MARGIN, _MARGIN), (_MARGIN, _MARGIN))
    skin = ndimage.binary_dilation(keep)
    hounsfield = np.pad(np.where(skin, hounsfield, -1000)[box], margin, constant_values=-1000)
    labels = np.pad((labels * keep)[box], margin)
    return Body(folder.name, hounsfield.astype(np.float32), labels)
