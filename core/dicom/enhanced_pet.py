"""Enhanced and Legacy Converted Enhanced PET, taken apart into classic slices."""

from datetime import timedelta

from pydicom import Dataset, uid

from photopeak.core.dicom import building, files, tags
from photopeak.core.dicom.building import put
from photopeak.core.errors import InputError

CLASSES = (uid.EnhancedPETImageStorage, uid.LegacyConvertedEnhancedPETImageStorage)

# Functional groups whose attributes mean the same in a classic slice. A later one wins.
_PLAIN_GROUPS = (
    *("UnassignedSharedConvertedAttributesSequence", "UnassignedPerFrameConvertedAttributesSequence"),
    *("PixelMeasuresSequence", "PlanePositionSequence", "PlaneOrientationSequence", "PixelValueTransformationSequence"),
    *("PETFrameAcquisitionSequence", "PETFrameCorrectionFactorsSequence"),
)
_CORRECTIONS = {
    "DecayCorrected": "DECY",
    "AttenuationCorrected": "ATTN",
    "ScatterCorrected": "SCAT",
    "DeadTimeCorrected": "DTIM",
    "GantryMotionCorrected": "MOTN",
    "PatientMotionCorrected": "PMOT",
    "CountLossNormalizationCorrected": "CLN",
    "RandomsCorrected": "RAN",
    "NonUniformRadialSamplingCorrected": "RADL",
    "SensitivityCalibrated": "DCAL",
    "DetectorNormalizationCorrection": "NORM",
}
_UNITS = {
    "bq/ml": "BQML",
    "{counts}": "CNTS",
    "{counts}/s": "CPS",
    "{propcounts}": "PROPCNTS",
    "{propcounts}/s": "PROPCPS",
    "g/ml{suvbw}": "GML",
    "{suvbw}g/ml": "GML",
}
ONLY_ENHANCED = (*_CORRECTIONS, "ReferencedFrameNumber", "TimeOfFlightInformationUsed")
"""What a slice keeps of its origin, and no classic object may hold."""


def is_enhanced(header: Dataset) -> bool:
    return tags.text(header, "SOPClassUID") in CLASSES and "PerFrameFunctionalGroupsSequence" in header


def slices(dataset: Dataset) -> list[Dataset]:
    """One for each frame. They keep the object's class and instance UID, so that a reference to one is to it."""
    with tags.parsing("The Enhanced PET object"):
        frames, stored = tags.items(dataset, "PerFrameFunctionalGroupsSequence"), files.pixels(dataset)
        if len(frames) != len(stored):
            raise InputError(f"The object has {len(stored)} frames but describes {len(frames)}. Export it again.")
        common, made = _common(dataset), []
        for index, plane in enumerate(stored):
            made.append(one := _frame(dataset, common, index))
            building.put_pixels(one, plane)
            put(one, BitsAllocated=8 * plane.itemsize, BitsStored=8 * plane.itemsize, HighBit=8 * plane.itemsize - 1)
            building.identify(one, dataset.SOPClassUID, dataset.SOPInstanceUID)
    return made


def first_header(dataset: Dataset) -> Dataset:
    with tags.parsing("The Enhanced PET object"):
        return _frame(dataset, _common(dataset), 0)


def _is_multi_frame(group: int, element: int) -> bool:
    """The standard's multi-frame attributes are numbered from 9000."""
    return group >= 0x5200 or (group in (0x0008, 0x0018, 0x0020, 0x0028) and element >= 0x9000) or group == 0x2050


