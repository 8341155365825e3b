"""Series: which files belong together, and whether they are all there."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pydicom import Dataset, uid

from photopeak.core.dicom import files, tags
from photopeak.core.errors import InputError

AFTER_IDENTITY = 0x00200053
"""The first tag past those that `Identity` needs."""


@dataclass(frozen=True)
class Identity:
    instance_uid: str
    series_uid: str
    study_uid: str
    frame_uid: str
    modality: str

    @staticmethod
    def of(dataset: Dataset) -> Identity:
        keywords = ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID", "Modality")
        with tags.parsing("A DICOM object"):
            values = [tags.text(dataset, keyword) for keyword in keywords]
        for keyword, value in zip(keywords[:3], values, strict=False):
            if not 0 < len(value) <= 128:
                raise InputError(f"A DICOM object has no usable {keyword}. Export it again.")
        instance, series, study, frame, modality = values
        return Identity(instance, series, study, frame, modality if modality.isalnum() and len(modality) <= 16 else "")


@dataclass(eq=False)
class Series:
    uid: str
    study_uid: str
    frame_uid: str
    modality: str
    paths: dict[str, Path] = field(default_factory=dict)
    """By SOP instance UID."""
    sender: str | None = None

    @cached_property
    def header(self) -> Dataset:
        return files.read_header(next(iter(self.paths.values())))

    def read(self) -> list[Dataset]:
        return [files.read(path) for path in self.paths.values()]

    @property
    def expected(self) -> int | None:
        return expected_objects(self.header)

    @property
    def complete(self) -> bool | None:
        return is_complete(len(self.paths), self.expected)

    def is_related(self, other: Series) -> bool:
        same_frame = bool(self.frame_uid) and self.frame_uid == other.frame_uid
        return other is not self and (self.study_uid == other.study_uid or same_frame)


def expected_objects(header: Dataset) -> int | None:
    """How many objects the series says that it has. CT does not say."""
    if "ConcatenationUID" in header:
        return int(tags.number(header, "InConcatenationTotalNumber") or 0) or None
    if tags.text(header, "SOPClassUID") != uid.PositronEmissionTomographyImageStorage:
        return 1 if tags.text(header, "Modality") in ("NM", "PT") and "NumberOfFrames" in header else None
    kind = next(iter(tags.words(header, "SeriesType")), "")
    # Static series also fill in NumberOfTimeSlices, with their number of beds.
    repeats = {"DYNAMIC": ["NumberOfTimeSlices"], "GATED": ["NumberOfRRIntervals", "NumberOfTimeSlots"]}.get(kind, [])
    return math.prod(int(tags.number(header, keyword) or 0) for keyword in ["NumberOfSlices", *repeats]) or None


def is_complete(count: int, expected: int | None) -> bool | None:
    """None if it cannot be told: more objects than expected show that the series' own count means something else."""
    return None if expected is None or count > expected else count == expected


def walk(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        yield from sorted(one for one in path.rglob("*") if one.is_file()) if path.is_dir() else [path]


def collect(paths: Iterable[Path]) -> tuple[list[Series], dict[Path, str]]:
    """The series in these files, and why each DICOM file that could not be placed was not."""
    found: dict[tuple[str, str], Series] = {}
    problems = {}
    for path in filter(files.is_dicom, paths):
        try:
            dataset = files.read(path, before=AFTER_IDENTITY)
            if dataset.file_meta.get("MediaStorageSOPClassUID") == uid.MediaStorageDirectoryStorage:
                continue
            one = Identity.of(dataset)
        except InputError as error:
            problems[path] = str(error)
            continue
        empty = Series(one.series_uid, one.study_uid, one.frame_uid, one.modality)
        found.setdefault((one.study_uid, one.series_uid), empty).paths.setdefault(one.instance_uid, path)
    return list(found.values()), problems
