"""A report of tables and pictures: one HTML file, and its figures as JSON."""

import json
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from photopeak.daemon.status.rendering import render

Row = Mapping[str, float]


@dataclass(frozen=True)
class Section:
    title: str
    text: str
    rows: Mapping[str, Row] = field(default_factory=dict)
    picture: str = ""
    """As `embedded` gives it."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))


def mean_of(rows: Sequence[Row]) -> Row:
    columns = dict.fromkeys(column for row in rows for column in row)
    return {column: float(np.mean([row[column] for row in rows if column in row])) for column in columns}


def embedded(figure: Figure) -> str:
    figure.savefig(png := BytesIO(), dpi=90, format="png")
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"


def write(folder: Path, title: str, sections: Sequence[Section]) -> Path:
    figures = {one.title: one.rows for one in sections if one.rows}
    (folder / "figures.json").write_text(json.dumps(figures, indent=1))
    (folder / "report.html").write_text(render("report.html", title=title, sections=sections), "utf-8")
    return folder / "report.html"
