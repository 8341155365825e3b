"""A job's QC picture as a secondary capture, and its figures as a structured report."""

from collections.abc import Sequence
from dataclasses import dataclass

import highdicom as hd
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from photopeak.core.arrays import Indices
from photopeak.core.dicom import building
from photopeak.core.dicom.building import VERSION, put
from photopeak.core.dicom.provenance import DISCLAIMER, MANUFACTURER, SCHEME, Provenance

# Copied rather than passed to highdicom, which refuses values that real consoles write.
_OF_PATIENT_AND_STUDY = (
    *("SpecificCharacterSet", "PatientName", "PatientID", "IssuerOfPatientID", "PatientBirthDate", "PatientSex"),
    *("StudyInstanceUID", "StudyID", "StudyDate", "StudyTime", "AccessionNumber", "ReferringPhysicianName"),
    *("StudyDescription", "ContributingEquipmentSequence"),
)


@dataclass(frozen=True)
class Measurement:
    name: str
    label: str
    value: float
    ucum: str
    verdict: str


def _adopt(made: Dataset, result: Dataset, keywords: Sequence[str], description: str) -> Dataset:
    for keyword in keywords:
        if keyword in result:
            made.add(result[keyword])
    return put(made, SeriesDescription=f"Photopeak {description} (research)", SoftwareVersions=VERSION)


def secondary_capture(rgb: Indices, result: Dataset, provenance: Provenance) -> Dataset:
    picture = put(
        building.blank_header(provenance.uid("placeholder")),
        Modality="OT",
        ImageType=["DERIVED", "SECONDARY", "OTHER"],
        ConversionType="WSD",
        SeriesInstanceUID=provenance.uid("picture"),
        SeriesNumber=abs(result.SeriesNumber) + 4000,
        InstanceNumber=1,
        Manufacturer=MANUFACTURER,
    )
    building.drop(picture, ("FrameOfReferenceUID", "PositionReferenceIndicator"))
    building.put_moment(picture, "Content", provenance.made)
    building.identify(picture, uid.SecondaryCaptureImageStorage, provenance.uid("picture", 0))
    picture.set_pixel_data(rgb, "RGB", 8, generate_instance_uid=False)
    of_image = ("Laterality", "BodyPartExamined", "DerivationDescription", "SourceImageSequence", "ImageComments")
    return put(_adopt(picture, result, (*_OF_PATIENT_AND_STUDY, *of_image), "QC picture"), PatientOrientation=None)


def structured_report(
    measurements: Sequence[Measurement], results: Sequence[Dataset], provenance: Provenance
) -> Dataset:
    contains, comment = hd.sr.RelationshipTypeValues.CONTAINS, Code("121106", "DCM", "Comment")
    root = hd.sr.ContainerContentItem(Code("QC", SCHEME, "Photopeak quality figures"))
    root.ContentSequence = hd.sr.ContentSequence()
    for one in measurements:
        name, unit = Code(one.name.upper()[:16], SCHEME, one.label), Code(one.ucum, "UCUM", one.ucum.strip("{}"))
        number = hd.sr.NumContentItem(name, one.value, unit, relationship_type=contains)
        verdict = hd.sr.TextContentItem(Code("VERDICT", SCHEME, "Verdict"), one.verdict, "HAS PROPERTIES")
        number.ContentSequence = hd.sr.ContentSequence([verdict])
        root.ContentSequence.append(number)
    for text in (results[0].DerivationDescription, DISCLAIMER):
        root.ContentSequence.append(hd.sr.TextContentItem(comment, text, contains))

    def bare(result: Dataset) -> Dataset:
        kept = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
        empty = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID")
        blank = put(Dataset(), **dict.fromkeys((*empty, "StudyDate", "StudyTime", "ReferringPhysicianName")))
        blank.update({result[keyword].tag: result[keyword] for keyword in kept})
        return blank

    report = hd.sr.ComprehensiveSR(
        [bare(one) for one in results],
        root,
        series_instance_uid=provenance.uid("report"),
        series_number=abs(results[0].SeriesNumber) + 5000,
        sop_instance_uid=provenance.uid("report", 0),
        instance_number=1,
        manufacturer=MANUFACTURER,
        is_complete=True,
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
    )
    return _adopt(report, results[0], _OF_PATIENT_AND_STUDY, "QC figures")
