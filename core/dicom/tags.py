"""Reading tags as plain values, whether they are absent, empty, single or many."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import Dataset, config
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.multival import MultiValue
from pydicom.sequence import Sequence
from pydicom.valuerep import DT
from pydicom.values import convert_SQ

from photopeak.core.arrays import Floats
from photopeak.core.errors import InputError

# Real devices break the standard's rules on values, and pydicom's warnings about that would quote patients' data.
config.settings.reading_validation_mode = config.IGNORE

_PARSING_ERRORS = (
    *(ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, TypeError, ValueError),
    *(BytesLengthException, InvalidDicomError, struct.error, zlib.error),
)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """pydicom parses lazily and fails in many ways. Turn them into one error that quotes nothing of the data."""
    try:
        yield
    except InputError:
        raise
    except _PARSING_ERRORS as error:
        raise InputError(f"{what} is damaged or malformed ({type(error).__name__}). Export it again.") from error


def listed(value: Any) -> list[Any]:
    if isinstance(value, MultiValue | Sequence | list):
        return list(value)
    return [] if value is None or value == "" else [value]


def items(dataset: Dataset, keyword: str) -> list[Any]:
    return listed(dataset.get(keyword))


def first_item(dataset: Dataset, keyword: str) -> Dataset:
    return next(iter(items(dataset, keyword)), Dataset())


def words(dataset: Dataset, keyword: str) -> list[str]:
    return [str(value).strip().upper() for value in items(dataset, keyword)]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(str(value).strip() for value in items(dataset, keyword))


def numbers(dataset: Dataset, keyword: str) -> Floats:
    with parsing(f"The tag {keyword}"):
        values = np.array([float(value) for value in items(dataset, keyword)])
    if not np.isfinite(values).all():
        raise InputError(f"The tag {keyword} is not a finite number. Export the series again.")
    return values


def number(dataset: Dataset, keyword: str) -> float | None:
    values = numbers(dataset, keyword)
    return float(values[0]) if len(values) else None


def required(dataset: Dataset, keyword: str, count: int = 1) -> Floats:
    values = numbers(dataset, keyword)
    if len(values) != count:
        raise InputError(f"The tag {keyword} should hold {count} value(s), not {len(values)}. Export the series again.")
    return values


def parse_moment(value: str) -> datetime | None:
    """A DICOM date-time as the scanner's clock showed it, or None if it is empty or no real time."""
    try:
        moment = DT(value.replace(":", ""))
    except ValueError:
        return None
    return datetime.combine(moment.date(), moment.time()) if moment and len(value) >= 12 else None


def moment(dataset: Dataset, prefix: str) -> datetime | None:
    """The time in a pair of tags such as SeriesDate and SeriesTime."""
    date = text(dataset, f"{prefix}Date").replace(".", "")
    return parse_moment(date + text(dataset, f"{prefix}Time")) if len(date) == 8 else None


def private(dataset: Dataset, group: int, creator: str, offset: int) -> Any:
    """A vendor's value, or None. Anonymisers blank or drop creators, so a nameless first block is taken as it."""
    names = {block: str(dataset[group, block].value or "") for block in range(0x10, 0x20) if (group, block) in dataset}
    blocks = [block for block, name in names.items() if creator in name.upper()] or [0x10] * (not names.get(0x10))
    tag = next((tag for block in blocks if (tag := (group, block << 8 | offset)) in dataset), None)
    return None if tag is None else dataset[tag].value


def private_items(value: Any) -> list[Dataset]:
    """The items of a vendor's sequence, which implicit VR may have left as bytes."""
    return list(convert_SQ(value, True, True)) if isinstance(value, bytes) else listed(value)


def private_numbers(dataset: Dataset, group: int, creator: str, offset: int, count: int | None = None) -> Floats:
    """A vendor's numbers. Implicit VR leaves them as bytes: text, or else `count` floats of whichever size fits."""
    value = private(dataset, group, creator, offset)
    if isinstance(value, bytes):
        if not value.strip(b"0123456789+-.eE\\ \0") and value[0] != 0 and b"\0" not in value[:-1]:
            value = [part for part in value.rstrip(b"\0 ").split(b"\\") if part]
        else:
            size = len(value) // count if count and len(value) in (4 * count, 8 * count) else 8
            value = np.frombuffer(value[: len(value) // size * size], f"<f{size}").tolist()
    return np.array([float(one) for one in listed(value)])
