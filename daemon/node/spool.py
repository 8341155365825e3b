"""The spool: received objects, kept byte for byte."""

import hashlib
import secrets
import shutil
import sqlite3
import threading
import time
from collections import Counter
from io import BytesIO
from pathlib import Path

from pydicom.uid import UID

from photopeak.config.settings import NodeSettings
from photopeak.core.dicom import building, files, tags
from photopeak.core.dicom.series import Identity, Series
from photopeak.core.errors import InputError
from photopeak.daemon.node import disk
from photopeak.daemon.node.database import Database

_RELATED = "(other.study_uid = mine.study_uid OR other.frame_uid = NULLIF(mine.frame_uid, ''))"


class NoRoom(Exception):
    """The object is sound, but cannot be kept now."""


class Spool:
    def __init__(self, data_dir: Path, database: Database) -> None:
        self.folder, self._database = data_dir / "spool", database
        self.open_studies: Counter[str] = Counter()
        """How many live associations have sent to each study."""
        self.tidying = threading.Lock()
        """Held while a folder is made or removed."""

    def receive(self, encoded: bytes, syntax: UID, sender: str, limits: NodeSettings) -> Identity:
        """Keep one encoded dataset. When this returns, it is on disk and recorded."""
        most_bytes = int(limits.max_object_mb * 2**20)
        if len(encoded) > most_bytes:
            raise InputError(f"The object is over node.max_object_mb, which is {limits.max_object_mb:g}.")
        with tags.parsing("The object"):
            dataset = files.decode(BytesIO(encoded), syntax, most_bytes=most_bytes)
            if files.is_cut_short(dataset):
                raise InputError("The object is cut short. Send it again.")
            identity = Identity.of(dataset)
            header = building.file_start(dataset.SOPClassUID, identity.instance_uid, syntax)

        digest = hashlib.sha256(encoded).hexdigest()
        if (before := self._stored(identity)) and before["digest"] == digest:
            return identity
        if shutil.disk_usage(self.folder).free < limits.min_free_mb * 2**20 + len(encoded):
            raise NoRoom(f"Less than node.min_free_mb, which is {limits.min_free_mb:g}, is free on the disk.")
        name = hashlib.sha256(f"{identity.study_uid} {identity.series_uid}".encode()).hexdigest()[:20]
        path = self.folder / name / f"{secrets.token_hex(10)}.dcm"
        try:
            with self.tidying:
                disk.make_folder(path.parent)
            disk.write_new(path, (header, encoded))
            self._record(identity, sender, f"{name}/{path.name}", digest)
        except (OSError, sqlite3.Error) as error:
            raise NoRoom("The disk could not be written. Check its space and its permissions.") from error
        return identity

    def _stored(self, identity: Identity) -> sqlite3.Row | None:
        return self._database.one(
            "SELECT file, digest FROM objects JOIN series ON id = series_id "
            "WHERE study_uid = ? AND series.uid = ? AND objects.uid = ?",
            *(identity.study_uid, identity.series_uid, identity.instance_uid),
        )

    def _record(self, identity: Identity, sender: str, file: str, digest: str) -> None:
        """An object that this replaces stays on disk, as a job may be reading it, until retention sweeps it."""
        with self._database.transaction():
            key = (identity.study_uid, identity.series_uid)
            row = self._database.one(
                "UPDATE series SET received = ?, changes = changes + 1, sender = ? WHERE study_uid = ? AND uid = ? "
                "RETURNING id",
                *(time.time(), sender, *key),
            ) or self._database.one(
                "INSERT INTO series VALUES (NULL, ?, ?, ?, ?, ?, ?, 1) RETURNING id",
                *(*key, identity.frame_uid, identity.modality, sender, time.time()),
            )
            self._database.one(
                "INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?)", row["id"], identity.instance_uid, file, digest
            )

    def changed(self) -> list[sqlite3.Row]:
        """The series with objects that routing has not seen, each with the time its study last received one."""
        return self._database.all(
            "SELECT *, (SELECT max(received) FROM series WHERE study_uid = mine.study_uid) AS study_received "
            "FROM series AS mine WHERE changes > 0"
        )

    def mark_seen(self, row: sqlite3.Row) -> None:
        self._database.one("UPDATE series SET changes = changes - ? WHERE id = ?", row["changes"], row["id"])

    def row(self, series_id: int) -> sqlite3.Row:
        return self._database.one("SELECT * FROM series WHERE id = ?", series_id)

    def related(self, series_id: int) -> list[sqlite3.Row]:
        """The other series of the same study or frame of reference."""
        return self._database.all(
            f"SELECT other.* FROM series AS mine JOIN series AS other ON {_RELATED} AND other.id != mine.id "
            "WHERE mine.id = ?",
            series_id,
        )

    def series(self, row: sqlite3.Row) -> Series:
        objects = self._database.all("SELECT uid, file FROM objects WHERE series_id = ?", row["id"])
        paths = {one["uid"]: self.folder / one["file"] for one in objects}
        return Series(row["uid"], row["study_uid"], row["frame_uid"], row["modality"], paths, row["sender"])
