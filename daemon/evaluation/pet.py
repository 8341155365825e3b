"""Correction without CT, against the scanner's own CT-corrected series."""

from collections.abc import Sequence

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy import ndimage
from skimage.metrics import structural_similarity

from photopeak.config.quality import judge, why_held
from photopeak.core.arrays import FWHM_PER_SIGMA, Floats, Mask, Progress, blur, part
from photopeak.core.dicom import suv
from photopeak.core.errors import InputError
from photopeak.core.pet import comparison
from photopeak.core.volume import Volume
from photopeak.daemon.engines.pet import Job, all_figures
from photopeak.daemon.engines.pet_scans import read_density, read_uncorrected
from photopeak.daemon.engines.work import Request
from photopeak.daemon.evaluation.report import Row, Section, embedded, mean_of
from photopeak.daemon.inputs import naming

_SUV_EDGES = np.linspace(0.1, 18, 201)
_LEAST_SUV, _HOT_SUV, _SMOOTHING_MM = 0.3, 4.0, 10.0


def evaluate(requests: Sequence[Request], progress: Progress) -> list[Section]:
    measures: dict[str, Row] = {}
    biases: dict[str, Row] = {}
    pictures, histogram = [], np.zeros((200, 200))
    for index, request in enumerate(requests):
        name, stage = f"Study {index + 1}", part(progress, index / len(requests), (index + 1) / len(requests))
        with naming(request.series):
            found, truth, density, body, note = _paired(job := Job(request, read_uncorrected(request.series)), stage)
        sigmas = _SMOOTHING_MM / FWHM_PER_SIGMA / truth.grid.voxel_mm
        smooth = [blur(one, *sigmas) for one in (found, truth.values)]
        measures[name] = _measures(found, truth.values, body, *smooth)
        biases[name] = _biases(found, truth, density, body, smooth[1] > _HOT_SUV)
        histogram += np.histogram2d(found[body], truth.values[body], _SUV_EDGES)[0]
        picture = _coronal(job.scan.image.resampled(truth.grid).values, found, truth, smooth, body)
        pictures.append(Section(name, f"Model {job.model.name}, SHA-256 {job.model.sha256}. {note}", picture=picture))
    return [
        Section(
            "Measures",
            "In SUV, over the body. PSNR and SSIM are over the whole volume, whose air flatters them. RE and MAPE, in "
            f"%, are of voxels over SUV {_LEAST_SUV:g}, after a smoothing of {_SMOOTHING_MM:g} mm.",
            measures | {"Mean": mean_of(list(measures.values()))},
        ),
        Section(
            "Regional bias",
            "The error of each region's sum, in %. Regions come from the study's CT, or else from the estimated "
            f"density. Deep is over 70 mm below the skin, rim is within 25 mm of it, and hot is over SUV {_HOT_SUV:g}.",
            biases | {"Mean": mean_of(list(biases.values()))},
        ),
        Section("Joint histogram", "Of every study's body voxels.", picture=_joint(histogram)),
        *pictures,
    ]


def _paired(job: Job, progress: Progress) -> tuple[Floats, Volume, Floats, Mask, str]:
    """Our image in SUV, the twin's, the density and the body, all on the twin's grid; and a note on ours."""
    if job.twin is None or (truth := job.twin.in_suv()) is None:
        raise InputError("It has no CT-corrected twin whose tags give an SUV. Add one.")
    (done, image), truth = job.corrected(progress), truth.upright()
    density, (*_, coarse) = done.density, comparison.overlap(image, truth, done.density)
    if ct := read_density(job.request.series, job.request.related, density.grid):
        density = ct.density
        coarse = comparison.overlap(image, truth, density)[2]
        coarse[: ct.slices.start] = coarse[ct.slices.stop :] = False
    body = Volume(coarse.astype(np.float32), density.affine).resampled(truth.grid).values > 0.9
    found, dose_bq = image.resampled(truth.grid).values, suv.dose_bq(job.scan.header, job.scan.started)
    if job.calibration and dose_bq and (weight_kg := suv.weight_kg(job.scan.header)):
        factor, note = weight_kg * 1000 / dose_bq, "In SUV by the scanner's calibration."
    else:
        factor = float(truth.values[body].sum() / found[body].sum())
        note = "Not calibrated, so scaled to the twin's sum."
    if reason := why_held(judge(all_figures(job, done, image), job.request.route.quality)):
        note += f" The node would hold this result. {reason}"
    return found * np.float32(factor), truth, density.resampled(truth.grid).values, body, note


