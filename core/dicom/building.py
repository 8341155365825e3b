"""Building datasets: values that fit their VR, pixels, and the modules that every image needs."""

import struct
import uuid
from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import MAX_VALUE_LEN

from photopeak.core.arrays import Floats, Indices
from photopeak.core.dicom import tags
from photopeak.core.volume import Grid

VERSION = version("photopeak")
_NAMESPACE = uuid.UUID("5b0e6f0c-7d1e-4c57-9a43-208e177a0511")
IMPLEMENTATION_UID = uid.UID(f"2.25.{_NAMESPACE.int}")
IMPLEMENTATION_NAME = f"PHOTOPEAK_{VERSION}"[:16]


def stable_uid(*parts: object) -> str:
    """The same UID for the same `parts`, every time."""
    return f"2.25.{uuid.uuid5(_NAMESPACE, repr(parts)).int}"


def _fitted(vr: str, value: Any) -> Any:
    if isinstance(value, np.ndarray | tuple | list):
        return [_fitted(vr, one) for one in value]
    if isinstance(value, np.generic):
        value = value.item()
    if vr == "DS" and value is not None:
        return f"{float(value):.9g}"
    return value[: MAX_VALUE_LEN.get(vr)] if isinstance(value, str) else value


def put(dataset: Dataset, **values: Any) -> Dataset:
    """Set tags by keyword, as new elements, so that a dataset which shares the old ones is untouched."""
    for keyword, value in values.items():
        vr = dictionary_VR(keyword)
        dataset.add_new(keyword, vr, _fitted(vr, value))
    return dataset


def item(**values: Any) -> Dataset:
    return put(Dataset(), **values)


def code(value: str, scheme: str, meaning: str) -> Dataset:
    return item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def drop(dataset: Dataset, keywords: Iterable[str]) -> None:
    for keyword in keywords:
        if keyword in dataset:
            del dataset[keyword]


def ensure(dataset: Dataset, keywords: Iterable[str]) -> Dataset:
    """Add, empty, whichever of these type 2 tags is missing."""
    return put(dataset, **{keyword: None for keyword in keywords if keyword not in dataset})


def put_moment(dataset: Dataset, prefix: str, moment: datetime) -> None:
    put(dataset, **{f"{prefix}Date": f"{moment:%Y%m%d}", f"{prefix}Time": f"{moment:%H%M%S}"})


def quantise(values: Floats, most: int) -> tuple[Indices, float]:
    """Stored values up to `most`, and their slope, rounded as it will be written."""
    slope = float(f"{max(float(values.max()), 1e-20) / most * 1.000001:.8g}")
    return np.rint(np.maximum(values, 0) / slope).astype(np.uint16), slope


def put_pixels(dataset: Dataset, stored: Indices) -> None:
    put(
        dataset,
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=stored.shape[-2],
        Columns=stored.shape[-1],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(stored.dtype.kind == "i"),
    )
    dataset.add_new("PixelData", "OW", stored.astype(stored.dtype.newbyteorder("<")).tobytes())


def plane_of(grid: Grid, index: int) -> dict[str, Floats]:
    directions = grid.affine[:3, :3] / grid.voxel_mm
    return {
        "ImagePositionPatient": grid.position_mm(index).round(5) + 0.0,
        "ImageOrientationPatient": np.concatenate([directions[:, 2], directions[:, 1]]).round(8) + 0.0,
    }


def file_start(sop_class: str, instance_uid: str, syntax: str) -> bytes:
    """A file up to its dataset. pydicom takes half a millisecond over them, too long for receiving."""
    uids = {0x02: sop_class, 0x03: instance_uid, 0x10: syntax, 0x12: IMPLEMENTATION_UID}
    group = struct.pack("<HH2s2xI2s", 2, 1, b"OB", 2, b"\0\1")
    for element, value in uids.items():
        encoded = value.encode("latin-1") + bytes(len(value) % 2)
        group += struct.pack("<HH2sH", 2, element, b"UI", len(encoded)) + encoded
    return bytes(128) + b"DICM" + struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(group)) + group


def identify(dataset: Dataset, sop_class: str, instance_uid: str) -> None:
    put(dataset, SOPClassUID=sop_class, SOPInstanceUID=instance_uid)
    dataset.file_meta = FileMetaDataset()
    put(
        dataset.file_meta,
        TransferSyntaxUID=uid.ExplicitVRLittleEndian,
        ImplementationClassUID=IMPLEMENTATION_UID,
        ImplementationVersionName=IMPLEMENTATION_NAME,
    )


def blank_header(*key: object) -> Dataset:
    """A nameless patient and a study of its own, for data that never were DICOM."""
    header = item(
        StudyInstanceUID=stable_uid(*key, "study"),
        SeriesInstanceUID=stable_uid(*key, "series"),
        FrameOfReferenceUID=stable_uid(*key, "frame"),
    )
    return complete_header(header)


def complete_header(header: Dataset) -> Dataset:
    """Add the type 2 tags of the modules that all our images share."""
    if "Laterality" not in header and not tags.text(header, "BodyPartExamined"):
        ensure(header, ["Laterality"])
    patient = ("PatientName", "PatientID", "PatientBirthDate", "PatientSex")
    study = ("StudyDate", "StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName")
    return ensure(header, (*patient, *study, "SeriesNumber", "Manufacturer", "PositionReferenceIndicator"))
