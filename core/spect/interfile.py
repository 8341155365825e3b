"""Reading Interfile 3.3 SPECT projections."""

import re
from pathlib import Path

import numpy as np

from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.spect.projections import Projections, Window, check_size, in_rising_order
from photopeak.core.spect.projector import Orbit, assumed_radius_mm

_MOST_HEADER_BYTES = 1_000_000
_FORMATS = {"float": "f", "shortfloat": "f", "longfloat": "f", "unsignedinteger": "u", "signedinteger": "i"}


def _squeeze(text: str) -> str:
    """Interfile ignores case, spaces, underscores and exclamation marks."""
    return re.sub(r"[\s_!]", "", text).lower()


def is_header(path: Path) -> bool:
    with path.open("rb") as file:
        return re.match(rb"\W*interfile\s*:=", file.read(200), re.IGNORECASE) is not None


class _Header:
    def __init__(self, path: Path) -> None:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = [line.split(";")[0].partition(":=") for line in file.read(_MOST_HEADER_BYTES).splitlines()]
        self._values: dict[str, list[str]] = {}
        for key, _, value in lines:
            if value.strip():
                self._values.setdefault(_squeeze(key), []).append(value.strip())

    def all(self, key: str) -> list[str]:
        return self._values.get(_squeeze(key), [])

    def word(self, key: str, default: str = "") -> str:
        return _squeeze(next(iter(self.all(key)), default))

    def numbers(self, key: str) -> list[float]:
        """Every number given for a key, which repeats for each head and may hold a list in braces."""
        try:
            lists = [value.strip("{}").split(",") if "{" in value else [value] for value in self.all(key)]
            numbers = [float(part) for parts in lists for part in parts]
        except ValueError:
            numbers = [np.nan]
        if not np.isfinite(numbers).all():
            raise InputError(f"The Interfile key '{key}' is not a number. Write it with a decimal point.")
        return numbers

    def number(self, key: str, default: float | None = None) -> float:
        if (found := next(iter(self.numbers(key)), default)) is None:
            raise InputError(f"The Interfile header lacks '{key}'. Add it.")
        return found

    def choice(self, key: str, meanings: dict[str, float], default: str = "") -> float:
        if (word := self.word(key, default)) not in meanings:
            raise InputError(f"The Interfile key '{key}' must be one of {', '.join(meanings)}. Correct it.")
        return meanings[word]


def read_interfile(path: Path, isotope: str, line_kev: float) -> Projections:
    """A header that gives no energy window is taken to have one on this line of this isotope."""
    header, notes = _Header(path), []
    if header.word("type of data") != "tomographic" or header.word("process status", "acquired") != "acquired":
        raise NotApplicable("This Interfile is not acquired tomographic data. Give the header of raw projections.")
    windows = [
        Window(
            ((header.number(f"energy window lower level [{n}]"), header.number(f"energy window upper level [{n}]")),)
        )
        for n in range(1, min(int(header.number("number of energy windows", 1)), 99) + 1)
        if header.all(f"energy window lower level [{n}]") or header.number("number of energy windows", 1) > 1
    ]
    if not windows:
        windows = [Window(((round(0.9 * line_kev, 2), round(1.1 * line_kev, 2)),))]
        notes.append(f"The header gives no energy window; {isotope} was assumed.")
    heads, views = int(header.number("number of detector heads", 1)), int(header.number("number of projections"))
    shape = (len(windows), heads * views, int(header.number("matrix size [2]")), int(header.number("matrix size [1]")))
    check_size(*shape)
    pixel_mm = header.number("scaling factor (mm/pixel) [1]")
    if abs(header.number("scaling factor (mm/pixel) [2]", pixel_mm) - pixel_mm) > 0.002 * abs(pixel_mm):
        raise InputError("The Interfile's pixels must be square. Resample the projections.")

    starts = header.numbers("start angle")[:heads] or [0.0]
    if len(starts) != heads:
        raise InputError("The Interfile header lacks a 'start angle' for each head. Add them.")
    # Angles count from the top of the gantry, in the direction of rotation as seen from the couch.
    direction = header.choice("direction of rotation", {"cw": -1, "ccw": 1}, "cw")
    direction *= header.choice("patient orientation", {"headin": 1, "feetin": -1}, "headin")
    turned = np.add.outer(starts, np.arange(views) * header.number("extent of rotation") / views).ravel()
    top_deg = header.choice("patient rotation", {"supine": 180, "prone": 0}, "supine")
    order, angles_rad = in_rising_order(top_deg + direction * turned)

    radii_mm = (header.numbers("radii") or np.repeat(header.numbers("radius"), views).tolist())[: len(order)]
    if len(radii_mm) != len(order) or min(radii_mm) < 50:
        radii_mm = [assumed_radius_mm(shape[3] * pixel_mm)] * len(order)
        notes.append(f"The header gives no detector radius in mm; {radii_mm[0]:.0f} mm was assumed.")
    return Projections(
        dict(zip(windows, _read_counts(header, path, shape)[:, order], strict=True)),
        Orbit(angles_rad, np.array(radii_mm)[order]),
        pixel_mm,
        seconds_per_view=header.number("time per projection (sec)", 0) or None,
        notes=tuple(notes),
    )


def _read_counts(header: _Header, path: Path, shape: tuple[int, ...]) -> np.ndarray:
    kind, size = _FORMATS.get(header.word("number format")), int(header.number("number of bytes per pixel"))
    if kind is None or size not in ((4, 8) if kind == "f" else (1, 2, 4)):
        raise InputError("The Interfile's number format is not an integer or a float. Convert it.")
    order = "<" if header.word("imagedata byte order", "bigendian") == "littleendian" else ">"
    # The data lie beside their header, wherever the two were when they were written.
    name = re.split(r"[\\/]", next(iter(header.all("name of data file")), path.name))[-1]
    if not (data := path.parent / name).is_file():
        raise InputError("The Interfile's data file is not beside its header. Copy both together.")
    offset = int(header.number("data offset in bytes", 2048 * header.number("data starting block", 0)))
    if offset < 0 or data.stat().st_size < offset + size * np.prod(shape):
        raise InputError("The Interfile's data file is shorter than its header says. Copy it again.")
    counts = np.fromfile(data, f"{order}{kind}{size}", int(np.prod(shape)), offset=offset)
    return counts.astype(np.float32).reshape(shape)
