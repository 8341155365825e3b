"""What a PET series' tags say about it."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace

from pydicom import Dataset, uid

from photopeak.core.dicom import enhanced_pet, tags
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.pet.gantry import ACCEPTANCES_DEG, DIAMETERS_MM, LENGTHS_MM
from photopeak.core.pet.scatter import Detectors

_NAMED_UNCORRECTED = re.compile(r"(?<![A-Z])(NAC|NO[N]?[ _-]?(AC|ATT\w*)|UNCORR\w*)(?![A-Z])")
_DENIES_TOF = re.compile(r"(?<![A-Z])(NON?|WITHOUT)[ _-]?TOF|TOF[ _:=-]*(OFF|NO|FALSE)\b")
_NAMES_TOF = re.compile(r"TOF|-TF\b|\b(VP|QC)FX")
"""Siemens' `PSF+TOF 2i21s`, Philips' `BLOB-OS-TF` and GE's `VPFX`."""
_NAMES_ANOTHER = re.compile(r"^(WB )?(OSEM[23]D|PSF) \d+I\d+S( RD\d+)?$|RAMLA|\b(VP|QC)HD")
"""The same makers' methods that have no time of flight."""
_NAMES_RINGS = re.compile(r"\bM?RD ?(\d{1,3})\b")
"""Siemens' `PSF+TOF 4i5s RD322`."""
_RING_DIFFERENCES = 25, 1000


@dataclass(frozen=True)
class Evidence:
    """No single tag can be trusted: GE lists ATTN on uncorrected series, and corrected ones can be in counts."""

    of_correction: tuple[str, ...]
    against: tuple[str, ...]

    @property
    def corrected(self) -> bool | None:
        return None if bool(self.of_correction) == bool(self.against) else bool(self.of_correction)


def read_slices(series: Series) -> list[Dataset]:
    return [
        one
        for read in series.read()
        for one in (enhanced_pet.slices(read) if enhanced_pet.is_enhanced(read) else [read])
    ]


def _as_slice(header: Dataset) -> Dataset:
    return enhanced_pet.first_header(header) if enhanced_pet.is_enhanced(header) else header


def correction_evidence(header: Dataset) -> Evidence:
    header = _as_slice(header)
    applied, units = tags.words(header, "CorrectedImage"), tags.text(header, "Units")
    method = tags.text(header, "AttenuationCorrectionMethod").upper()
    has_method = method not in ("", "NONE", "NO") and not _NAMED_UNCORRECTED.search(method)
    ge_flag = tags.private(header, 0x0009, "GEMS_PETD", 0x8C)
    from_ge = tags.text(header, "Manufacturer").upper().startswith("GE")
    ge_flag = (int.from_bytes(ge_flag, "little") if isinstance(ge_flag, bytes) else ge_flag) if from_ge else None
    enhanced = tags.text(header, "AttenuationCorrected")
    named = _NAMED_UNCORRECTED.search(tags.text(header, "SeriesDescription").upper()) is not None

    of_correction = {
        "CorrectedImage has ATTN and SCAT": "ATTN" in applied and "SCAT" in applied,
        "it names an AttenuationCorrectionMethod": has_method,
        "CorrectedImage has ATTN and its units are quantitative": "ATTN" in applied
        and units in ("BQML", "GML", "CM2ML"),
        "GE's attenuation flag is set": bool(ge_flag),
        "AttenuationCorrected is YES": enhanced == "YES",
    }
    against = {
        "CorrectedImage lacks ATTN": bool(applied) and "ATTN" not in applied,
        "GE's attenuation flag is 0": ge_flag == 0,
        "AttenuationCorrected is NO": enhanced == "NO",
    }
    if not any(of_correction.values()):  # Weak signs, since both series of a study can share a description.
        against["its description says so"] = named
        against["it has GE's ATTN without SCAT or a method"] = from_ge and "ATTN" in applied
    return Evidence(*(tuple(sign for sign, seen in signs.items() if seen) for signs in (of_correction, against)))


