"""The SPECT paper's experiments, on Monte Carlo data."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from matplotlib.figure import Figure
from skimage.metrics import structural_similarity

from photopeak.config.equipment import built_in
from photopeak.config.settings import SpectOptions
from photopeak.core.arrays import Floats, Progress, no_progress, part
from photopeak.core.simulation import examples, objects
from photopeak.core.simulation.monte_carlo.acquisition import Acquisition, noisy
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import Phantom, axes_mm
from photopeak.core.simulation.random import log_uniform
from photopeak.core.simulation.spect import contoured_orbit
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Projections
from photopeak.core.spect.projector import Orbit
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak
from photopeak.core.volume import Volume
from photopeak.daemon.engines.spect_views import complete, plan_synthesis
from photopeak.daemon.evaluation.report import Row, Section, embedded, mean_of
from photopeak.models import synthesize_views

_SIZE, _VOXEL_MM, _FRAME, _PIXEL_MM = (84, 128, 128), 2.4, (64, 96), 4.79
_WIDER_CM = (0, 2, 4, 8, 16)
_STEPS = {"60 + 60": 2, "30 + 90": 4, "120, denoised": 1}
_CUBE_MM = 115.0
_REALISATIONS = 3


@dataclass(frozen=True)
class Study:
    options: SpectOptions
    cases: int = 8
    photons: int = 1_000_000
    seed: int = 0

    def run(self, progress: Progress) -> list[Section]:
        rng, share = np.random.default_rng(self.seed), self.cases / (self.cases + 1)
        phantoms = (self._jaszczak, self._nema)
        return [*self._views(rng, part(progress, 0, share)), *(measure(rng) for measure in phantoms)]

    def _acquisition(self, seconds: float, photons: int) -> Acquisition:
        melp = built_in().cameras["siemens"].collimators["MELP"]
        camera = Camera(Collimator(melp.hole_mm, melp.length_mm), melp.septa_mm, energy_fwhm_percent=9)
        lines = built_in().isotopes["Lu-177"].emissions
        return Acquisition(lines, camera, [examples.PEAK], seconds, _FRAME, _PIXEL_MM, photons)

    def _orbit(self, wider_cm: float = 0) -> Orbit:
        nema = objects.filled_nema(_SIZE, _VOXEL_MM)
        return contoured_orbit(nema, np.arange(120) * np.pi / 60, clearance_mm=20 + 10 * wider_cm)

    def _views(self, rng: np.random.Generator, progress: Progress) -> list[Section]:
        by_protocol, by_orbit, water = defaultdict(list), defaultdict(list), objects.jaszczak(_SIZE, _VOXEL_MM)
        acquisition, options = self._acquisition(22, self.photons // 2), self.options
        for case in range(self.cases):
            filling = objects.random_filling(rng)
            activity = objects.fill(rng, filling, water, _VOXEL_MM)
            phantom = Phantom(activity * (log_uniform(rng, 0.2e6, 14e6) / activity.max()), water, _VOXEL_MM)
            for index, wider_cm in enumerate(_WIDER_CM):
                clean = acquisition.expected(rng, phantom, self._orbit(wider_cm)).counts[examples.PEAK]
                counts = rng.poisson(clean).astype(np.float32)
                for name, step in list(_STEPS.items())[: 1 if wider_cm else None]:
                    made = synthesize_views(
                        counts[::step], step, _PIXEL_MM, model=options.model, weights_path=options.weights
                    )
                    new = (np.arange(120) % step > 0) | (step == 1)
                    row = _likeness(made[new], counts[new], "noisy") | _likeness(made[new], clean[new], "noise-free")
                    if step == 2:
                        by_orbit[f"{wider_cm} cm wider"].append(row)
                    if not wider_cm:
                        by_protocol[name].append(row)
                    if not wider_cm and step == 4:
                        example = {"Noise-free": clean[2], "Noisy": counts[2], "Synthesised from 30 views": made[2]}
                if not wider_cm:
                    by_protocol["A measured view"].append(_likeness(counts, clean, "noise-free"))
                progress((case + (index + 1) / len(_WIDER_CM)) / self.cases)
        text = (
            f"Synthesised views against simulated ones, over {self.cases} random fillings of the Jaszczak cylinder "
            "with Lu-177, at 22 s a view through a MELP collimator. NRMSE is in % of the simulated view's range."
        )
        return [
            Section("Views", text, {name: mean_of(rows) for name, rows in by_protocol.items()}, _gallery(example)),
            Section("Orbits", "The same for 60 + 60.", {name: mean_of(rows) for name, rows in by_orbit.items()}),
        ]

    def _reconstructions(self, rng: np.random.Generator, phantom: Phantom) -> dict[str, list[Volume]]:
        """In Bq/mL, upright, for each noise realisation."""
        acquisition = self._acquisition(30, 4 * self.photons)
        expected, camera = acquisition.expected(rng, phantom, self._orbit()), acquisition.camera
        hounsfield = examples.ct_of(phantom, margin_mm=10).resampled(expected.grid, extend=True).values
        peaks = [Peak(examples.PEAK, 208.4, esse_lines=acquisition.lines)]
        per_bq_ml = camera.sensitivity(acquisition.lines, examples.PEAK) * 30 * expected.grid.voxel_ml

        def volume(scan: Projections, *, synthesis: bool) -> Volume:
            options = self.options.model_copy(update={"synthesis": synthesis})
            plan = plan_synthesis(scan, peaks, options)
            made = reconstruct(
                complete(scan, peaks, plan, options, no_progress),
                peaks,
                camera.collimator,
                hounsfield=hounsfield,
                rows=range(_FRAME[0]),
                iterations=options.iterations,
                subsets=options.subsets,
                filter_fwhm_mm=options.filter_fwhm_mm,
                synthetic=plan.synthetic(scan.shape[0]),
            ).volume
            return replace(made, values=made.values / np.float32(per_bq_ml)).upright()

        volumes = defaultdict(list)
        for scan in (noisy(rng, expected) for _ in range(_REALISATIONS)):
            volumes["120"].append(volume(scan, synthesis=False))
            for step, count in ((2, 60), (4, 30)):
                volumes[f"{count} + {120 - count}"].append(volume(scan.every(step), synthesis=True))
                volumes[f"{count} alone"].append(volume(scan.every(step), synthesis=False))
        return volumes

    def _jaszczak(self, rng: np.random.Generator) -> Section:
        volumes = self._reconstructions(rng, objects.filled_jaszczak(_SIZE, _VOXEL_MM, 59.9e3))
        z, y, x = (np.abs(axis) < _CUBE_MM / 2 for axis in axes_mm(volumes["120"][0].values.shape, _PIXEL_MM))

        def row(volume: Volume) -> Row:
            cube = volume.values[z & y & x]
            return {"SNR": float(cube.mean() / cube.std()), "Activity, % of true": float(100 * cube.mean() / 59.9e3)}

        rows = {name: mean_of(list(map(row, made))) for name, made in volumes.items()}
        rows = {name: {**one, "SNR gain, %": 100 * (one["SNR"] / rows["120"]["SNR"] - 1)} for name, one in rows.items()}
        text = f"59.9 kBq/mL, at 30 s a view, in a cube of {_CUBE_MM:g} mm. The mean of {_REALISATIONS} noisy scans."
        return Section("Jaszczak cylinder", text, rows, _middle_slices(volumes))

    def _nema(self, rng: np.random.Generator) -> Section:
        phantom = objects.filled_nema(_SIZE, _VOXEL_MM, 1.99e6)
        volumes = self._reconstructions(rng, phantom)
        spheres = {
            f"{diameter} mm": examples.placed(share, _VOXEL_MM).resampled(volumes["120"][0].grid).values
            for diameter, share in zip(objects.NEMA_DIAMETERS_MM, objects.nema_spheres(_SIZE, _VOXEL_MM), strict=True)
        }

        def row(volume: Volume) -> Row:
            return {name: float(100 * np.average(volume.values, weights=one) / 1.99e6) for name, one in spheres.items()}

        text = "Recovery in %, of spheres of 1.99 MBq/mL in cold water, within their true outlines."
        rows = {name: mean_of(list(map(row, made))) for name, made in volumes.items()}
        return Section("NEMA spheres", text, rows, _middle_slices(volumes))


def _likeness(views: Floats, truth: Floats, kind: str) -> dict[str, float]:
    ranges = np.ptp(truth, axis=(1, 2)).clip(1e-6)
    similarities = [
        structural_similarity(a, b, data_range=float(span)) for a, b, span in zip(views, truth, ranges, strict=True)
    ]
    errors = np.sqrt(np.square(views - truth).mean(axis=(1, 2))) / ranges
    return {f"SSIM, {kind}": float(np.mean(similarities)), f"NRMSE, {kind}": 100 * float(errors.mean())}


def _middle_slices(volumes: dict[str, list[Volume]]) -> str:
    return _gallery({name: made[0].values[len(made[0].values) // 2, 12:-12, 12:-12] for name, made in volumes.items()})


def _gallery(images: dict[str, Floats]) -> str:
    """On one grey scale, with each one's middle row drawn beside them."""
    figure, top = Figure(figsize=(13, 3), layout="constrained"), next(iter(images.values())).max()
    *panels, profiles = figure.subplots(1, len(images) + 1)
    for index, (axes, (name, image)) in enumerate(zip(panels, images.items(), strict=True)):
        axes.imshow(image, "gray_r", vmin=0, vmax=top)
        axes.set(xticks=[], yticks=[])
        axes.set_title(name, color=f"C{index}")
        profiles.plot(image[len(image) // 2], linewidth=0.9)
    profiles.set(title="Middle row", xticks=[])
    return embedded(figure)
