"""Mending what labelled bodies lack, where it would teach a model something false about uptake or attenuation."""

from functools import lru_cache

import numpy as np
from scipy import ndimage

from photopeak.core.arrays import Floats, Indices, Mask, between, blur
from photopeak.core.simulation.anatomy import VOXEL_MM, Body, Tissue, distance_outside_mm
from photopeak.core.simulation.figure import holds

_RIB_PITCH_MM = 26.0


@lru_cache(maxsize=64)
def mended(body: Body) -> Body:
    labels, hounsfield = body.labels.copy(), body.hounsfield.copy()
    # Contrast agent is seldom there during a PET scan.
    np.minimum(hounsfield, 60, out=hounsfield, where=~ndimage.binary_dilation(holds(labels, "bone")))
    if len(body.slices_with("lung")):
        # A threshold takes the voxels between lung and muscle for fat, which would draw a cold line round the lungs.
        edge = ndimage.binary_dilation(holds(labels, "lung"), np.ones((3, 3, 3), bool))
        labels[edge & holds(labels, "fat")] = Tissue["soft_tissue"]
        inside = _cage(labels) > 0.5
        _name_organs(labels, hounsfield, inside)
        _add_ribs(labels, hounsfield, inside)
    lungs = body.slices_with("lung")
    if len(lungs) > 45 and lungs[-1] > len(labels) - 15:
        more_labels, more_hounsfield = _neck(labels, hounsfield)
        return Body(body.name, np.concatenate([hounsfield, more_hounsfield]), np.concatenate([labels, more_labels]))
    return Body(body.name, hounsfield, labels)


def _neck(labels: Indices, hounsfield: Floats) -> tuple[Indices, Floats]:
    """Slices that carry a chest on through sloping shoulders into a neck, with its spine and windpipe."""
    top, (y, x) = labels[-1], np.ogrid[tuple(map(slice, labels.shape[1:]))]
    middle_x, middle_y = ndimage.center_of_mass(holds(labels, "lung"))[2], ndimage.center_of_mass(top > 0)[0] - 3
    neck_mm = np.hypot(y - middle_y, x - middle_x) * VOXEL_MM - 58
    share = np.clip(np.arange(1, 33) / 16, 0, 1)[:, None, None]
    outside_mm = share * neck_mm + (1 - share) * distance_outside_mm(top > 0)
    kept = np.where(np.abs(x - middle_x) < 7, neck_mm < 0, share < 0.25) & ~holds(top, "lung", "air")
    layers = [outside_mm > 0, outside_mm > -7, kept]
    return (
        np.select(layers, [0, Tissue["fat"], top], Tissue["soft_tissue"]).astype(np.uint8),
        np.select(layers, [-1000, -100, hounsfield[-1]], 35).astype(np.float32),
    )


def _cage(labels: Indices) -> Floats:
    """The share of each voxel that is inside the ribs, or straight below the lungs."""
    lung = ndimage.binary_opening(holds(labels, "lung")) | holds(labels, "heart")
    return blur(between(np.maximum.accumulate(lung[::-1], axis=0)[::-1], 2).astype(np.float32), 1, 1, 1)


def _name_organs(labels: Indices, hounsfield: Floats, inside: Mask) -> None:
    """Label the solid tissue between and below the lungs as blood, heart, liver and spleen, if the source did not."""
    lung, unnamed = holds(labels, "lung"), holds(labels, "soft_tissue") & inside
    z, y, x = np.ogrid[tuple(map(slice, labels.shape))]
    _, middle_y, middle_x = ndimage.center_of_mass(lung)
    right_x = ndimage.center_of_mass(lung & (x < middle_x))[2]
    column = lung[:, round(middle_y) - 4 : round(middle_y) + 2, round(right_x)].any(axis=1)
    dome = int(column.argmax()) if column.any() else len(labels)
    solid = ndimage.binary_dilation(ndimage.binary_erosion(unnamed, iterations=3), iterations=4, mask=unnamed)
    if not holds(labels, "liver").any():
        under_heart = z < dome - np.clip((x - right_x - 8) / 2, 0, 8)
        for name, where in (
            ("stomach_bowel", True),
            ("spleen", (x > middle_x + 15) & (y > middle_y)),
            ("liver", (x - middle_x < np.clip(middle_y - y, -8, 10)) & (z > dome - 38)),
        ):
            labels[solid & under_heart & where] = Tissue[name]
    # What fills the right dome of the diaphragm is liver, also where its label stops short.
    ringed = between(lung, 1) & (x < middle_x - 10) & (z < dome + 6) & holds(labels, "fat", "soft_tissue")
    ringed = ndimage.binary_dilation(ndimage.binary_opening(ringed, iterations=2), mask=ringed, iterations=2)
    labels[ringed], hounsfield[ringed] = Tissue["liver"], 50
    if not holds(labels, "heart").any():
        in_front = (z > dome - 9) & (z < dome + 18) & (y < middle_y + 4)
        labels[solid & holds(labels, "soft_tissue") & in_front] = Tissue["heart"]
    labels[unnamed & holds(labels, "soft_tissue") & (z > dome) & ndimage.binary_opening(unnamed)] = Tissue["blood_pool"]


def _add_ribs(labels: Indices, hounsfield: Floats, inside: Mask) -> None:
    """Give a chest that has no ribs a set, sloping down towards the front."""
    lung = holds(labels, "lung")
    away_mm = ndimage.distance_transform_edt(~inside) * VOXEL_MM
    z, y, x = np.ogrid[tuple(map(slice, labels.shape))]
    levels = np.flatnonzero(lung.any(axis=(1, 2)))
    wall = (away_mm > 0) & (away_mm < 10) & (z > levels[0] - 10) & holds(labels, "soft_tissue", "bone", "muscle")
    flanks = wall & (np.abs(x - ndimage.center_of_mass(lung)[2]) > 15)
    if holds(labels, "bone")[flanks].mean() < 0.02:
        ribs = wall & ((z - 0.45 * y) * VOXEL_MM % _RIB_PITCH_MM < 0.45 * _RIB_PITCH_MM)
        labels[ribs], hounsfield[ribs] = Tissue["bone"], 350
