"""Photon attenuation by water, bone and lead.

Mass attenuation coefficients, coherent scatter included, from Hubbell and Seltzer's tables (NISTIR 5632).
"""

import numpy as np

from photopeak.core.arrays import Floats

_KEV = (60, 80, 100, 150, 200, 300, 400, 500, 600)
_WATER_CM2_PER_G = (0.2059, 0.1837, 0.1707, 0.1505, 0.1370, 0.1186, 0.1061, 0.09687, 0.08956)
_BONE_CM2_PER_G = (0.3148, 0.2229, 0.1855, 0.1480, 0.1309, 0.1113, 0.09908, 0.09022, 0.08332)
_BONE_G_PER_CM3 = 1.92
_LEAD_KEV = (60, 80, 88.0, 88.01, 100, 150, 200, 300, 400, 500, 600)
_LEAD_CM2_PER_G = (5.021, 2.419, 1.910, 7.683, 5.549, 2.014, 0.9985, 0.4031, 0.2323, 0.1614, 0.1248)
_LEAD_G_PER_CM3 = 11.35

CT_EFFECTIVE_KEV = 70.0
"""The single energy that stands for a 120 kV beam inside a patient."""
_DENSEST_HU = 3000


def _look_up(energy_kev: float, energies: tuple[float, ...], values: tuple[float, ...]) -> float:
    return float(np.exp(np.interp(np.log(energy_kev), np.log(energies), np.log(values))))


def water_mu_per_cm(energy_kev: float) -> float:
    return _look_up(energy_kev, _KEV, _WATER_CM2_PER_G)


def bone_mu_per_cm(energy_kev: float) -> float:
    return _look_up(energy_kev, _KEV, _BONE_CM2_PER_G) * _BONE_G_PER_CM3


def lead_mu_per_cm(energy_kev: float) -> float:
    return _look_up(energy_kev, _LEAD_KEV, _LEAD_CM2_PER_G) * _LEAD_G_PER_CM3


def mu_per_cm(hounsfield: Floats, energy_kev: float) -> Floats:
    """The bilinear scale: mixtures of air and water below 0 HU, and of water and cortical bone above."""
    water = water_mu_per_cm(energy_kev)
    bone_hu = 1000 * (bone_mu_per_cm(CT_EFFECTIVE_KEV) / water_mu_per_cm(CT_EFFECTIVE_KEV) - 1)
    soft = np.clip(hounsfield, -1000, 0) * np.float32(water / 1000)
    hard = np.clip(hounsfield, 0, _DENSEST_HU) * np.float32((bone_mu_per_cm(energy_kev) - water) / bone_hu)
    return np.maximum(soft + hard + np.float32(water), 0)
