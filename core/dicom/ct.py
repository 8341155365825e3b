"""Reading a CT for attenuation correction."""

import numpy as np
from pydicom import Dataset, uid

from photopeak.core.arrays import Floats, centred, mix, resampling_matrix
from photopeak.core.dicom import files, stack, tags
from photopeak.core.dicom.series import Series
from photopeak.core.errors import InputError
from photopeak.core.spect.attenuation import Ct
from photopeak.core.threads import map_each
from photopeak.core.volume import Volume

_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_AIR_HU = -930
"""Air reads some tens above -1000, which over the path to the detector would add several per cent."""
_PIXEL_MM = 2.0
"""Slices are averaged down to about this as they are read, which no gamma camera can tell."""


def _is_slice(dataset: Dataset) -> bool:
    return tags.text(dataset, "SOPClassUID") in _CLASSES and "LOCALIZER" not in tags.words(dataset, "ImageType")


def is_volume(series: Series) -> bool:
    """False for scout views, dose reports and screen captures."""
    return series.modality == "CT" and (_is_slice(series.header) or len(series.paths) > 8)


def read_ct(series: Series) -> Ct:
    datasets = [one for one in map_each(files.read, series.paths.values()) if _is_slice(one)]
    if not datasets:
        raise InputError("It holds no CT slices.")
    slices, affine = stack.in_order(datasets)
    if abs(affine[2, 0]) < 0.8 * np.linalg.norm(affine[:3, 0]):
        raise InputError("Its slices are not axial.")

    shape = slices[0].stored.shape
    factors = np.maximum(_PIXEL_MM / np.linalg.norm(slices[0].steps_mm, axis=1), 1)
    places = [centred(int(size / factor), factor) + (size - 1) / 2 for size, factor in zip(shape, factors, strict=True)]
    down, across = (resampling_matrix(np.arange(size), new) for size, new in zip(shape, places, strict=True))
    shrink = np.diag([1, *factors, 1])
    shrink[1:3, 3] = [new[0] for new in places]

    def shrunk(plane: Floats) -> Floats:
        return mix(mix(plane, down, 0), across, 1)

    def hounsfield(one: stack.Slice) -> Floats:
        plane = one.stored * np.float32(one.slope) + np.float32(one.intercept)
        plane[one.stored == tags.number(one.dataset, "PixelPaddingValue")] = -1000
        return shrunk(np.maximum(plane, -1000))

    values = np.stack(map_each(hounsfield, slices))
    if values.min() > -800 or values.max() < -300:
        raise InputError("Its values are not Hounsfield units.")
    values[values < _AIR_HU] = -1000
    # Corners of one constant value are padding around a round field of view.
    middle = slices[len(slices) // 2].stored
    radius = np.hypot(*np.ix_(centred(shape[0]) / shape[0], centred(shape[1]) / shape[1]))
    field_of_view = radius < (0.495 if np.ptp(middle[radius > 0.52]) == 0 else 1)
    return Ct(Volume(values, affine @ shrink), shrunk(field_of_view.astype(np.float32)) > 0.99)
