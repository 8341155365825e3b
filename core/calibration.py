"""Stored calibrations: one JSON file for each set-up."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from photopeak.core.errors import InputError

FORMAT = 11


def path_of(folder: Path, kind: str, setup: Any) -> Path:
    return folder / f"{kind}-{hashlib.sha256(json.dumps(asdict(setup)).encode()).hexdigest()[:16]}.json"


def save(folder: Path, kind: str, calibration: Any) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    partial = folder / "partial"
    partial.write_text(json.dumps({"format": FORMAT} | asdict(calibration), indent=1))
    return partial.replace(path_of(folder, kind, calibration.setup))


def load[Loaded](path: Path, kind: str, build: Callable[[dict[str, Any]], Loaded]) -> Loaded:
    """`build` raises ValueError for values that cannot be right."""
    damaged = InputError(f"The calibration {path} is damaged. Run `photopeak calibrate {kind}` again.")
    try:
        stored = json.loads(path.read_bytes())
        loaded = build(stored) if stored["format"] <= FORMAT else None
    except (ValueError, KeyError, TypeError) as error:
        raise damaged from error
    if loaded is None:
        raise InputError(f"{path} was written by a later Photopeak. Upgrade, or calibrate again.")
    if path_of(path.parent, kind, loaded.setup) != path:  # type: ignore[attr-defined]
        raise damaged
    return loaded
