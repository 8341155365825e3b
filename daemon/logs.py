"""JSON logs that never hold a patient's identity."""

import logging
import sys
import threading
import traceback
from pathlib import Path
from typing import TextIO

import structlog

log = structlog.get_logger()


def hush_libraries() -> None:
    """pydicom's and pynetdicom's messages, and their warnings, quote the values that they object to."""
    logging.captureWarnings(True)
    for name in ("pydicom", "pynetdicom", "highdicom", "matplotlib", "waitress", "py.warnings"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [logging.NullHandler()], False


def configure(stream: TextIO = sys.stdout) -> None:
    hush_libraries()
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", utc=True),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=structlog.WriteLoggerFactory(stream),
    )
    threading.excepthook = lambda hook: log.error("internal_error", error=describe(hook.exc_value or Exception()))


def describe(error: BaseException) -> str:
    """An unforeseen error's type and place. Its message is left out, as it could quote a tag."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    detail = getattr(error, "strerror", None) or getattr(error, "sqlite_errorname", None)
    return f"{type(error).__name__}{f' ({detail})' if detail else ''} at {places}"
