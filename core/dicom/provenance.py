"""What a derived image says about how it was made."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from functools import cached_property
from typing import Any

from pydicom import Dataset

from photopeak.core.dicom import tags
from photopeak.core.dicom.building import VERSION, code, complete_header, drop, item, put, put_moment, stable_uid

MANUFACTURER = "Photopeak"
DISCLAIMER = "Made by Photopeak, which is research software and not a cleared medical device."
PRIVATE_GROUP, PRIVATE_CREATOR = 0x0077, "PHOTOPEAK 1"
SCHEME = "99PHOTOPEAK"

_STALE = (
    *("SmallestImagePixelValue", "LargestImagePixelValue", "SmallestPixelValueInSeries", "LargestPixelValueInSeries"),
    *("WindowCenter", "WindowWidth", "WindowCenterWidthExplanation", "VOILUTFunction", "VOILUTSequence"),
    *("IconImageSequence", "RealWorldValueMappingSequence", "PixelPaddingValue", "PixelPaddingRangeLimit"),
    *("RescaleSlope", "RescaleIntercept", "RescaleType", "ModalityLUTSequence", "PixelAspectRatio"),
    *("InstanceCreatorUID", "SourceImageSequence", "RelatedSeriesSequence", "DigitalSignaturesSequence"),
    *("MACParametersSequence", "SeriesDescriptionCodeSequence", "SUVType", "PlanarConfiguration"),
)
_EQUIPMENT = {
    "manufacturer_model_name": "ManufacturerModelName",
    "device_serial_number": "DeviceSerialNumber",
    "station_name": "StationName",
    "institution_name": "InstitutionName",
}


class Step(Enum):
    """Derivation codes. The standard's own list has none for reconstruction or for a network's work."""

    OSEM = "SPECT reconstruction by OSEM"
    AI_VIEWS = "SPECT views synthesised by a neural network"
    CT_AC = "Attenuation correction from CT"
    WINDOW_SC = "Scatter correction from energy windows"
    ESSE_SC = "Scatter correction by effective source estimation"
    AI_AC = "Attenuation and scatter correction by a neural network"
    AI_DENSITY = "Density estimated by a neural network"
    BEDS = "Bed positions joined"
    REORDERED = "SPECT views merged and put in order"


@dataclass(frozen=True)
class Provenance:
    fingerprint: str
    """Stands for the inputs and the settings. Every new UID follows from it."""
    summary: str
    steps: Sequence[Step]
    parameters: Mapping[str, Any]
    sources: Sequence[Dataset]
    """A header from each source series."""
    model: tuple[str, str] | None = None
    """Its name and SHA-256."""
    cts: Sequence[Dataset] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    """A word or two for each quality figure that is past its limit."""
    made: datetime = field(default_factory=datetime.now)

    @property
    def record(self) -> dict[str, Any]:
        model = self.model and dict(zip(("name", "sha256"), self.model, strict=True))
        return {"version": VERSION, "model": model, "parameters": dict(self.parameters), "notes": list(self.notes)}

    @cached_property
    def _equipment(self) -> list[Dataset]:
        from highdicom import ContributingEquipment
        from highdicom.sr import CodedConcept

        def contributor(maker: str, purpose: str, meaning: str, **more: Any) -> Dataset:
            return ContributingEquipment(maker, CodedConcept(purpose, "DCM", meaning), **more)

        source = self.sources[0]
        scanner = {name: tags.text(source, keyword)[:64] or None for name, keyword in _EQUIPMENT.items()}
        scanner["station_name"] = tags.text(source, "StationName")[:16] or None
        equipment = tags.items(source, "ContributingEquipmentSequence")
        if maker := tags.text(source, "Manufacturer")[:64]:
            scanner = {name: value and value.replace("\\", " ") for name, value in scanner.items()}
            equipment.append(contributor(maker.replace("\\", " "), "109101", "Acquisition Equipment", **scanner))
            put(equipment[-1], SoftwareVersions=tags.items(source, "SoftwareVersions"))
        ours = {"manufacturer_model_name": MANUFACTURER, "software_versions": VERSION}
        equipment.append(contributor(MANUFACTURER, "109102", "Processing Equipment", **ours))
        if self.model:
            ours = {"manufacturer_model_name": self.model[0], "software_versions": self.model[1]}
            equipment.append(contributor(MANUFACTURER, "109100", "Synthesizing Equipment", **ours))
        return equipment

    @cached_property
    def _shared(self) -> Dataset:
        model = f" Model {self.model[0]}, SHA-256 {self.model[1]}." if self.model else ""
        related = [(one, "121323", "Source series for image processing operation") for one in self.sources]
        related += [(one, "122403", "For Attenuation Correction") for one in self.cts]
        shared = item(
            DerivationDescription=_ascii(f"Photopeak {VERSION}. {self.summary}{model} {' '.join(self.notes)}".strip()),
            DerivationCodeSequence=[code(step.name, SCHEME, step.value) for step in self.steps],
            ImageComments=_ascii(" ".join([DISCLAIMER, *self.notes])),
            ContributingEquipmentSequence=self._equipment,
            ContentQualification="RESEARCH",
            SyntheticData="YES" if self.model else "NO",
        )
        series = {
            one.SeriesInstanceUID: item(
                StudyInstanceUID=one.StudyInstanceUID,
                SeriesInstanceUID=one.SeriesInstanceUID,
                PurposeOfReferenceCodeSequence=[code(purpose, "DCM", meaning)],
            )
            for one, purpose, meaning in related
            if "SOPInstanceUID" in one
        }
        if series:
            put(shared, RelatedSeriesSequence=list(series.values()))
        shared.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True).add_new(0x01, "UT", json.dumps(self.record))
        put_moment(shared, "Content", self.made)
        put_moment(shared, "InstanceCreation", self.made)
        return shared

    def derive(self, source: Dataset, images: Sequence[Dataset], output: str, description: str) -> Dataset:
        """The header of a new image: `source`'s, less what is private or stale, with this provenance.

        `images` are those that it was computed from, and `output` tells apart the series of one result.
        """
        public = sorted(tag for tag in source.keys() if not tag.is_private and tag.element and tag.group < 0x5000)  # noqa: SIM118
        derived = Dataset({tag: source.get_item(tag) for tag in public})
        implicit, little = source.original_encoding
        derived.set_original_encoding(implicit, little, source.original_character_set or None)
        drop(derived, _STALE)
        derived.update(self._shared)
        references = [
            item(
                ReferencedSOPClassUID=one.SOPClassUID,
                ReferencedSOPInstanceUID=one.SOPInstanceUID,
                PurposeOfReferenceCodeSequence=[code("121322", "DCM", "Source image for image processing operation")],
                **({"ReferencedFrameNumber": one.ReferencedFrameNumber} if "ReferencedFrameNumber" in one else {}),
            )
            for one in images
            if "SOPInstanceUID" in one
        ]
        if references:
            put(derived, SourceImageSequence=references)
        if output != "projections":  # The vendor's software takes only its own camera's projections.
            drop(derived, ("DeviceSerialNumber", "StationName"))
            put(derived, Manufacturer=MANUFACTURER, ManufacturerModelName=MANUFACTURER, SoftwareVersions=VERSION)
        offset = {"pet": 2000, "density": 2000, "projections": 3000, "ratio": 3000}.get(output, 1000)
        # A warning comes first, where a narrow list of series still shows it.
        flag = f"QC! {self.warnings[0]}{'+' * (len(self.warnings) > 1)} " if self.warnings else ""
        put(
            derived,
            SeriesInstanceUID=self.uid(output),
            SeriesNumber=int(tags.number(source, "SeriesNumber") or 0) % 10**9 + offset,
            SeriesDescription=f"{flag}Photopeak {description} (research)",
        )
        return complete_header(derived)

    def uid(self, *parts: object) -> str:
        return stable_uid(self.fingerprint, *parts)


def _ascii(text: str) -> str:
    """Our own text must read the same in whatever character set the source has."""
    return text.encode("ascii", "replace").decode()


def is_our_output(header: Dataset) -> bool:
    makers = [header, *tags.items(header, "ContributingEquipmentSequence")]
    return any(tags.text(one, "Manufacturer") == MANUFACTURER for one in makers)
