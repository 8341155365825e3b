"""How tracers spread through tissues."""

import numpy as np
from numpy.random import Generator

from photopeak.core.arrays import Floats
from photopeak.core.simulation.anatomy import Tissue

# Typical SUV for FDG, a somatostatin analogue, a PSMA ligand, and a tracer that seeks bone and marrow.
_SUV = {
    "air": (0, 0, 0, 0),
    "soft_tissue": (0.7, 0.55, 0.45, 0.7),
    "fat": (0.33, 0.3, 0.25, 0.3),
    "muscle": (0.7, 0.5, 0.4, 0.75),
    "bone": (1.1, 0.8, 0.6, 4.5),
    "lung": (0.45, 0.3, 0.4, 0.4),
    "liver": (2.2, 5.5, 7.0, 4.0),
    "spleen": (1.8, 17.0, 7.0, 1.8),
    "kidney": (3.0, 10.0, 20.0, 3.5),
    "bladder": (15.0, 8.0, 8.0, 12.0),
    "heart": (1.9, 0.9, 1.3, 1.0),
    "blood_pool": (1.55, 0.9, 1.3, 0.9),
    "brain": (7.0, 0.1, 0.1, 0.25),
    "stomach_bowel": (1.4, 2.5, 3.0, 1.3),
    "pancreas": (1.4, 3.0, 2.0, 1.2),
    "adrenal": (1.5, 10.0, 1.8, 1.2),
    "thyroid": (1.4, 3.5, 1.8, 1.2),
    "gallbladder": (0.8, 1.0, 3.0, 1.5),
    "prostate_uterus": (1.6, 3.0, 3.0, 1.2),
    "salivary": (1.6, 2.5, 9.0, 1.5),
    "airway_gas": (0.05, 0.05, 0.05, 0.05),
    "tumour": (6.0, 16.0, 12.0, 5.0),
}
_TABLE = np.array([_SUV[tissue.name] for tissue in Tissue])
_BACKGROUND = [Tissue[name] for name in ("soft_tissue", "fat", "muscle", "lung", "airway_gas")]


def random_uptake(rng: Generator, tracer_odds: tuple[float, float, float, float]) -> Floats:
    """One patient's uptake, indexed by `Tissue`: mostly one tracer's pattern, with a log-normal spread."""
    shares = 0.3 * rng.dirichlet(np.full(4, 0.4))
    shares[rng.choice(4, p=tracer_odds)] += 0.7
    spread = np.full(len(Tissue), rng.choice([0.25, 0.45, 0.9], p=[0.45, 0.4, 0.15]))
    spread[_BACKGROUND] = 0.2
    return (np.prod(_TABLE**shares, axis=1) * np.exp(spread * rng.standard_normal(len(Tissue)))).astype(np.float32)
