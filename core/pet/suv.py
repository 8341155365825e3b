"""Body sizes by which an SUV may be normalised."""

import numpy as np


def body_size_kg(kind: str, weight_kg: float, height_cm: float | None, sex: str) -> float | None:
    """What stands in place of the weight in an SUV of DICOM's SUVType `kind`. For other sexes, the mean of both."""
    if kind == "BW":
        return weight_kg
    if not height_cm:
        return None
    ratio, index = (weight_kg / height_cm) ** 2, weight_kg / (height_cm / 100) ** 2
    surface_cm2 = 71.84 * weight_kg**0.425 * height_cm**0.725
    male_and_female = {
        "LBM": (1.10 * weight_kg - 120 * ratio, 1.07 * weight_kg - 148 * ratio),
        "LBMJAMES128": (1.10 * weight_kg - 128 * ratio, 1.07 * weight_kg - 148 * ratio),
        "LBMJANMA": (9270 * weight_kg / (6680 + 216 * index), 9270 * weight_kg / (8780 + 244 * index)),
        "IBW": (48 + 1.06 * (height_cm - 152), 45.5 + 0.91 * (height_cm - 152)),
        "BSA": (surface_cm2 / 1000, surface_cm2 / 1000),
    }.get(kind)
    if male_and_female is None:
        return None
    size = male_and_female["MF".index(sex)] if sex in ("M", "F") else float(np.mean(male_and_female))
    return size if size > 0 else None
