"""Reading an uncorrected PET series, and finding its CT-corrected twin and its CT."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np
from pydicom import Dataset

from photopeak.config.equipment import Equipment, PetScanner
from photopeak.config.settings import PetOptions
from photopeak.core.arrays import Floats
from photopeak.core.dicom import ct, pet, stack, suv, tags
from photopeak.core.dicom.provenance import is_our_output
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError
from photopeak.core.materials import mu_per_cm, water_mu_per_cm
from photopeak.core.pet.calibration import Setup
from photopeak.core.pet.gantry import LONG_MM, Gantry
from photopeak.core.pet.scanner import Timing
from photopeak.core.pet.scatter import Detectors
from photopeak.core.volume import Grid, Volume

_RATES = ("BQML", "CPS", "PROPCPS")
_SAME_SCAN_S = 120
_USUAL_DIAMETER_MM, _LONGEST_USUAL_BED_MM = 800, 500
NARROWEST_CT_MM = 450


@dataclass(frozen=True, eq=False)
class Scan:
    slices: Sequence[Dataset]
    image: Volume

    @staticmethod
    def of(series: Series) -> Scan:
        slices, affine = stack.in_order(pet.read_slices(series))
        return Scan([one.dataset for one in slices], stack.stack(slices, affine))

    @property
    def header(self) -> Dataset:
        return self.slices[0]

    @cached_property
    def started(self) -> datetime | None:
        return min(filter(None, (tags.moment(one, "Acquisition") for one in self.slices)), default=None)

    @cached_property
    def seconds(self) -> Floats:
        """For how long each slice was scanned, or 0."""
        return np.array([(tags.number(one, "ActualFrameDuration") or 0) / 1000 for one in self.slices])

    @cached_property
    def _slices_at_each_time(self) -> Counter[str]:
        return Counter(tags.text(one, "FrameReferenceTime") for one in self.slices)

    @property
    def beds(self) -> int:
        """A bed's slices share their time. Siemens gives each slice of an overlap its own, as a moving couch does."""
        return max(1, sum(count > 1 for count in self._slices_at_each_time.values()))

    def times(self, factors: Sequence[float | None]) -> Volume | None:
        """The image with each slice times its factor, if they all have one."""
        if not all(factors):
            return None
        return Volume(self.image.values * np.array(factors, np.float32)[:, None, None], self.image.affine)

    def in_suv(self) -> Volume | None:
        return self.times([suv.suv_per_unit(one, self.started) for one in self.slices])

    def timing(self, equipment: Equipment, options: PetOptions) -> Timing:
        stated = pet.has_time_of_flight(self.header)
        return Timing(options.time_of_flight if stated is None else stated, self._listed(equipment).tof_ps)

    def gantry(self, equipment: Equipment) -> Gantry | None:
        """If it is known to be long. What is listed is taken over the header, but for a scan's own ring difference."""
        listed, length_mm = self._listed(equipment), self._length_mm(equipment)
        diameter_mm = listed.diameter_mm or pet.gantry_diameter_mm(self.header) or _USUAL_DIAMETER_MM
        if not length_mm or length_mm < LONG_MM or pet.detectors(self.header).septa:
            return None
        if not listed.ring_mm:
            return Gantry(length_mm, diameter_mm, listed.acceptance_deg or pet.acceptance_deg(self.header) or 90)
        rings = pet.ring_difference(self.header)
        degrees = math.degrees(math.atan(rings * listed.ring_mm / diameter_mm)) if rings else listed.acceptance_deg
        if degrees is None:
            raise InputError(
                "This scanner's correction depends on the ring difference that was reconstructed, and the header lacks "
                "it. Export the series with AxialAcceptance, or list the scanner's acceptance_deg under [pet_scanners]."
            )
        return Gantry(length_mm, diameter_mm, round(degrees, 1))

    def is_of_an_unknown_long_scanner(self, equipment: Equipment) -> bool:
        """One bed that no short scanner could hold. An anonymiser can also give every slice one time."""
        long = len(self.slices) * self.image.grid.voxel_mm[0] > _LONGEST_USUAL_BED_MM
        return long and len(self._slices_at_each_time) == 1 and not self._length_mm(equipment)

    def _length_mm(self, equipment: Equipment) -> float | None:
        return self._listed(equipment).length_mm or pet.gantry_length_mm(self.header)

    def _listed(self, equipment: Equipment) -> PetScanner:
        return equipment.pet_scanner(tags.text(self.header, "ManufacturerModelName"))

    def detectors(self, options: PetOptions) -> Detectors:
        said = pet.detectors(self.header)
        return said if options.scatter_subtracted is None else replace(said, subtracted=options.scatter_subtracted)

    def setup(self, model_sha256: str, options: PetOptions) -> Setup:
        def said(*keywords: str) -> str:
            return " / ".join(tags.text(self.header, keyword) for keyword in keywords)

        drug = tags.first_item(self.header, "RadiopharmaceuticalInformationSequence")
        applied = [one for one in tags.words(self.header, "CorrectedImage") if one != "SCAT"]
        applied += ["SCAT"] * self.detectors(options).subtracted
        return Setup(
            scanner=said("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "StationName"),
            software=said("SoftwareVersions"),
            units=said("Units"),
            corrections=" ".join([*sorted(applied), said("DecayCorrection")]),
            reconstruction=said("ReconstructionMethod", "ConvolutionKernel", "CollimatorType"),
            grid=f"{self.image.values.shape[1:]} of {self.image.grid.voxel_mm.round(1).tolist()} mm",
            half_life=f"{(tags.number(drug, 'RadionuclideHalfLife') or 0) / 60:.2g} min",
            frame_seconds="" if said("Units") in _RATES else str(sorted(set(map(round, self.seconds.tolist())))),
            model=model_sha256,
        )


def read_uncorrected(series: Series) -> Scan:
    pet.check_whole_and_uncorrected(series)
    scan = Scan.of(series)
    for one in (scan.slices[0], scan.slices[len(scan.slices) // 2], scan.slices[-1]):
        pet.check_uncorrected(one)
    return scan


def _beside(series: Series, others: Sequence[Series]) -> list[Series]:
    """Those of its frame of reference. An anonymiser may give one frame to many patients."""
    patient, found = tags.text(series.header, "PatientID"), []
    for one in (one for one in others if series.frame_uid and one.frame_uid == series.frame_uid):
        with suppress(InputError):
            if tags.text(one.header, "PatientID") == patient:
                found.append(one)
    return sorted(found, key=lambda one: one.uid)


def read_twin(series: Series, scan: Scan, others: Sequence[Series]) -> Scan | None:
    """A whole, corrected reconstruction of the same acquisition. One on the same matrix is preferred."""
    candidates = []
    for one in _beside(series, others):
        with suppress(InputError), tags.parsing("A related series"):
            corrected = one.modality == "PT" and pet.correction_evidence(one.header).corrected
            if corrected and one.complete is not False and not is_our_output(one.header):
                candidates.append((one.header.Rows != scan.header.Rows, one))
    for _, one in sorted(candidates, key=lambda pair: pair[0]):
        with suppress(InputError):
            twin = Scan.of(one)
            mine, theirs = scan.started, twin.started
            if not (mine and theirs) or abs((mine - theirs).total_seconds()) < _SAME_SCAN_S:
                return twin
    return None


@dataclass(frozen=True, eq=False)
class Measured:
    density: Volume
    """Attenuation relative to water."""
    slices: range
    """Those that the CT covers."""
    field_mm: float

    @property
    def shows_couch(self) -> bool:
        """A diagnostic CT is often zoomed in on the body."""
        return self.field_mm >= NARROWEST_CT_MM


def read_density(series: Series, others: Sequence[Series], grid: Grid) -> Measured | None:
    """Its CT on `grid`. Of several, the one that covers most, which is the one that was made for correction."""
    usable, reason = [], None
    for one in _beside(series, others):
        try:
            if ct.is_volume(one):
                scan = ct.read_ct(one)
                if len(covered := scan.covered_slices(grid)) * grid.voxel_mm[0] < 100:
                    raise InputError("It covers under 10 cm of the PET.")
                rank = one.study_uid == series.study_uid, scan.field_mm >= NARROWEST_CT_MM, len(covered), scan.field_mm
                usable.append((rank, scan, covered))
        except InputError as error:
            reason = error
    if not usable and reason:
        raise InputError(f"Its CT cannot be used. {reason}") from reason
    if not usable:
        return None
    _, scan, covered = max(usable, key=lambda entry: entry[0])
    density = mu_per_cm(scan.on(grid)[0], 511) / water_mu_per_cm(511)
    return Measured(Volume(density, grid.affine), covered, scan.field_mm)
