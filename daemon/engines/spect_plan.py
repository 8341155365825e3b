"""Deciding how a SPECT scan will be reconstructed."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from photopeak.config.settings import Route, Settings, SpectOptions
from photopeak.core.decay import mean_remaining, remaining
from photopeak.core.dicom import tags
from photopeak.core.spect import calibration
from photopeak.core.volume import Volume
from photopeak.daemon.engines import spect_ct
from photopeak.daemon.engines.spect_ct import Attenuation, Candidate
from photopeak.daemon.engines.spect_physics import Physics, physics_of
from photopeak.daemon.engines.spect_scans import Bed
from photopeak.daemon.engines.spect_views import Synthesis, plan_synthesis
from photopeak.daemon.engines.work import fingerprint


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything decided about a scan before any heavy work."""

    beds: Sequence[Bed]
    physics: Physics
    route: Route
    syntheses: Sequence[Synthesis]
    attenuations: Sequence[Attenuation]
    """One for each bed, or none."""
    calibration: calibration.Calibration | None
    notes: Sequence[str]

    @property
    def options(self) -> SpectOptions:
        return self.route.spect

    def placed(self, index: int, volume: Volume) -> Volume:
        """One bed's volume in its CT's coordinates, and in counts per view of the first bed."""
        scale = np.float32(self.effective_seconds(self.beds[0]) / self.effective_seconds(self.beds[index]))
        to_ct = self.attenuations[index].to_ct if self.attenuations else np.eye(4)
        return Volume(volume.values * scale, to_ct @ volume.affine)

    @property
    def started(self) -> datetime | None:
        """The decay reference."""
        return min((bed.projections.started for bed in self.beds if bed.projections.started), default=None)

    @property
    def ct_covers_all(self) -> bool:
        return [one.rows for one in self.attenuations] == [bed.projections.sensitive_rows for bed in self.beds]

    @cached_property
    def model(self) -> tuple[str, str] | None:
        if not any(one.uses_network for one in self.syntheses):
            return None
        from photopeak.models.views.inference import load_model

        model = load_model(self.options.weights, self.options.model)
        return model.name, model.sha256

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(
            [header for bed in self.beds for header in bed.headers],
            [
                (bed.projections.counts[peak.window], bed.projections.grid.affine)
                for bed in self.beds
                for peak in self.physics.peaks
            ],
            [(one.series.uid, one.rows) for one in self.attenuations],
            self.options.model_dump(exclude={"ct_wait_seconds", "device", "weights"}),
            (self.physics.collimator, self.physics.setup, self.calibration, self.model, self.route.report),
        )

    def effective_seconds(self, bed: Bed) -> float:
        """A view's duration, less what decayed since the reference. Counts over this are the rate at the reference."""
        projections, half_life_s = bed.projections, self.physics.half_life_s
        late_s = (projections.started - self.started).total_seconds() if projections.started and self.started else 0
        decayed = "DECY" in tags.words(bed.headers[0], "CorrectedImage")
        during = 1 if decayed else mean_remaining(projections.duration_s, half_life_s)
        return (projections.seconds_per_view or 1) * remaining(late_s, half_life_s) * during


def plan(beds: Sequence[Bed], cts: Sequence[Candidate], route: Route, settings: Settings) -> Plan:
    options = route.spect
    physics = physics_of(beds[0], options, settings.equipment)
    notes = [note for bed in beds for note in bed.projections.notes]
    syntheses = [plan_synthesis(bed.projections, physics.peaks, options) for bed in beds]
    notes += [one.note for one in syntheses if one.note]

    choices = [spect_ct.choose(bed, physics.peaks[0].window, cts) for bed in beds] if options.attenuation else []
    attenuations = [one for one in choices if isinstance(one, Attenuation)]
    if reasons := [one for one in choices if isinstance(one, str)]:
        attenuations = []  # A volume that is corrected in parts would mislead.
        notes.append(f"Not corrected for attenuation. {reasons[0]}")
    notes += [note for one in attenuations for note in one.notes]
    physics = physics_of(beds[0], options, settings.equipment, has_ct=bool(attenuations))
    notes = physics.notes + notes

    found = calibration.find(settings.calibrations_dir, physics.setup)
    if found and not (attenuations and all(bed.projections.seconds_per_view for bed in beds)):
        found = None
        notes.append("The calibration was not applied: it needs attenuation correction and the time per view.")
    return Plan(beds, physics, route, syntheses, attenuations, found, list(dict.fromkeys(notes)))
