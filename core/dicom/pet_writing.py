"""Writing PET slices: corrected PET, and SPECT in PET's clothes."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np
from pydicom import Dataset, uid

from photopeak.core.arrays import Floats
from photopeak.core.dicom import building, tags
from photopeak.core.dicom.building import item, put
from photopeak.core.dicom.provenance import Provenance
from photopeak.core.volume import Volume

_OF_NM_ONLY = (
    *("NumberOfFrames", "FrameIncrementPointer", "EnergyWindowVector", "NumberOfEnergyWindows", "DetectorVector"),
    *("EnergyWindowInformationSequence", "NumberOfDetectors", "DetectorInformationSequence", "RotationVector"),
    *("NumberOfRotations", "RotationInformationSequence", "AngularViewVector", "CountsAccumulated", "CountRate"),
    *("TypeOfDetectorMotion", "ImageID", "TriggerSourceOrType", "PatientPosition", "AcquisitionTerminationCondition"),
)
_TYPE_2 = (
    *("CorrectedImage", "CollimatorType", "RadiopharmaceuticalInformationSequence", "SliceThickness"),
    *("PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence"),
    *("AcquisitionDate", "AcquisitionTime", "ActualFrameDuration"),
)


def _as_slice(header: Dataset, instance_uid: str, values: Floats) -> Dataset:
    stored, slope = building.quantise(values, 32767)
    building.put_pixels(header, stored.astype(np.int16))
    building.identify(header, uid.PositronEmissionTomographyImageStorage, instance_uid)
    return put(building.ensure(header, _TYPE_2), Modality="PT", RescaleIntercept=0, RescaleSlope=slope)


def corrected_slices(sources: Sequence[Dataset], values: Floats, provenance: Provenance) -> list[Dataset]:
    """One slice for each of `sources`, in its place. The units are proportional, so that no viewer shows an SUV."""
    slices = []
    for index, (source, plane) in enumerate(zip(sources, values, strict=True)):
        header = provenance.derive(source, [source], "corrected", "AI attenuation-corrected, no CT")
        kept = [word for word in tags.words(source, "CorrectedImage") if word != "DCAL"]
        building.drop(header, ("DoseCalibrationFactor", "ScatterFractionFactor"))
        put(
            header,
            ImageType=["DERIVED", "PRIMARY"],
            Units="PROPCNTS",
            CorrectedImage=list(dict.fromkeys([*kept, "ATTN", "SCAT"])),
            AttenuationCorrectionMethod="Photopeak: neural-network density, no CT",
            ScatterCorrectionMethod="Photopeak: convolution model",
        )
        slices.append(_as_slice(header, provenance.uid("corrected", index), plane))
    return slices


def as_slices(
    headers: Sequence[Dataset], volume: Volume, *, units: str, corrections: Sequence[str], started: datetime
) -> list[Dataset]:
    """Make each of `headers`, which bear their new instance UIDs, into a slice of `volume`."""
    volume = volume.upright()
    decayed = "DECY" in corrections
    for index, (header, plane) in enumerate(zip(headers, volume.values, strict=True)):
        building.put_moment(header, "Series", started)
        building.put_moment(header, "Acquisition", started)
        put(
            header,
            **building.plane_of(volume.grid, index),
            PixelSpacing=volume.grid.voxel_mm[1:],
            SliceThickness=volume.grid.voxel_mm[0],
            InstanceNumber=index + 1,
            ImageIndex=index + 1,
            NumberOfSlices=len(headers),
            SeriesType=["STATIC", "IMAGE"],
            Units=units,
            CountsSource="EMISSION",
            CorrectedImage=list(corrections),
            DecayCorrection="START" if decayed else "NONE",
            FrameReferenceTime=0,
            **({"DecayFactor": 1} if decayed else {}),
        )
        _as_slice(header, header.SOPInstanceUID, plane)
    return list(headers)


def spect_slices(
    volume: Volume,
    provenance: Provenance,
    description: str,
    *,
    becquerels: bool,
    corrections: Sequence[str],
    started: datetime | None,
    half_life_s: float,
) -> list[Dataset]:
    """A SPECT volume as PET-class slices, which ordinary viewers fuse, and show in SUV if it is in Bq/mL."""
    source = provenance.sources[0]
    given = tags.first_item(source, "RadiopharmaceuticalInformationSequence")
    drug = item(
        RadionuclideHalfLife=half_life_s, RadionuclideCodeSequence=tags.items(given, "RadionuclideCodeSequence")
    )
    dose_mbq = tags.number(given, "RadionuclideTotalDose") or 0
    injected = tags.parse_moment(tags.text(given, "RadiopharmaceuticalStartDateTime"))
    clock = tags.parse_moment("20000101" + tags.text(given, "RadiopharmaceuticalStartTime"))
    # A time without a date is taken for the scan's day only where no later scan would be of any use.
    if started and clock and not injected and half_life_s < 8 * 3600 and clock.time() <= started.time():
        injected = datetime.combine(started, clock.time())
    if started and injected and dose_mbq > 0:
        put(
            drug,
            RadionuclideTotalDose=dose_mbq * 1e6 if dose_mbq < 1e5 else dose_mbq,  # NM states MBq, and PET Bq.
            RadiopharmaceuticalStartDateTime=f"{injected:%Y%m%d%H%M%S}",
            RadiopharmaceuticalStartTime=f"{injected:%H%M%S}",
        )
    headers = []
    for index in range(len(volume.values)):
        header = provenance.derive(source, provenance.sources, "pet", description)
        building.drop(header, _OF_NM_ONLY)
        put(header, SOPInstanceUID=provenance.uid("pet", index), ImageType=["DERIVED", "PRIMARY"])
        headers.append(put(header, RadiopharmaceuticalInformationSequence=[drug]))
    units = "BQML" if becquerels else "CNTS"
    return as_slices(headers, volume, units=units, corrections=corrections, started=started or provenance.made)
