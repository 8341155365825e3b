"""Reading DICOM files within limits."""

import io
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import BaseTag

from photopeak.core.arrays import Indices
from photopeak.core.dicom import tags
from photopeak.core.errors import InputError

MOST_BYTES = 2**30
"""The largest object, after inflating or decoding."""
LOSSY_SYNTAXES = (
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless, uid.JPEG2000, uid.JPEG2000MC, uid.HTJ2K),
    *uid.MPEGTransferSyntaxes,
)
_FIRST_PIXEL_TAG = 0x7FE00008
_UNDEFINED_LENGTH = 0xFFFFFFFF


class _Inflating(io.BytesIO):
    """Inflates no more than is read, so a header costs little and a bomb is stopped early."""

    def __init__(self, deflated: bytes, most_bytes: int) -> None:
        super().__init__()
        self._most_bytes = most_bytes
        self._rest, self._inflater, self._length = deflated, zlib.decompressobj(-zlib.MAX_WBITS), 0

    def read(self, size: int | None = -1) -> bytes:
        place = self.tell()
        wanted = self._most_bytes + 1 if size is None or size < 0 else min(place + size, self._most_bytes + 1)
        if wanted > self._length:
            self.seek(self._length)
            self._length += self.write(self._inflater.decompress(self._rest, wanted - self._length + 16384))
            self._rest = self._inflater.unconsumed_tail
            self.seek(place)
        if self._length > self._most_bytes:
            raise InputError(f"The object inflates past the limit of {self._most_bytes / 2**20:g} MB.")
        return super().read(size)


def _from_tag(first: int) -> Callable[[BaseTag, str | None, int], bool]:
    return lambda tag, vr, length: int.__ge__(tag, first)


def decode(stream: BinaryIO, syntax: uid.UID, *, before: int | None = None, most_bytes: int = MOST_BYTES) -> Dataset:
    """The dataset in `stream`, up to the tag `before`."""
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        stream = _Inflating(stream.read(), most_bytes)
    implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
    return read_dataset(stream, implicit, little, stop_when=None if before is None else _from_tag(before))


def is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def read_meta(file: BinaryIO) -> Dataset:
    """A file's meta information. The file is left at the start of its dataset."""
    read_preamble(file, force=False)
    return read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag.group != 2)


def read(path: Path, *, before: int | None = None) -> Dataset:
    with path.open("rb") as file, tags.parsing("A DICOM file"):
        meta = read_meta(file)
        dataset = decode(file, meta.TransferSyntaxUID, before=before)
        dataset.ensure_file_meta()
        dataset.file_meta.update(meta)
    return dataset


def read_header(path: Path) -> Dataset:
    return read(path, before=_FIRST_PIXEL_TAG)


def is_cut_short(dataset: Dataset) -> bool:
    """Whether a freshly read dataset ends early, which pydicom lets pass."""
    last = dataset.get_item(max(map(int, dataset.keys())), keep_deferred=True) if len(dataset) else None
    if isinstance(last, RawDataElement) and last.length != _UNDEFINED_LENGTH and len(last.value or b"") < last.length:
        return True
    is_image = "Rows" in dataset or "Image Storage" in uid.UID(tags.text(dataset, "SOPClassUID")).name
    return last is None or (is_image and last.tag < _FIRST_PIXEL_TAG)


def pixels(dataset: Dataset) -> Indices:
    """Stored values [frame, row, column]."""
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax in LOSSY_SYNTAXES or tags.text(dataset, "LossyImageCompression") == "01":
        raise InputError("The pixels were compressed with loss, so they cannot be quantified. Send a lossless copy.")
    with tags.parsing("The pixel data"):
        shape = (int(tags.number(dataset, "NumberOfFrames") or 1), int(dataset.Rows), int(dataset.Columns))
        size = int(np.prod(shape, dtype=object)) * int(dataset.BitsAllocated) // 8
        if size > MOST_BYTES:
            raise InputError("An image declares over 1 GiB of pixels, which is the limit.")
        if "PixelData" not in dataset or (not (syntax and syntax.is_compressed) and len(dataset.PixelData) < size):
            raise InputError("A file is cut short inside its pixel data. Copy or send it again.")
        return dataset.pixel_array.reshape(shape)
