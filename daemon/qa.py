"""A period's work, summarised by scanner."""

import base64
import csv
import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from io import BytesIO, StringIO
from statistics import median, quantiles

from photopeak.config.quality import FIGURES
from photopeak.daemon.node.database import Database

COLUMNS = ("Scanner", "Jobs", "Per day", "Sent", "Flagged", "Held", "Failed", "Median s", "95% s", "Largest drift")
_FEWEST_FOR_DRIFT = 6

Point = tuple[datetime, float]


@dataclass
class Scanner:
    name: str
    days: int
    states: Counter[str] = field(default_factory=Counter)
    flagged: int = 0
    turnaround_s: list[Point] = field(default_factory=list)
    """From a series' last image in to its first result out."""
    figures: dict[str, list[Point]] = field(default_factory=lambda: defaultdict(list))

    @property
    def drift(self) -> str:
        """The figure whose median moved most between the earlier and the later half of its jobs, for its size."""
        moves = []
        for name, points in self.figures.items():
            if len(values := [value for _, value in points]) >= _FEWEST_FOR_DRIFT:
                early, late = median(values[: len(values) // 2]), median(values[len(values) // 2 :])
                size = max(abs(early), FIGURES[name].flag or 1)
                moves.append((abs(late - early) / size, f"{name}: {early:,.1f} to {late:,.1f}"))
        return max(moves)[1] if moves else ""

    @property
    def row(self) -> tuple[str | int | float, ...]:
        seconds, jobs = [value for _, value in self.turnaround_s], self.states.total()
        slow = quantiles(seconds, n=20, method="inclusive")[-1] if len(seconds) > 1 else sum(seconds)
        times = (round(median(seconds), 1), round(slow, 1)) if seconds else ("", "")
        troubles = (self.flagged, self.states["held"] + self.states["expired"], self.states["failed"])
        return self.name, jobs, round(jobs / self.days, 1), len(seconds), *troubles, *times, self.drift


def summarise(database: Database, first: date, last: date) -> list[Scanner]:
    """The engines' jobs that began from `first` to `last`, both included, less those with nothing to do."""
    start, stop = (datetime.combine(day, time.min).timestamp() for day in (first, last + timedelta(days=1)))
    rows = database.all(
        "SELECT scanner, state, created, "
        "(SELECT record FROM results WHERE job_id = jobs.id ORDER BY rowid DESC LIMIT 1) AS record, "
        "(SELECT min(finished - received) FROM results JOIN deliveries USING (fingerprint) WHERE job_id = jobs.id) "
        "AS turnaround FROM jobs WHERE created >= ? AND created < ? AND kind != 'forward' AND state != 'skipped'",
        *(start, stop),
    )
    scanners: dict[str, Scanner] = {}
    for row in rows:
        scanner = scanners.setdefault(row["scanner"], Scanner(row["scanner"], (last - first).days + 1))
        when, findings = datetime.fromtimestamp(row["created"]), json.loads(row["record"] or "{}").get("quality", [])
        scanner.states[row["state"]] += 1
        scanner.flagged += any(one["verdict"] != "pass" for one in findings)
        if row["turnaround"] is not None:
            scanner.turnaround_s.append((when, row["turnaround"]))
        for one in findings:
            scanner.figures[one["name"]].append((when, one["value"]))
    return [scanners[name] for name in sorted(scanners)]


def as_csv(scanners: list[Scanner]) -> str:
    """A scanner's name comes from DICOM, so one that a spreadsheet would run is marked as text."""
    rows = [("'" * (not one.name[:1].isalnum()) + one.name, *one.row[1:]) for one in scanners]
    csv.writer(text := StringIO()).writerows([COLUMNS, *rows])
    return text.getvalue()


def plot(scanner: Scanner) -> str:
    """Turnaround and each figure over time, as a data URL."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure

    series = {"Turnaround, s": (scanner.turnaround_s, None)}
    series |= {FIGURES[name].label: (points, FIGURES[name].flag) for name, points in scanner.figures.items()}  # type: ignore[misc]
    rows = -(-len(series) // 3)
    figure = Figure(figsize=(12, 2.3 * rows), layout="constrained")
    for index, (label, (points, limit)) in enumerate(series.items(), start=1):
        axes = figure.add_subplot(rows, 3, index)
        axes.plot([when for when, _ in points], [value for _, value in points], "o", markersize=4, color="#2563eb")  # type: ignore[arg-type]
        if limit is not None:
            axes.axhline(limit, color="#b26a00", linestyle="--", linewidth=1)
        axes.set_title(label, fontsize=10)
        axes.set_ylim(bottom=0, top=axes.get_ylim()[1] * 1.1)
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(png := BytesIO(), dpi=90, format="png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
