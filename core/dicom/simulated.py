"""Simulated scans, written as a console would send them."""

from datetime import datetime

import numpy as np
from pydicom import Dataset, uid

from photopeak.core.dicom import building
from photopeak.core.dicom.building import item, put, stable_uid
from photopeak.core.dicom.nm_writing import as_tomo
from photopeak.core.dicom.pet_writing import as_slices
from photopeak.core.spect.projections import Projections
from photopeak.core.volume import Volume


def _header(study: str, series: str, started: datetime) -> Dataset:
    header = building.blank_header(study)
    for prefix in ("Study", "Series", "Acquisition", "Content"):
        building.put_moment(header, prefix, started)
    return put(
        header,
        PatientName="Phantom^Simulated",
        PatientID="SIMULATED",
        Manufacturer="Simulator",
        SeriesInstanceUID=stable_uid(study, series),
        SeriesDescription=series,
        SeriesNumber=1,
    )


def nm_object(study: str, series: str, projections: Projections, collimator: str, isotope: str = "") -> Dataset:
    header = _header(study, series, projections.started or datetime.now())
    put(header, DetectorInformationSequence=[item(CollimatorGridName=collimator)])
    if isotope:
        nuclide = building.code(isotope, "99PHOTOPEAK", isotope)
        put(header, RadiopharmaceuticalInformationSequence=[item(RadionuclideCodeSequence=[nuclide])])
    return as_tomo(header, stable_uid(study, series, 0), projections, derived=False)


def ct_slices(study: str, series: str, hounsfield: Volume, started: datetime) -> list[Dataset]:
    hounsfield, slices = hounsfield.upright(), []
    for index, plane in enumerate(hounsfield.values):
        header = put(
            _header(study, series, started),
            **building.plane_of(hounsfield.grid, index),
            Modality="CT",
            ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
            PatientPosition="HFS",
            PixelSpacing=hounsfield.grid.voxel_mm[1:],
            SliceThickness=hounsfield.grid.voxel_mm[0],
            InstanceNumber=index + 1,
            AcquisitionNumber=1,
            KVP=120,
            RescaleSlope=1,
            RescaleIntercept=0,
        )
        building.identify(header, uid.CTImageStorage, stable_uid(study, series, index))
        building.put_pixels(header, np.rint(plane).astype(np.int16))
        slices.append(header)
    return slices


def pet_slices(study: str, series: str, uncorrected: Volume, started: datetime) -> list[Dataset]:
    headers = [
        put(
            _header(study, series, started),
            SOPInstanceUID=stable_uid(study, series, index),
            ImageType=["ORIGINAL", "PRIMARY"],
            ReconstructionMethod="OSEM",
        )
        for index in range(len(uncorrected.values))
    ]
    return as_slices(headers, uncorrected, units="PROPCNTS", corrections=["DECY", "NORM"], started=started)
