"""The real GE bed by Photopeak and by PyTomography, with synthesis off.

pip install pytomography && python -m benchmarks.agreement
"""

import json
from unittest.mock import patch

import numpy as np
import pytomography
import torch
from pytomography.algorithms import OSEM
from pytomography.io.SPECT import dicom
from pytomography.likelihoods import PoissonLogLikelihood
from pytomography.projectors.SPECT import SPECTSystemMatrix
from pytomography.transforms.SPECT import SPECTAttenuationTransform, SPECTPSFTransform

from benchmarks.synthesis import boxes
from photopeak.core.spect import reconstruction
from photopeak.daemon.api import reconstruct_spect
from tests.support.data import shared


def theirs(study):
    """The image and the attenuation map, [z, y, x] from the feet, with the same windows, scatter and collimator."""
    pytomography.set_verbose(False)
    scan, ct = str(next((study / "nm").iterdir())), [str(path) for path in (study / "ct").iterdir()]
    volume, views = dicom.get_metadata(scan, index_peak=1)
    scatter = dicom.get_energy_window_scatter_estimate(scan, 1, 3, 2, proj_meta=views, sigma_r=0.8, sigma_z=0.8)
    mu = dicom.get_attenuation_map_from_CT_slices(ct, scan, index_peak=1)
    transforms = [
        SPECTAttenuationTransform(mu),
        SPECTPSFTransform(dicom.get_psfmeta_from_scanner_params("GI-MEGP", 208.4, intrinsic_resolution=0.38)),
    ]
    system = SPECTSystemMatrix(transforms, [], volume, views)
    with torch.no_grad():
        image = OSEM(PoissonLogLikelihood(system, dicom.get_projections(scan, index_peak=1), scatter))(6, 8)
    return image.numpy().T, mu.numpy().T


def compare(label, study, other):
    ours = reconstruct_spect(study, synthesis=False).volume.upright()
    other = other[20:108]  # The sensitive rows.
    masks = {"total": np.ones(other.shape, bool)} | boxes(ours)
    figures = {name: 100 * (ours.values[mask].sum() / other[mask].sum() - 1) for name, mask in masks.items()}
    figures["correlation"] = np.corrcoef(ours.values.ravel(), other.ravel())[0, 1]
    print(json.dumps({"case": label} | {name: round(float(value), 3) for name, value in figures.items()}))


if __name__ == "__main__":
    bed = shared("data/spect-ge670-lu177")
    image, mu_per_cm = theirs(bed)
    compare("each with its own attenuation map and order of subsets", bed, image)
    # Photopeak models rows 17 to 110, and counts its angles from half a turn further on.
    with (
        patch.object(reconstruction, "mu_per_cm", lambda *_: mu_per_cm[::-1][17:111]),
        patch.object(reconstruction, "interleave", lambda views, n: [np.roll(views, 30)[i::n] for i in range(n)]),
    ):
        compare("both with PyTomography's", bed, image)
