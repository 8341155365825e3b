"""Writing PET slices: corrected PET, and SPECT in PET's clothes."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from photopeak.core.arrays import Floats
from photopeak.core.dicom import building, enhanced_pet, suv, tags
from photopeak.core.dicom.building import item, put
from photopeak.core.dicom.provenance import Provenance, Step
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


def _in_place_of(
    sources: Sequence[Dataset], values: Floats, provenance: Provenance, output: str, description: str, **changed: Any
) -> list[Dataset]:
    """One slice for each of `sources`."""
    slices, reference = [], suv.vendor_decay_reference(sources[0])
    for index, (source, plane) in enumerate(zip(sources, values, strict=True)):
        header = provenance.derive(source, [source], output, description)
        building.drop(header, ("DoseCalibrationFactor", "ScatterFractionFactor", *enhanced_pet.ONLY_ENHANCED))
        put(header, ImageType=["DERIVED", "PRIMARY"], NumberOfSlices=len(sources), **changed)
        if tags.text(source, "SOPClassUID") in enhanced_pet.CLASSES:
            put(header, ImageIndex=index + 1, InstanceNumber=index + 1)
        if reference and changed["Units"] == "BQML":  # The private tag that held it is gone.
            building.put_moment(header, "Series", reference)
        slices.append(_as_slice(header, provenance.uid(output, index), plane))
    return slices


def corrected_slices(
    sources: Sequence[Dataset], values: Floats, provenance: Provenance, *, becquerels: bool
) -> list[Dataset]:
    """Unless they are `becquerels`, the units are proportional, so that no viewer shows an SUV."""
    kept = [word for word in tags.words(sources[0], "CorrectedImage") if word != "DCAL"]
    return _in_place_of(
        *(sources, values, provenance, "corrected", "AI attenuation-corrected, no CT"),
        Units="BQML" if becquerels else "PROPCNTS",
        CorrectedImage=list(dict.fromkeys([*kept, "ATTN", "SCAT", *["DCAL"] * becquerels])),
        AttenuationCorrectionMethod="Photopeak: neural network, no CT",
        ScatterCorrectionMethod="Photopeak: model of the estimated body",
    )


def attenuation_slices(sources: Sequence[Dataset], mu_per_cm: Floats, provenance: Provenance) -> list[Dataset]:
    """In the PET class and in 1/cm, so that nothing can take it for a CT."""
    summary = "The attenuation at 511 keV that a neural network estimated from uncorrected PET. It is not a CT."
    provenance = replace(provenance, summary=summary, steps=[Step.AI_DENSITY], parameters={"units": "1/cm"})
    return _in_place_of(sources, mu_per_cm, provenance, "density", "AI attenuation map, not a CT", Units="1CM")


def ratio_slices(sources: Sequence[Dataset], percent: Floats, provenance: Provenance) -> list[Dataset]:
    return _in_place_of(sources, percent, provenance, "ratio", "CTAC over AI, %", Units="PCNT")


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
