"""A drop folder: files that appear in it are moved into the spool."""

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

from pydicom import uid
from watchdog.events import FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer

from photopeak.config.settings import DropFolder, NodeSettings
from photopeak.core.dicom import files, tags
from photopeak.core.errors import InputError
from photopeak.daemon.logs import log
from photopeak.daemon.node.spool import NoRoom, Spool

_LONGEST_STALL_S = 60
_Signature = tuple[int, int, int]


def _signature(status: os.stat_result) -> _Signature:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_being_written(file: BinaryIO) -> bool:
    """A copy that made its file full-size first looks whole while it stalls. Linux tells, for files of our own."""
    try:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # The default signal for a broken lease would end us.
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except (OSError, AttributeError) as error:
        return isinstance(error, BlockingIOError)
    return False


class Drop(FileSystemEventHandler):
    """Events only bring a scan forward: network shares send none, and nor do files that were there at the start."""

    def __init__(self, folder: DropFolder, spool: Spool, wake: Callable[[], None]) -> None:
        self.folder, self._spool, self._wake = folder, spool, wake
        self._since: dict[Path, tuple[_Signature, float]] = {}
        self._left: dict[Path, _Signature] = {}
        self._next_scan = 0.0
        self._observer = Observer()
        with suppress(OSError):  # Polling still works.
            self._observer.schedule(self, str(folder.path), recursive=True)
            self._observer.start()

    def on_any_event(self, event: FileSystemEvent) -> None:
        if event.event_type in ("created", "moved", "closed"):
            self._next_scan = min(self._next_scan, time.monotonic() + 0.2)

    def close(self) -> None:
        self._observer.stop()

    def _files(self) -> Iterator[tuple[Path, _Signature]]:
        """Links are not followed, so nothing outside the folder is ever read or deleted."""
        for parent, _, names in os.walk(self.folder.path):
            for path in (Path(parent, name) for name in sorted(names)):
                with suppress(OSError):
                    if S_ISREG((status := path.lstat()).st_mode):
                        yield path, _signature(status)

    def scan(self, limits: NodeSettings) -> None:
        if (now := time.monotonic()) < self._next_scan:
            return
        self._next_scan = now + self.folder.poll_seconds
        present = dict(self._files())
        self._left = {path: seen for path, seen in self._left.items() if present.get(path) == seen}
        self._since = {
            path: old if (old := self._since.get(path)) and old[0] == seen else (seen, now)
            for path, seen in present.items()
            if path not in self._left
        }
        for path, (seen, since) in self._since.items():
            if now - since < self.folder.settle_seconds:
                self._next_scan = min(self._next_scan, since + self.folder.settle_seconds)
                continue
            try:
                self._take(path, seen, limits)
            except NoRoom as error:
                log.warning("object_refused", sender=self.folder.name, reason=str(error))
                return
            except (InputError, OSError) as error:
                self._left[path] = seen
                reason = error.strerror if isinstance(error, OSError) else str(error)
                log.warning("file_left", sender=self.folder.name, reason=reason)
        self._wake()

    def _take(self, path: Path, seen: _Signature, limits: NodeSettings) -> None:
        if not files.is_dicom(path):
            raise InputError("It is not a DICOM file.")
        with path.open("rb") as file:
            # Network file systems refuse every lease in the same way, so the wait has an end.
            if _is_being_written(file) and time.monotonic() - self._since[path][1] < _LONGEST_STALL_S:
                return
            with tags.parsing("The file"):
                meta = files.read_meta(file)
                syntax, sop_class = meta.TransferSyntaxUID, meta.get("MediaStorageSOPClassUID")
            encoded = file.read(min(seen[0], int(limits.max_object_mb * 2**20) + 1))
        if sop_class == uid.MediaStorageDirectoryStorage:
            raise InputError("It is a DICOMDIR.")
        self._spool.receive(encoded, syntax, self.folder.name, limits)
        if _signature(path.lstat()) == seen:
            path.unlink()