def _common(dataset: Dataset) -> Dataset:
    common = Dataset({one.tag: one for one in dataset if not _is_multi_frame(one.tag.group, one.tag.element)})
    building.drop(common, ("NumberOfFrames", "AcquisitionDateTime", "AcquisitionContextSequence", "ViewCodeSequence"))
    stated = {keyword: tags.text(dataset, keyword) for keyword in _CORRECTIONS if keyword in dataset}
    if stated:
        put(common, **stated, CorrectedImage=[_CORRECTIONS[key] for key, value in stated.items() if value == "YES"])
    if timed := tags.text(dataset, "TimeOfFlightInformationUsed"):
        put(common, TimeOfFlightInformationUsed=timed)
    sizes_mm = [tags.number(dataset, one) for one in ("TransverseDetectorSeparation", "AxialDetectorDimension")]
    if all(sizes_mm):
        put(common, FieldOfViewDimensions=[round(one or 0) for one in sizes_mm])
    flavour = "".join(tags.words(dataset, "ImageType")[2:3])
    kind = "GATED" if "GATED" in flavour else flavour if flavour == "DYNAMIC" else "STATIC"
    put(common, SeriesType=tags.words(dataset, "SeriesType") or [kind, "IMAGE"], NumberOfSlices=dataset.NumberOfFrames)

    drug = Dataset({one.tag: one for one in tags.first_item(dataset, "RadiopharmaceuticalInformationSequence")})
    building.drop(drug, ["RadiopharmaceuticalAgentNumber"])
    if 0 < (dose := tags.number(drug, "RadionuclideTotalDose") or 0) < 1e5:  # Enhanced PET states MBq.
        put(drug, RadionuclideTotalDose=dose * 1e6)
    if injected := tags.parse_moment(tags.text(drug, "RadiopharmaceuticalStartDateTime")):
        put(drug, RadiopharmaceuticalStartTime=f"{injected:%H%M%S}")
    if drug:
        put(common, RadiopharmaceuticalInformationSequence=[drug])

    # A classic slice is decay-corrected to the injection or to its series' time.
    reference = tags.parse_moment(tags.text(dataset, "DecayCorrectionDateTime"))
    if stated.get("DecayCorrected") == "YES" and reference:
        put(common, DecayCorrection="ADMIN" if reference == injected else "START")
        if reference != injected:
            building.put_moment(common, "Series", reference)
    elif "DecayCorrected" in stated:
        put(common, DecayCorrection="NONE" if stated["DecayCorrected"] == "NO" else None)
    return common


def _frame(dataset: Dataset, common: Dataset, index: int) -> Dataset:
    holders = (
        dataset.PerFrameFunctionalGroupsSequence[index],
        tags.first_item(dataset, "SharedFunctionalGroupsSequence"),
    )

    def group(keyword: str) -> Dataset:
        return tags.first_item(holders[0], keyword) or tags.first_item(holders[1], keyword)

    one = Dataset(dict(common.items()))
    put(one, Units="PROPCNTS", CountsSource="EMISSION", FrameReferenceTime=0, ImageIndex=index + 1)
    one.update(common)
    for keyword in _PLAIN_GROUPS:
        one.update({element.tag: element for element in group(keyword)})
    building.drop(one, ("RescaleType", "SpacingBetweenSlices", "DataCollectionDiameter"))

    mapping = group("RealWorldValueMappingSequence")
    units = tags.text(tags.first_item(mapping, "MeasurementUnitsCodeSequence"), "CodeValue").lower()
    if units in _UNITS and (slope := tags.number(mapping, "RealWorldValueSlope")):
        intercept = tags.number(mapping, "RealWorldValueIntercept") or 0
        put(one, Units=_UNITS[units], RescaleSlope=slope, RescaleIntercept=intercept)
    content, method = group("FrameContentSequence"), group("PETReconstructionSequence")
    if began := tags.parse_moment(tags.text(content, "FrameAcquisitionDateTime")):
        building.put_moment(one, "Acquisition", began)
        middle = tags.parse_moment(tags.text(content, "FrameReferenceDateTime")) or began
        put(one, FrameReferenceTime=(middle - (tags.moment(one, "Series") or began)) / timedelta(milliseconds=1))
    if duration_ms := tags.number(content, "FrameAcquisitionDuration"):
        put(one, ActualFrameDuration=round(duration_ms))
    if method:
        words = ("ReconstructionType", "ReconstructionAlgorithm", "NumberOfIterations", "NumberOfSubsets")
        timed = " TOF" * (tags.text(dataset, "TimeOfFlightInformationUsed") == "TRUE")
        put(one, ReconstructionMethod=" ".join(tags.text(method, word) for word in words).strip() + timed)
    if tags.text(one, "DecayCorrection") in ("START", "ADMIN") and "DecayFactor" not in one:
        put(one, DecayFactor=1)
    return put(one, InstanceNumber=index + 1, ReferencedFrameNumber=index + 1)
