"""The Monte Carlo camera against what is known, and the engine against the Monte Carlo camera."""

import json

import numpy as np
import pydicom
import pytest

from photopeak.config.equipment import built_in
from photopeak.core.arrays import centred
from photopeak.core.materials import water_mu_per_cm
from photopeak.core.simulation import examples, objects
from photopeak.core.simulation.monte_carlo import cross_sections, scan, transport
from photopeak.core.simulation.monte_carlo.acquisition import Acquisition, windows_for
from photopeak.core.simulation.monte_carlo.camera import Camera
from photopeak.core.simulation.phantom import Phantom, torso
from photopeak.core.simulation.spect import contoured_orbit
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Window
from photopeak.core.spect.projector import Orbit
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak
from tests.support import camera, validation
from tests.support.running import cli, record, results, spect_config

MEGP, MELP = Camera(Collimator(3, 58), 1.05), Camera(Collimator(2.94, 40.64), 1.14)
LUTETIUM = built_in().isotopes["Lu-177"].emissions


def point(water_mm, radii_mm, pixel_mm=4.0):
    """1 MBq in the middle of a cube of water, seen from behind at each radius."""
    size = 2 * round(water_mm) + 1
    activity = np.zeros((3, size, 3), np.float32)
    activity[1, size // 2, 1] = 1e9
    orbit = Orbit(np.zeros(len(radii_mm)), np.array(radii_mm, float))
    phantom = Phantom(activity, np.full_like(activity, water_mm > 0), 1.0)
    rng = np.random.default_rng(0)
    return scan.expose(
        rng, phantom, LUTETIUM, MEGP, [examples.PEAK], orbit, frame=(65, 65), pixel_mm=pixel_mm, photons=20_000
    )


def test_the_partial_cross_sections_add_up_to_nists_totals():
    for kev in (60, 113, 140, 208, 364, 600):
        assert 10 * cross_sections.water()[kev * 5, 0] == pytest.approx(water_mu_per_cm(kev), rel=0.005)


def test_a_narrow_beam_is_attenuated_as_tabulated():
    assert point(100, [200]).primary.sum() / point(0, [200]).primary.sum() == pytest.approx(
        np.exp(-1.350 * 1.005), rel=0.01
    )


@pytest.mark.parametrize("kev", [140.5, 364.5])
def test_compton_angles_follow_klein_and_nishina(kev):
    rng = np.random.default_rng(0)
    found, edges = np.histogram([transport.compton_cosine(rng, kev) for _ in range(40_000)], 10, (-1, 1), density=True)
    cosine = np.linspace(-1, 1, 2001)[:-1] + 5e-4
    loss = kev / 511 * (1 - cosine)
    formula = (1 + cosine**2 + loss**2 / (1 + loss)) / (1 + loss) ** 2
    np.testing.assert_allclose(found, formula.reshape(len(edges) - 1, -1).mean(axis=1) / formula.mean() / 2, rtol=0.06)


def test_forced_detection_agrees_with_photons_that_really_leave():
    """Every photon that is not absorbed leaves a ball of water, and each direction gets an equal share."""
    ball = objects.sphere((41, 41, 41), 5.0, np.zeros(3), 190)
    source = Phantom(objects.sphere(ball.shape, 5.0, np.zeros(3), 10), ball, 5.0)
    rng, water = np.random.default_rng(0), cross_sections.water()
    emissions = scan.emit(rng, source, ((140.5, 1.0),), 100_000)
    sites = scan.follow(rng, emissions, source, 20.0)
    absorbed = (sites[:, 7] * (1 - water[np.rint(sites[:, 6] * 5).astype(int), 1:3].sum(axis=1))).sum()
    paths = transport.water_to_detector(np.pad(ball.transpose(1, 2, 0), ((1, 1), (1, 1), (0, 0))).copy(), 5.0, 0.7)
    seen, everything = np.zeros((1, 1, 1, 1), np.float32), np.ones((len(water), 1), np.float32)
    for kind in (emissions, sites):
        transport.force(kind, 0.7, paths, 5.0, water, cross_sections.form_factor(), everything, (999.0, 999.0), seen)
    assert seen.sum() == pytest.approx(emissions[:, 7].sum() - absorbed, rel=0.02)


def test_resolution_worsens_with_distance_and_sensitivity_does_not():
    distances_mm, across_mm = np.array([50, 150, 300]), centred(65, 1.5)
    profiles = point(0, distances_mm, pixel_mm=1.5).total[0].sum(axis=1)
    fwhm_mm = 2.355 * np.sqrt(profiles @ across_mm**2 / profiles.sum(axis=1))
    np.testing.assert_allclose(fwhm_mm, np.hypot(3 * (1 + distances_mm / 56.06), 3.8), rtol=0.02)
    np.testing.assert_allclose(profiles.sum(axis=1), 1e6 * MEGP.sensitivity(LUTETIUM, examples.PEAK), rtol=0.01)


def test_sensitivities_are_near_the_published_ones():
    assert 4.6 < 1e6 * MEGP.sensitivity(LUTETIUM, examples.PEAK) < 6.1
    assert 1e6 * MELP.sensitivity(LUTETIUM, examples.PEAK) == pytest.approx(9.2, rel=0.15)


def test_scatter_fractions_are_near_siminds():
    phantom, windows = (
        objects.filled_nema((44, 64, 64), 4.8),
        [examples.PEAK, Window(((101.7, 124.3),)), Window(((156.4, 183.6),))],
    )
    orbit = contoured_orbit(phantom, np.arange(8) * np.pi / 4, 20)
    rates = scan.expose(
        np.random.default_rng(0), phantom, LUTETIUM, MEGP, windows, orbit, frame=(64, 96), photons=100_000
    )
    scattered, total = rates.scatter.sum(axis=(1, 2, 3)), rates.total.sum(axis=(1, 2, 3))
    assert (scattered / total)[:2] == pytest.approx([0.334, 0.626], abs=0.04)
    assert total[2] / total[0] == pytest.approx(0.47, abs=0.07)


@pytest.mark.parametrize(
    ("name", "line_kev"),
    [(name, line) for name, isotope in built_in().isotopes.items() for line in isotope.lines_kev],
)
def test_esse_recovers_the_activity(name, line_kev):
    phantom, lines = torso((32, 48, 48), 9.0, fdg=False), built_in().isotopes[name].emissions
    (window,) = windows_for([line_kev], sides=False)
    acquisition = Acquisition(lines, MEGP, [window], 1e4, (32, 48), 9.0, photons=50_000)
    made = acquisition.expected(
        np.random.default_rng(0), phantom, contoured_orbit(phantom, np.arange(24) * np.pi / 12, 20)
    )

    def recovered(peak):
        hounsfield = examples.ct_of(phantom).values[::-1]
        counts = reconstruct(made, [peak], MEGP.collimator, hounsfield=hounsfield, rows=range(32)).volume.values.sum()
        return counts / 1e4 / MEGP.sensitivity(lines, window) / (phantom.activity.sum() * 0.729)

    assert recovered(Peak(window, line_kev, esse_lines=lines)) == pytest.approx(1, abs=0.05)
    assert recovered(Peak(window, line_kev)) > 1.15


def test_a_simulated_scan_goes_through_the_engine_like_any_other(tmp_path):
    quick = ("--views", 24, "--photons", 50_000, "--no-scatter-windows", "--activity-mbq", 500)
    assert cli("simulate", "scan", "--out", tmp_path / "in", *quick).code == 0
    assert not validation.errors(next((tmp_path / "in/nm").iterdir()))
    assert cli("process", tmp_path / "in", "--out", tmp_path / "out", "--config", spect_config(tmp_path)).code == 0
    (made,) = results(tmp_path / "out")["spect"]
    assert made.SeriesDescription.startswith("Photopeak AC SC ")
    assert [record(made)["parameters"][key] for key in ("scatter", "collimator")] == ["ESSE", "siemens MELP"]
    assert camera.read_volume(made)[0].sum() / 20 / MELP.sensitivity(LUTETIUM, examples.PEAK) == pytest.approx(
        500e6, rel=0.05
    )
    assert camera.hottest_mm(made) == pytest.approx([-80, -25, -12], abs=5)
    assert pydicom.dcmread(next((tmp_path / "in/ct").iterdir())).StudyInstanceUID == made.StudyInstanceUID

    cli("simulate", "scan", "--out", tmp_path / "in").refused("not empty")
    cli("simulate", "scan", "--out", tmp_path / "new", "--isotope", "Y-90").refused("--isotope", "Tc-99m")
    cli("simulate", "scan", "--out", tmp_path / "new", "--collimator", "LEHR").refused("suits 208.4 keV", "MELP")


def test_the_study_writes_its_report(tmp_path, monkeypatch):
    from photopeak.daemon.evaluation import spect

    for name, value in {
        "_SIZE": (28, 44, 44),
        "_VOXEL_MM": 7.2,
        "_REALISATIONS": 1,
        "_WIDER_CM": (0, 16),
        "_FRAME": (44, 72),
    }.items():
        monkeypatch.setattr(spect, name, value)
    assert cli("evaluate", "spect", "--out", tmp_path, "--cases", 1, "--photons", 30_000).code == 0
    figures = json.loads((tmp_path / "figures.json").read_text())
    views, cylinder, spheres = (figures[title] for title in ("Views", "Jaszczak cylinder", "NEMA spheres"))
    assert views["120, denoised"]["NRMSE, noise-free"] < views["A measured view"]["NRMSE, noise-free"]
    assert cylinder["30 + 90"]["SNR"] > cylinder["120"]["SNR"] > cylinder["30 alone"]["SNR"]
    assert cylinder["120"]["Activity, % of true"] == pytest.approx(100, abs=5)
    assert spheres["120"]["37 mm"] > spheres["120"]["17 mm"] > spheres["120"]["10 mm"]
    assert (tmp_path / "report.html").read_text().count("data:image/png") == 3
