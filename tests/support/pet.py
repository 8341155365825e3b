"""PET series made from an uncorrected image and its phantom."""

import copy
import json
from dataclasses import asdict

import numpy as np
from pydicom import uid
from scipy import ndimage

from photopeak.config.settings import PetOptions
from photopeak.core import calibration
from photopeak.core.dicom import simulated
from photopeak.core.dicom.pet_writing import as_slices
from photopeak.core.pet.scanner import Scanner
from photopeak.core.simulation import examples
from photopeak.core.simulation.pet import Protocol, acquired, reconstructed
from photopeak.core.simulation.phantom import torso
from photopeak.core.volume import Grid, Volume
from photopeak.daemon.engines.pet_scans import Scan
from photopeak.models.density.inference import FORMER_WEIGHTS, load_model
from tests.support.camera import STARTED, make
from tests.support.peers import toml

BQ_PER_ML = 1000
"""An SUV of 1, as the scan starts one half-life after 140 MBq went into 70 kg."""


def config(folder, **options):
    route = {"name": "pet", "match": {"Modality": "PT"}, "engine": "pet", "pet": options}
    (folder / "c.toml").write_text(toml({"node": {"data_dir": "data"}, "routes": [route]}))
    return folder / "c.toml"


def calibrated_earlier(folder, slices, image, format_):
    """Store a calibration of BQ_PER_ML for these slices, with the weights and keys of this format's release."""
    setup = Scan(slices, image).setup(load_model(FORMER_WEIGHTS if format_ < 8 else None).sha256, PetOptions())
    stored = {"setup": asdict(setup), "bq_per_ml": BQ_PER_ML, "studies": 3, "spread_percent": 1.0, "couch": None}
    stored |= {"converged": False} if format_ == 2 else {}
    stored |= {"method": format_, "tof_ps": None} if format_ >= 3 else {}
    stored |= {"least_kev": None} if format_ >= 6 else {}
    stored |= {"scatter_factor": 1.0} if format_ >= 7 else {}
    path = calibration.path_of(folder / "data/calibrations", "pet", setup)
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"format": format_} | stored))


def values(slices):
    slices = sorted(slices, key=lambda one: one.ImagePositionPatient[2])
    return np.stack([one.pixel_array * float(one.RescaleSlope) for one in slices])


def imaged(phantom, tof_ps, *, attenuation=False, scatter=False, counts_per_slice=2e6):
    """Corrected for whichever is true."""
    scanner, protocol = Scanner(96, 600, tof_ps, views=48), Protocol(counts_per_slice, 2, 12)
    counts, survival, scattered = acquired(np.random.default_rng(0), phantom, scanner, protocol)
    corrections = survival if attenuation else None, scattered if scatter else None
    return examples.placed(reconstructed(counts, scanner, protocol, *corrections), 6.25)


def scanned_at(tof_ps):
    """As `fdg`, with time of flight."""
    return imaged(phantom := torso((20, 96, 96), 6.25, fdg=True), tof_ps), phantom


def tagged(slices, **tags):
    for one in slices:
        one.update(tags)
    return slices


def injected(slices):
    for one in slices:
        drug = make(RadionuclideTotalDose=140e6, RadionuclideHalfLife=3600, RadiopharmaceuticalStartTime="090000")
        one.update(
            {"PatientWeight": 70, "RadiopharmaceuticalInformationSequence": [drug], "ActualFrameDuration": 120000}
        )
    return slices


def uncorrected(fdg, study, scale=1.0):
    return injected(simulated.pet_slices(study, "NAC", Volume(fdg[0].values * scale, fdg[0].affine), STARTED))


def corrected(fdg, study, change=1.0):
    truth = examples.placed(fdg[1].activity * change * BQ_PER_ML, fdg[1].voxel_mm)
    headers = simulated.pet_slices(study, "AC", truth, STARTED)
    return injected(as_slices(headers, truth, units="BQML", corrections=["DECY", "ATTN", "SCAT"], started=STARTED))


def ct(fdg, study, *, field_mm=600, series="CT", slices=None):
    """With these many slices over the same length, if not the phantom's."""
    whole = examples.ct_of(fdg[1])
    length, size = slices or len(whole.values), round(field_mm / 6.25)
    voxel_mm = np.array([6.25 * len(whole.values) / length, 6.25, 6.25])
    grid = Grid.axial((length, size, size), voxel_mm, (voxel_mm * (1 - np.array([length, size, size])) / 2)[::-1])
    return simulated.ct_slices(study, series, whole.resampled(grid, extend=True), STARTED)


def enhanced(slices, *, attenuation="NO", flavour="WHOLE_BODY"):
    """The same image as one Enhanced PET object, head first, with its dose in MBq and its scale in a mapping."""
    made, slices = copy.deepcopy(slices[0]), slices[::-1]
    of_slices = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "RescaleSlope", "RescaleIntercept")
    of_classic = ("Units", "CorrectedImage", "SeriesType", "DecayCorrection", "NumberOfSlices", "AcquisitionTime")
    for keyword in (*of_slices, *of_classic, "ImageIndex", "FrameReferenceTime", "DecayFactor"):
        delattr(made, keyword)
    units = make(CodeValue="Bq/ml", CodingSchemeDesignator="UCUM", CodeMeaning="Becquerels/milliliter")
    frames = [
        make(
            PlanePositionSequence=[make(ImagePositionPatient=one.ImagePositionPatient)],
            PixelValueTransformationSequence=[make(RescaleSlope=1, RescaleIntercept=0, RescaleType="US")],
            RealWorldValueMappingSequence=[
                make(
                    RealWorldValueSlope=float(one.RescaleSlope),
                    RealWorldValueIntercept=0.0,
                    MeasurementUnitsCodeSequence=[units],
                )
            ],
            FrameContentSequence=[make(FrameAcquisitionDateTime="20260302100000", FrameAcquisitionDuration=12e4)],
        )
        for one in slices
    ]
    shared = make(
        PixelMeasuresSequence=[make(PixelSpacing=slices[0].PixelSpacing, SliceThickness=6.25)],
        PlaneOrientationSequence=[make(ImageOrientationPatient=slices[0].ImageOrientationPatient)],
    )
    drug = make(
        RadiopharmaceuticalAgentNumber=1,
        RadionuclideCodeSequence=[make(CodeValue="77004003", CodingSchemeDesignator="SCT", CodeMeaning="^18^Fluorine")],
        RadionuclideTotalDose=140,
        RadionuclideHalfLife=3600,
        RadiopharmaceuticalStartDateTime="20260302090000",
    )
    made.update(
        make(
            SOPClassUID=uid.EnhancedPETImageStorage,
            ImageType=["ORIGINAL", "PRIMARY", flavour, "NONE"],
            SeriesTime="113000",
            NumberOfFrames=len(frames),
            PerFrameFunctionalGroupsSequence=frames,
            SharedFunctionalGroupsSequence=[shared],
            RadiopharmaceuticalInformationSequence=[drug],
            AttenuationCorrected=attenuation,
            ScatterCorrected=attenuation,
            DecayCorrected="YES",
            TimeOfFlightInformationUsed="FALSE",
            DecayCorrectionDateTime="20260302100000",
            PixelData=b"".join(one.PixelData for one in slices),
        )
    )
    return made


def percent_error(found, phantom):
    found, truth = ndimage.gaussian_filter(found, 1.2), ndimage.gaussian_filter(phantom.activity, 1.3)
    body = phantom.activity > 0.3
    return 100 * np.abs(found[body] * truth[body].sum() / found[body].sum() / truth[body] - 1).mean()
