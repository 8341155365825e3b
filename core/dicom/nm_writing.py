"""Writing NM TOMO and NM RECON TOMO objects."""

from collections.abc import Sequence

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag

from photopeak.core.arrays import Floats, Indices
from photopeak.core.dicom import building, tags
from photopeak.core.dicom.building import code, item, put
from photopeak.core.errors import InputError
from photopeak.core.spect.projections import Projections, Window
from photopeak.core.volume import Volume

_TOMO_VECTORS = ("EnergyWindowVector", "DetectorVector", "RotationVector", "AngularViewVector")
_OF_SOURCE_FRAMES = (*_TOMO_VECTORS, "ActualFrameDuration", "TableHeight", "TableTraverse", "CountRate")
_MOST_IS = 2**31 - 1


def _window_item(ranges_kev: Sequence[tuple[float, float]]) -> Dataset:
    ranges = [item(EnergyWindowLowerLimit=lower, EnergyWindowUpperLimit=upper) for lower, upper in ranges_kev]
    return item(EnergyWindowRangeSequence=ranges)


def _kept(source: Dataset, *keywords: str) -> Dataset:
    return Dataset({source[keyword].tag: source[keyword] for keyword in keywords if keyword in source})


def _fill(header: Dataset, instance_uid: str, projections: Projections, stored: Indices) -> tuple[Dataset, Dataset]:
    """Add what both kinds of object share. Returns their one detector item and one rotation item."""
    source = tags.first_item(header, "DetectorInformationSequence")
    detector = put(_kept(source, "CollimatorGridName", "ZoomFactor"), CollimatorType="PARA", FocalDistance=None)
    angles_deg = np.degrees(projections.orbit.angles_rad)
    rotation = put(
        _kept(tags.first_item(header, "RotationInformationSequence"), "TableHeight", "TableTraverse"),
        StartAngle=round(angles_deg[0] % 360, 5),
        AngularStep=projections.arc_deg / len(angles_deg),
        RotationDirection="CC",
        ScanArc=projections.arc_deg,
        ActualFrameDuration=round(1000 * (projections.seconds_per_view or 0)),
        NumberOfFramesInRotation=len(angles_deg),
        RadialPosition=projections.orbit.radii_mm.round(2),
    )
    building.drop(header, (*_OF_SOURCE_FRAMES, "PatientPosition"))
    put(
        header,
        Modality="NM",
        InstanceNumber=1,
        NumberOfFrames=len(stored),
        PixelSpacing=[projections.pixel_mm] * 2,
        NumberOfDetectors=1,
        DetectorInformationSequence=[detector],
        NumberOfRotations=1,
        RotationInformationSequence=[rotation],
        CountsAccumulated=None,
    )
    orientation = ("PatientOrientationCodeSequence", "PatientGantryRelationshipCodeSequence")
    building.ensure(header, (*orientation, "RadiopharmaceuticalInformationSequence"))
    building.identify(header, uid.NuclearMedicineImageStorage, instance_uid)
    building.put_pixels(header, stored)
    return detector, rotation


def _whole_counts(counts: Floats) -> Indices:
    """Rounding that carries each remainder to the next pixel, so that faint regions keep their counts."""
    running = np.floor(np.cumsum(counts.reshape(len(counts), -1), axis=1, dtype=np.float64) + 0.5)
    whole = np.diff(running, axis=1, prepend=0).reshape(counts.shape)
    if whole.max() > 65535:
        raise InputError("A pixel holds over 65,535 counts, which NM TOMO cannot store. Drop the 'projections' output.")
    return whole.astype(np.uint16)


def as_tomo(header: Dataset, instance_uid: str, projections: Projections, *, derived: bool = True) -> Dataset:
    """Make `header` into one detector's projections."""
    source_position = tags.numbers(tags.first_item(header, "DetectorInformationSequence"), "ImagePositionPatient")
    stored = _whole_counts(np.concatenate(list(projections.counts.values())))
    detector, _ = _fill(header, instance_uid, projections, stored)
    position, start = projections.grid.position_mm(0), projections.orbit.angles_rad[0]
    if len(source_position) == 3 and not source_position[:2].any():  # Keep to a vendor's (0, 0, z).
        position[:2] = 0
    put(
        detector,
        ImagePositionPatient=None if projections.top_of_axis_mm is None else position.round(5),
        ImageOrientationPatient=np.round([-np.cos(start), np.sin(start), 0, 0, 0, -1], 8) + 0.0,
    )
    window, view = np.divmod(np.arange(len(stored)), projections.shape[0])
    ones = np.ones_like(view)
    return put(
        header,
        ImageType=["DERIVED" if derived else "ORIGINAL", "PRIMARY", "TOMO", "EMISSION"],
        FrameIncrementPointer=[Tag(keyword) for keyword in _TOMO_VECTORS],
        **dict(zip(_TOMO_VECTORS, (window + 1, ones, ones, view + 1), strict=True)),
        NumberOfEnergyWindows=len(projections.counts),
        EnergyWindowInformationSequence=[_window_item(one.ranges_kev) for one in projections.counts],
        CountsAccumulated=total if (total := int(stored.sum(dtype=np.int64))) <= _MOST_IS else None,
    )


def as_reconstruction(
    header: Dataset,
    instance_uid: str,
    volume: Volume,
    projections: Projections,
    windows: Sequence[Window],
    *,
    becquerels: bool,
    corrections: Sequence[str],
) -> Dataset:
    """Make `header` into a reconstruction of `projections`, in Bq/mL or in counts."""
    volume = volume.upright()  # Slices then advance along the normal, so that their spacing is positive.
    stored, slope = building.quantise(volume.values, 65535)
    detector, _ = _fill(header, instance_uid, projections, stored)
    put(detector, **building.plane_of(volume.grid, 0))
    units = code("Bq/ml", "UCUM", "Becquerels/milliliter") if becquerels else code("{counts}", "UCUM", "Counts")
    mapping = item(
        LUTExplanation="Activity concentration" if becquerels else "Counts per view, not calibrated",
        LUTLabel="BQML" if becquerels else "CNTS",
        MeasurementUnitsCodeSequence=[units],
        RealWorldValueSlope=slope,
        RealWorldValueIntercept=0.0,
    )
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", 65535)
    building.drop(header, ["TypeOfDetectorMotion"])
    return put(
        header,
        ImageType=["DERIVED", "PRIMARY", "RECON TOMO", "EMISSION"],
        FrameIncrementPointer=Tag("SliceVector"),
        SliceVector=np.arange(1, len(stored) + 1),
        NumberOfSlices=len(stored),
        SliceThickness=volume.grid.voxel_mm[0],
        SpacingBetweenSlices=volume.grid.voxel_mm[0],
        NumberOfEnergyWindows=1,
        EnergyWindowInformationSequence=[_window_item([one for window in windows for one in window.ranges_kev])],
        CorrectedImage=list(dict.fromkeys([*tags.words(header, "CorrectedImage"), *corrections])),
        RealWorldValueMappingSequence=[mapping],
        WindowCenter=32768,
        WindowWidth=65536,
    )
