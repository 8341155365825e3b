"""Body-weight SUV from a PET series' tags."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta

from pydicom import Dataset

from photopeak.core.decay import mean_remaining, remaining
from photopeak.core.dicom import files, tags
from photopeak.core.pet.suv import body_size_kg

_DAY_S = 86400
_LEAST_DOSE_BQ = 1e5
"""A smaller figure was entered in MBq."""


def suv_max(datasets: Sequence[Dataset]) -> float | None:
    """The highest body-weight SUV, or None if the tags do not define one."""
    with tags.parsing("The PET series"):
        starts = [start for one in datasets if (start := tags.moment(one, "Acquisition"))]
        highest = -math.inf
        for one in datasets:
            if (factor := suv_per_unit(one, min(starts, default=None))) is None:
                return None
            value = files.pixels(one).max() * (tags.number(one, "RescaleSlope") or 1)
            highest = max(highest, factor * (value + (tags.number(one, "RescaleIntercept") or 0)))
        return float(highest)


def weight_kg(image: Dataset) -> float | None:
    weight = tags.number(image, "PatientWeight") or 0
    return None if weight <= 1 else weight / 1000 if weight > 1000 else weight


def suv_per_unit(image: Dataset, first_acquired: datetime | None) -> float | None:
    units, body_kg = tags.text(image, "Units"), weight_kg(image)
    kind = "BSA" if units == "CM2ML" else tags.text(image, "SUVType") or "BW"
    if units == "GML" and kind == "BW":
        return 1.0
    if units == "CNTS" and (to_suv := _philips_factor(image, 0x00)) > 0:
        return to_suv
    if body_kg is None:
        return None
    if units in ("GML", "CM2ML"):
        height = tags.number(image, "PatientSize") or 0
        size_kg = body_size_kg(kind, body_kg, height * 100 if height < 3 else height, tags.text(image, "PatientSex"))
        return size_kg and body_kg / size_kg
    dose = dose_bq(image, first_acquired) if (becquerels := bq_per_unit(image)) > 0 else None
    return becquerels * body_kg * 1000 / dose if dose else None


def _philips_factor(image: Dataset, offset: int) -> float:
    return float(tags.private_numbers(image, 0x7053, "PHILIPS", offset, 1).sum())


def bq_per_unit(image: Dataset) -> float:
    """0 if the tags do not say."""
    units = tags.text(image, "Units")
    return _philips_factor(image, 0x09) if units == "CNTS" else float(units == "BQML")


def dose_bq(image: Dataset, first_acquired: datetime | None) -> float | None:
    """The injected activity, decayed to the time that the image's values refer to."""
    drug = tags.first_item(image, "RadiopharmaceuticalInformationSequence")
    dose, half_life_s = (tags.number(drug, f"Radionuclide{what}") or 0 for what in ("TotalDose", "HalfLife"))
    dose *= 1e6 if dose < _LEAST_DOSE_BQ else 1
    if dose > 0 and tags.text(image, "DecayCorrection") == "ADMIN":
        return dose
    reference = _reference(image, first_acquired, half_life_s) if dose > 0 and half_life_s > 0 else None
    if reference is None:
        return None
    injected = tags.parse_moment(tags.text(drug, "RadiopharmaceuticalStartDateTime"))
    if injected and -3600 < (waited_s := (reference - injected).total_seconds()) < 12 * half_life_s:
        return dose * remaining(waited_s, half_life_s)
    # With no date, or one that an anonymiser shifted, the clock decides: the injection was within the past day.
    injected = tags.parse_moment("20000101" + tags.text(drug, "RadiopharmaceuticalStartTime")) or injected
    if injected is None or half_life_s > _DAY_S / 2:
        return None
    return dose * remaining(((reference - injected).total_seconds() + 3600) % _DAY_S - 3600, half_life_s)


def _reference(image: Dataset, first_acquired: datetime | None, half_life_s: float) -> datetime | None:
    acquired, series = tags.moment(image, "Acquisition"), tags.moment(image, "Series")
    frame_s = (tags.number(image, "ActualFrameDuration") or 0) / 1000
    at_mean = acquired and acquired - timedelta(seconds=half_life_s * math.log2(mean_remaining(frame_s, half_life_s)))
    correction = tags.text(image, "DecayCorrection")
    if correction != "START":
        return at_mean if correction == "NONE" else None
    if stated := vendor_decay_reference(image):
        return stated
    if series and (first_acquired is None or series <= first_acquired):
        return series
    offset_ms = tags.number(image, "FrameReferenceTime")  # SeriesTime was rewritten after the scan.
    if acquired is None or at_mean is None or offset_ms is None:
        return None
    from_frame_start = tags.text(image, "Manufacturer").upper().startswith("GE")
    return (acquired if from_frame_start else at_mean) - timedelta(milliseconds=offset_ms)


def vendor_decay_reference(image: Dataset) -> datetime | None:
    for group, creator, offset in ((0x0009, "GEMS_PETD", 0x0D), (0x0071, "SIEMENS MED PT", 0x22)):
        value = tags.private(image, group, creator, offset)
        if stated := tags.parse_moment((value.decode("latin-1") if isinstance(value, bytes) else str(value)).strip()):
            return stated
    return None
