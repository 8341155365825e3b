"""Working out a scan's isotope, windows and collimator from its tags, the route and the equipment tables."""

from dataclasses import dataclass

from pydicom import Dataset

from photopeak.config.equipment import Equipment
from photopeak.config.settings import SpectOptions
from photopeak.core.dicom import nm_vendors, tags
from photopeak.core.errors import InputError
from photopeak.core.spect.calibration import Setup
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.windows import Peak, choose_peaks, identify_isotope
from photopeak.daemon.engines.spect_scans import Bed


@dataclass(frozen=True)
class Physics:
    isotope: str
    half_life_s: float
    peaks: list[Peak]
    collimator: Collimator
    collimator_name: str
    setup: Setup
    notes: list[str]


def physics_of(bed: Bed, options: SpectOptions, equipment: Equipment, *, has_ct: bool = False) -> Physics:
    header, windows, notes = bed.headers[0], sorted(bed.projections.counts), []
    drug = tags.first_item(header, "RadiopharmaceuticalInformationSequence")
    nuclide = tags.text(tags.first_item(drug, "RadionuclideCodeSequence"), "CodeMeaning")
    stated = equipment.isotope_named(nuclide)
    name = options.isotope
    if name is None:
        name = identify_isotope(windows, {key: one.lines_kev for key, one in equipment.isotopes.items()}, stated)
        if name != stated and "SOPInstanceUID" in header:
            notes.append(
                f"{name} was told from the energy windows" + (f", though the file says {stated}." if stated else ".")
            )
    isotope = equipment.isotopes[name]
    preferred = options.peaks_kev or isotope.peaks_kev or isotope.lines_kev
    peaks = choose_peaks(windows, isotope.lines_kev, preferred, insist=bool(options.peaks_kev))
    peaks = [_with_scatter(peak, options.scatter, isotope.emissions if has_ct else ()) for peak in peaks]
    if options.scatter != "none" and any(peak.scatter_method == "none" for peak in peaks):
        notes.append("Not corrected for scatter: no window lies just below the photopeak.")
    if options.scatter == "esse" and not peaks[0].esse_lines:
        notes.append(f"ESSE was not used: it needs {'the emissions of ' + name if has_ct else 'a CT'}.")

    label = tags.text(tags.first_item(header, "DetectorInformationSequence"), "CollimatorGridName")
    collimator, collimator_name, note = _collimator(header, label, options, equipment, max(isotope.lines_kev))
    if any(collimator.at(peak.energy_kev).effective_length_mm < collimator.length_mm / 2 for peak in peaks):
        raise InputError(f"The {collimator_name} collimator is too thin for {name}. Check spect.collimator.")
    identity = ("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "StationName")
    manufacturer, model, serial_number, station = (tags.text(header, keyword) for keyword in identity)
    setup = Setup(
        manufacturer,
        model,
        serial_number,
        station,
        collimator=f"{collimator_name} [{label}]",
        isotope=name,
        windows="; ".join(", ".join(str(one) for one in (p.window, p.below, p.above) if one) for p in peaks),
        scatter="+".join(peak.scatter_method for peak in peaks),
    )
    return Physics(name, isotope.half_life_hours * 3600, peaks, collimator, collimator_name, setup, notes + note)


def _with_scatter(peak: Peak, method: str, lines: tuple[tuple[float, float], ...]) -> Peak:
    """`lines` is empty where ESSE cannot be used."""
    modelled = method == "esse" or (method == "auto" and peak.below is None)
    if modelled and any(low < line < high for line, _ in lines for low, high in peak.window.ranges_kev):
        return Peak(peak.window, peak.energy_kev, esse_lines=lines)
    return Peak(peak.window, peak.energy_kev) if method == "none" else peak


def _collimator(
    header: Dataset, label: str, options: SpectOptions, equipment: Equipment, highest_kev: float
) -> tuple[Collimator, str, list[str]]:
    cameras = equipment.cameras_like(tags.text(header, "Manufacturer"), tags.text(header, "ManufacturerModelName"))
    intrinsic_mm = next(iter(cameras.values())).intrinsic_fwhm_mm
    if not options.collimator and (stated := nm_vendors.stated_holes_mm(header)):
        return Collimator(*stated, intrinsic_mm), f"{stated[0]:.2f} x {stated[1]:.2f} mm", []

    searched = cameras | equipment.cameras if options.collimator else cameras
    choices = [(key, one.collimator_named(options.collimator or label)) for key, one in searched.items()]
    key, name = next(((key, name) for key, name in choices if name), (None, None))
    assumed = name is None or (key == "generic" and not options.collimator)
    if key is None or name is None:
        suitable = [
            (key, name)
            for key, camera in cameras.items()
            for name, entry in camera.collimators.items()
            if entry.up_to_kev >= highest_kev
        ]
        if not suitable:
            raise InputError(f"No known collimator suits {highest_kev:g} keV. Add this camera's to the config.")
        key, name = suitable[0]
    entry = searched[key].collimators[name]
    note = f"The collimator is not known; {key} {name} ({entry.hole_mm:g} x {entry.length_mm:g} mm) was assumed."
    return Collimator(entry.hole_mm, entry.length_mm, intrinsic_mm), f"{key} {name}", [note] if assumed else []
