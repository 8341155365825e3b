"""A second gamma camera and its vendors' encodings, which share no code with Photopeak's."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

PIXEL_MM, COLUMNS, ROWS, VIEWS, RADIUS_MM = 6.0, 64, 32, 48, 220.0
PEAK, BELOW, ABOVE = (187.2, 228.8), (166.4, 187.2), (228.8, 249.6)
STARTED = datetime(2026, 3, 2, 10, 0)
# Centres in patient coordinates. The hot sphere is on the right, in front and towards the head.
HOT_MM, WARM_MM = np.array([-66.0, -30.0, 30.0]), np.array([54.0, 42.0, -30.0])


def body(z, y, x, long=False):
    """Activity and density at these patient coordinates."""

    def sphere(centre, radius):
        return np.clip(
            (radius - np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2)) / 6 + 0.5, 0, 1
        )

    water = np.clip((1 - np.hypot(x / 140, y / 100)) * 20 + 0.5, 0, 1) * np.ones_like(z)
    return water * (long | (np.abs(z) < 66)) + 12 * sphere(HOT_MM, 20) + 5 * sphere(WARM_MM, 20), water


def _steps(size):
    return (np.arange(size) - (size - 1) / 2) * PIXEL_MM


@cache
def views(centre_z=0.0, long=False):
    """Noise-free primary counts [view, row, column] at 0, 7.5, ... degrees, by marching towards the detector."""
    z, depth, across = np.meshgrid(centre_z - _steps(ROWS + 8), _steps(COLUMNS), _steps(COLUMNS), indexing="ij")
    fwhm_mm = np.hypot(3.0 * (1 + (RADIUS_MM - _steps(COLUMNS)) / 56), 3.8)
    out = np.zeros((VIEWS, ROWS + 8, COLUMNS))
    for view, t in enumerate(np.arange(VIEWS) * 2 * np.pi / VIEWS):
        activity, water = body(z, depth * np.cos(t) + across * np.sin(t), depth * np.sin(t) - across * np.cos(t), long)
        seen = activity * np.exp(-0.0135 * PIXEL_MM * (np.cumsum(water[:, ::-1], axis=1)[:, ::-1] - water / 2))
        for plane, width in zip(seen.transpose(1, 0, 2), fwhm_mm, strict=True):
            out[view] += ndimage.gaussian_filter(plane, width / 2.355 / PIXEL_MM) if plane.any() else 0
    return out[:, 4:-4]


def total_activity():
    return body(*np.meshgrid(_steps(ROWS), _steps(COLUMNS), _steps(COLUMNS), indexing="ij"))[0].sum()


def windows(scale=10.0, scatter=0.3, **where):
    primary = views(**where) * scale
    spread = scatter * ndimage.gaussian_filter(primary, (0, 4, 4), mode="nearest")
    return {PEAK: primary + spread, BELOW: 0.85 * spread, ABOVE: 0.15 * spread}


def make(**values):
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def _image(sop_class, study, series, number, started, pixels, **more):
    root = f"2.25.{study}"
    dataset = make(
        SOPClassUID=sop_class,
        SOPInstanceUID=f"{root}.{series}.{number}",
        SeriesInstanceUID=f"{root}.{series}",
        StudyInstanceUID=root,
        FrameOfReferenceUID=f"{root}.999",
        PatientName="Marked^Name",
        PatientID="MARKED-ID",
        AccessionNumber="MARKED-ACC",
        AcquisitionDate=f"{started:%Y%m%d}",
        AcquisitionTime=f"{started:%H%M%S}",
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        Rows=pixels.shape[-2],
        Columns=pixels.shape[-1],
        BitsAllocated=16,
        BitsStored=16,
        HighBit=15,
        PixelRepresentation=int(pixels.dtype.kind == "i"),
        PixelData=pixels.tobytes(),
        **more,
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


@dataclass(frozen=True)
class Encoding:
    vendor: str = "GE MEDICAL SYSTEMS"
    heads: int = 1
    direction: int = -1
    first_view: int = 0
    mirrored: bool = False
    upside_down: bool = False
    shuffle: int = 0
    """Seeds the order of the windows and of the frames."""
    every: int = 1
    arc: int = 360
    """Of all heads together."""


def encode(counts, how=Encoding(), *, study=1, series=1, centre_z=0.0, started=STARTED, radii=None, seconds=20):
    """`counts` by window, as an NM TOMO object."""
    rng = np.random.default_rng(how.shuffle)
    limits = [list(counts)[i] for i in (rng.permutation(len(counts)) if how.shuffle else range(len(counts)))]
    per_head = VIEWS * how.arc // 360 // how.every // how.heads
    taken = (how.first_view + how.direction * how.every * np.arange(how.heads * per_head)) % VIEWS
    taken = taken.reshape(how.heads, per_head)
    radii = np.full(VIEWS, RADIUS_MM) if radii is None else radii
    rotation = make(
        RotationDirection="CC" if how.direction > 0 else "CW",
        AngularStep=360 / VIEWS * how.every,
        ScanArc=how.arc // how.heads,
        StartAngle=taken[0, 0] * 360 / VIEWS,
        NumberOfFramesInRotation=per_head,
        ActualFrameDuration=seconds * 1000,
        TableHeight=0,
    )
    half_mm, detectors = (COLUMNS - 1) / 2 * PIXEL_MM, []
    for own in taken:
        t = own[0] * 2 * np.pi / VIEWS
        along = np.round(np.array([-np.cos(t), np.sin(t)]) * (-1 if how.mirrored else 1), 6)
        corner = {"GE": (-half_mm, -half_mm), "SI": (0, 0)}.get(how.vendor[:2], np.round(-half_mm * along, 3))
        detector = make(
            CollimatorType="PARA",
            CollimatorGridName="MEGP",
            StartAngle=own[0] * 360 / VIEWS,
            ImagePositionPatient=[*corner, centre_z + _steps(ROWS)[0 if how.upside_down else -1]],
            ImageOrientationPatient=[*along, 0, 0, 0, 1 if how.upside_down else -1],
        )
        if how.vendor == "Mediso":
            detector.RadialPosition = 0
            detector.private_block(0x0009, "MEDISO-1", create=True).add_new(0x26, "FD", radii[own].tolist())
        elif how.vendor == "SIEMENS NM":
            detector.RadialPosition = radii[own].tolist()
        detectors.append(detector)
    if how.vendor not in ("Mediso", "SIEMENS NM"):
        rotation.RadialPosition = radii[taken.ravel()].tolist()

    index = np.indices((len(limits), how.heads, per_head)).reshape(3, -1)
    index = index[:, rng.permutation(index.shape[1])] if how.shuffle else index
    frames = np.stack([counts[limits[window]][taken[head, view]] for window, head, view in index.T])
    frames = frames[:, :: -1 if how.upside_down else 1, :: -1 if how.mirrored else 1]
    ranges = [make(EnergyWindowLowerLimit=low, EnergyWindowUpperLimit=high) for low, high in limits]
    return _image(
        *(uid.NuclearMedicineImageStorage, study, series, 1, started, np.rint(frames).astype("<u2")),
        Modality="NM",
        Manufacturer=how.vendor,
        ImageType=["ORIGINAL", "PRIMARY", "TOMO", "EMISSION"],
        NumberOfFrames=len(frames),
        PixelSpacing=[PIXEL_MM, PIXEL_MM],
        EnergyWindowVector=(index[0] + 1).tolist(),
        DetectorVector=(index[1] + 1).tolist(),
        AngularViewVector=(index[2] + 1).tolist(),
        RotationVector=[1] * len(frames),
        NumberOfDetectors=how.heads,
        EnergyWindowInformationSequence=[make(EnergyWindowRangeSequence=[one]) for one in ranges],
        DetectorInformationSequence=detectors,
        RotationInformationSequence=[rotation],
    )


def ct(*, study=1, series=2, z_range=(-100, 100), shift=(0, 0, 0), field_mm=400):
    """The body's CT, moved by `shift`, with a round field of view padded as GE does."""
    steps = (np.arange(100) - 49.5) * field_mm / 100
    y, x = np.meshgrid(steps, steps, indexing="ij")
    hounsfield = np.where(np.hypot(x, y) < field_mm / 2, 1000 * body(0.0, y - shift[1], x - shift[0])[1] - 1000, -3024)
    return [
        _image(
            *(uid.CTImageStorage, study, series, number + 1, STARTED, (hounsfield + 1024).astype("<i2")),
            Modality="CT",
            ImageType=["ORIGINAL", "PRIMARY", "AXIAL"],
            ImagePositionPatient=[round(steps[0], 4), round(steps[0], 4), float(z + shift[2])],
            ImageOrientationPatient=[1, 0, 0, 0, 1, 0],
            PixelSpacing=[field_mm / 100] * 2,
            RescaleSlope=1,
            RescaleIntercept=-1024,
        )
        for number, z in enumerate(np.arange(z_range[0], z_range[1] + 1, 10))
    ]


def save(folder, *datasets):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{dataset.SOPInstanceUID}.dcm" for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        dataset.save_as(path, enforce_file_format=True)
    return paths


def read_volume(dataset):
    """Real-world values [slice, row, column] of an NM reconstruction, and each axis' patient coordinates."""
    detector = dataset.DetectorInformationSequence[0]
    assert detector.ImageOrientationPatient == [1, 0, 0, 0, 1, 0]
    values = dataset.pixel_array * dataset.RealWorldValueMappingSequence[0].RealWorldValueSlope
    steps = (dataset.SpacingBetweenSlices, *dataset.PixelSpacing)
    corner = detector.ImagePositionPatient[::-1]
    return values, [
        float(c) + float(step) * np.arange(n) for c, step, n in zip(corner, steps, values.shape, strict=True)
    ]


def hottest_mm(dataset):
    values, axes = read_volume(dataset)
    centre = ndimage.center_of_mass(np.where(values > 0.65 * values.max(), values, 0))
    return np.array([np.interp(at, np.arange(len(axis)), axis) for at, axis in zip(centre, axes, strict=True)])[::-1]
