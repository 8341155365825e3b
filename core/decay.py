"""Radioactive decay."""

import math


def remaining(seconds: float, half_life_s: float) -> float:
    return 2 ** (-seconds / half_life_s)


def mean_remaining(duration_s: float, half_life_s: float) -> float:
    """The mean activity over a frame, relative to that at its start."""
    decays = math.log(2) * duration_s / half_life_s
    return -math.expm1(-decays) / decays if decays > 0 else 1.0