def check_uncorrected(header: Dataset) -> None:
    """Refuse all but a static PET volume that is known to be uncorrected."""
    with tags.parsing("The PET header"):
        header = _as_slice(header)
        evidence, kind = correction_evidence(header), tags.words(header, "SeriesType")
        sop_class = tags.text(header, "SOPClassUID")
    if sop_class not in (uid.PositronEmissionTomographyImageStorage, *enhanced_pet.CLASSES):
        raise NotApplicable("This is not a PET image. The PET engine needs the uncorrected slices.")
    if evidence.corrected:
        raise NotApplicable(f"It is already attenuation-corrected: {evidence.of_correction[0]}. Send the NAC series.")
    if "REPROJECTION" in kind:
        raise NotApplicable("This is a reprojection, not a volume. The PET engine needs the uncorrected slices.")
    if evidence.corrected is None:
        doubt = f"{evidence.of_correction[0]}, yet {evidence.against[0]}" if evidence.against else "its tags do not say"
        raise InputError(
            f"It may already be attenuation-corrected: {doubt}. Export the NAC series with its tags intact."
        )
    if kind[:1] in (["DYNAMIC"], ["GATED"]):
        raise InputError(f"This is a {kind[0].lower()} series. Send a static reconstruction.")


def check_whole_and_uncorrected(series: Series) -> None:
    check_uncorrected(series.header)
    if series.complete is False:
        raise InputError(f"The series is incomplete: {len(series.paths)} of {series.expected} objects. Send the rest.")


def quarter_turns_to_couch(header: Dataset) -> int:
    """Where the couch lies: 0 behind the patient, 1 on their right, 2 in front, 3 on their left."""
    if position := tags.text(header, "PatientPosition").upper():
        return {"DR": 1, "P": 2, "DL": 3}.get(position[2:], 0)
    orientation = tags.first_item(header, "PatientOrientationCodeSequence")
    lying = tags.text(tags.first_item(orientation, "PatientOrientationModifierCodeSequence"), "CodeMeaning").lower()
    return next((turns for turns, word in enumerate(("supine", "right", "prone", "left")) if word in lying), 0)


def has_time_of_flight(header: Dataset) -> bool | None:
    """Whether the reconstruction used it, if the header says. A scanner that has it often leaves it out of this one."""
    method, stated = tags.text(header, "ReconstructionMethod").upper(), tags.text(header, "TimeOfFlightInformationUsed")
    if detectors(header).septa or stated == "FALSE" or _DENIES_TOF.search(method):
        return False
    if stated == "TRUE" or _NAMES_TOF.search(method):
        return True
    return False if _NAMES_ANOTHER.search(method) else None


def detectors(header: Dataset) -> Detectors:
    septa = {"RING": True, "NONE": False}.get(tags.text(header, "CollimatorType"))
    said = Detectors(septa, subtracted="SCAT" in tags.words(header, "CorrectedImage"))
    with suppress(InputError):  # A window that no scanner has, such as one of zeros, says nothing.
        window = tags.first_item(header, "EnergyWindowRangeSequence")
        said = replace(said, least_kev=tags.number(window, "EnergyWindowLowerLimit"))
    return said


def _within(header: Dataset, keyword: str, place: int, least: float, most: float) -> float | None:
    """A value that no scanner has, such as a zero, says nothing."""
    with suppress(InputError, IndexError):
        if least <= (value := float(tags.numbers(header, keyword)[place])) <= most:
            return value
    return None


def gantry_length_mm(header: Dataset) -> float | None:
    return _within(header, "FieldOfViewDimensions", 1, *LENGTHS_MM)


def gantry_diameter_mm(header: Dataset) -> float | None:
    """GE gives that of the field of view instead, which is less."""
    return _within(header, "FieldOfViewDimensions", 0, *DIAMETERS_MM)


def acceptance_deg(header: Dataset) -> float | None:
    return _within(header, "AxialAcceptance", 0, *ACCEPTANCES_DEG)


def ring_difference(header: Dataset) -> float | None:
    """The most rings that a line crosses, which Siemens writes where the standard has degrees."""
    named = _NAMES_RINGS.search(tags.text(header, "ReconstructionMethod").upper())
    return float(named[1]) if named else _within(header, "AxialAcceptance", 0, *_RING_DIFFERENCES)