def _measures(found: Floats, truth: Floats, body: Mask, smooth_found: Floats, smooth_truth: Floats) -> Row:
    errors, scored = (found - truth)[body], body & (smooth_truth > _LEAST_SUV)
    relative = 100 * (smooth_found[scored] / smooth_truth[scored] - 1)
    figures = {
        "ME": errors.mean(),
        "MAE": np.abs(errors).mean(),
        "RE": relative.mean(),
        "MAPE": np.abs(relative).mean(),
        "RMSE": np.sqrt(np.square(errors).mean()),
        "PSNR": 10 * np.log10(truth.max() ** 2 / np.square(found - truth).mean()),
        "SSIM": structural_similarity(found, truth, data_range=float(truth.max())),
        "R2": np.corrcoef(found[body], truth[body])[0, 1] ** 2,
        "Slope": np.polyfit(truth[body].astype(float), found[body].astype(float), 1)[0],
    }
    return {name: float(value) for name, value in figures.items()}


def _biases(found: Floats, truth: Volume, density: Floats, body: Mask, hot: Mask) -> Row:
    filled = map(ndimage.binary_fill_holes, body)
    depth_mm = np.stack([ndimage.distance_transform_edt(plane, truth.grid.voxel_mm[1:]) for plane in filled])
    regions = {
        "Lung": (density < 0.4) & (depth_mm > 15),
        "Deep": (depth_mm > 70) & (density > 0.8),
        "Rim": depth_mm < 25,
        "Bone": density > 1.09,
        "Hot": hot,
    }
    return {
        name: 100 * float(found[body & region].sum() / total - 1)
        for name, region in regions.items()
        if (total := truth.values[body & region].sum()) > 0
    }


def _coronal(before: Floats, found: Floats, truth: Volume, smooth: Sequence[Floats], body: Mask) -> str:
    row, top = int((truth.values * body).sum(axis=(0, 2)).argmax()), float(np.percentile(truth.values[body], 99))
    bias = np.where(body, 100 * (smooth[0] - smooth[1]) / np.maximum(smooth[1], _LEAST_SUV), 0)
    panels = {
        "Uncorrected": (before, "gray_r", 0, np.percentile(before[body], 99)),
        "Without CT, SUV": (found, "gray_r", 0, top),
        "With CT, SUV": (truth.values, "gray_r", 0, top),
        "Bias, %": (bias, "RdBu_r", -50, 50),
    }
    figure, (slice_mm, _, column_mm) = Figure(figsize=(13, 4.2), layout="compressed"), truth.grid.voxel_mm
    for axes, (title, (values, colours, low, high)) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        shown = axes.imshow(values[::-1, row], colours, vmin=low, vmax=high, aspect=slice_mm / column_mm)
        axes.set(title=title, xticks=[], yticks=[])
        figure.colorbar(shown, location="bottom", shrink=0.8)
    return embedded(figure)


def _joint(histogram: Floats) -> str:
    figure = Figure(figsize=(13, 4.5), layout="compressed")
    axes, ends = figure.subplots(), _SUV_EDGES[[0, -1]]
    figure.colorbar(axes.pcolormesh(_SUV_EDGES, _SUV_EDGES, histogram, norm=LogNorm(1, max(int(histogram.max()), 2))))
    axes.plot(ends, ends, color="gray", linewidth=0.8)
    axes.set(xlabel="SUV with CT", ylabel="SUV without CT", aspect=1)
    return embedded(figure)
