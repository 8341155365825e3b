"""How photons interact with water and sodium iodide.

The values are those of xraylib 4.3 (Schoonjans and others, Spectrochimica Acta B 66, 776).
"""

from functools import cache

import numpy as np

from photopeak.core.arrays import Floats

ELECTRON_KEV = 510.999
KEV_ANGSTROM = 12.398
STEP_KEV = 0.2
ENERGIES_KEV = np.arange(0, 800 + STEP_KEV, STEP_KEV)
"""The rows of every table by energy."""
TRANSFER_STEP = 0.02
"""The rows of every table by momentum transfer, sin(angle / 2) / wavelength, in 1 / angstrom."""

# Photoelectric, incoherent and coherent, in cm2 / g.
_WATER_AND_IODIDE = {
    28.6: ((0.1703, 0.1826, 0.05077), (7.556, 0.1054, 0.6911)),
    33.16: ((0.105, 0.1833, 0.03969), (4.975, 0.109, 0.5557)),
    33.18: ((0.1048, 0.1833, 0.03965), (29.73, 0.109, 0.5552)),
    40: ((0.05678, 0.1828, 0.02873), (18.23, 0.1127, 0.4195)),
    50: ((0.02724, 0.1804, 0.01936), (10.06, 0.1157, 0.2978)),
    60: ((0.01492, 0.1771, 0.01392), (6.11, 0.1169, 0.2221)),
    80: ((0.005769, 0.1698, 0.008163), (2.746, 0.1165, 0.1365)),
    100: ((0.002762, 0.1626, 0.005348), (1.462, 0.1144, 0.09242)),
    150: ((0.0007306, 0.1474, 0.002441), (0.4592, 0.1071, 0.0449)),
    200: ((0.0002887, 0.1354, 0.001387), (0.2019, 0.1, 0.02654)),
    300: ((8.157e-05, 0.118, 0.0006213), (0.0648, 0.0886, 0.01237)),
    400: ((3.492e-05, 0.1058, 0.0003505), (0.02986, 0.0801, 0.007125)),
    500: ((1.883e-05, 0.09665, 0.0002246), (0.01684, 0.07351, 0.004622)),
    600: ((1.173e-05, 0.08941, 0.0001561), (0.01079, 0.06822, 0.003238)),
    800: ((5.921e-06, 0.07858, 8.791e-05), (0.005589, 0.06012, 0.001841)),
}
_IODIDE_G_PER_CM3 = 3.667
IODINE_EDGE_KEV, IODINE_XRAY_KEV, IODINE_XRAY_CHANCE = 33.17, 28.6, 0.8344 * 0.8819
# Water's squared form factor, as the sum of its atoms'.
_TRANSFERS = (0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1, 1.5, 2, 3, 4, 6, 10, 20)
_FORM = (66, 53.79, 32.04, 16.82, 9.053, 3.784, 2.455, 1.894, 0.9922, 0.4516, 0.0874, 0.0199, 1.278e-3, 3.27e-5, 1.8e-7)


def _per_mm(material: int, g_per_cm3: float) -> Floats:
    """[energy, (photoelectric, incoherent, coherent)]"""
    known, wanted = np.log(list(_WATER_AND_IODIDE)), np.log(np.maximum(ENERGIES_KEV, 1))
    columns = np.log([one[material] for one in _WATER_AND_IODIDE.values()]).T
    return np.exp(np.stack([np.interp(wanted, known, column) for column in columns], axis=1)) * g_per_cm3 / 10


def iodide() -> Floats:
    """[energy, (photoelectric, incoherent)], per mm. Coherent scatter hardly moves a photon within a crystal."""
    return _per_mm(1, _IODIDE_G_PER_CM3)[:, :2].copy()


@cache
def form_factor() -> Floats:
    """[transfer, (its square, the integral of that over the squared transfer)]"""
    transfers = np.arange(0, ENERGIES_KEV[-1] / KEV_ANGSTROM + 1, TRANSFER_STEP)
    squared = np.exp(np.interp(transfers, _TRANSFERS, np.log(_FORM)))
    return np.stack([squared, np.cumsum(squared * transfers)], axis=1)


@cache
def water() -> Floats:
    """[energy, (attenuation per mm, incoherent share, coherent share, incoherent scale, coherent scale)]

    A scale turns its kind's angular formula into the chance that an interaction sends the photon one way, relative
    to that of an isotropic source.
    """
    parts = _per_mm(0, 1.0)
    shares = parts[:, 1:] / parts.sum(axis=1, keepdims=True)
    # Means over the sphere, on a grid of half-angle sines that is dense where coherent scatter goes.
    root, energies = (np.arange(300) + 0.5) / 300, ENERGIES_KEV[::10, None]
    sine, weights = root**2, 4 * root**3 / 300
    cosine = 1 - 2 * sine**2
    ratio = 1 / (1 + energies / ELECTRON_KEV * (1 - cosine))
    klein_nishina = ratio**2 * (ratio + 1 / ratio - 1 + cosine**2)
    form = form_factor()[np.rint(energies * sine / KEV_ANGSTROM / TRANSFER_STEP).astype(int), 0] * (1 + cosine**2)
    means = [1 / np.interp(ENERGIES_KEV, energies[:, 0], 1 / (one @ weights)) for one in (klein_nishina, form)]
    return np.column_stack([parts.sum(axis=1), shares, shares / np.transpose(means)]).astype(np.float32)
