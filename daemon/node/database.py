"""The SQLite file in which the node keeps everything but the images."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from photopeak.core.errors import InputError

SCHEMA_VERSION = 1


class Database:
    """One connection, shared by threads. A transaction is on disk when it ends."""

    def __init__(self, data_dir: Path, *, create: bool = False) -> None:
        path = data_dir / "jobs.sqlite"
        if create:
            os.close(os.open(path, os.O_CREAT, 0o600))
        elif not path.is_file():
            raise InputError(f"{data_dir} holds no job store. Check node.data_dir, or start the node first.")
        self._lock = threading.RLock()
        self._connection = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
        self._connection.row_factory = sqlite3.Row
        try:
            self._prepare(path)
        except sqlite3.DatabaseError as error:
            self.close()
            raise InputError(f"{path} cannot be opened: {error}. Check its owner, or restore it.") from error

    def _prepare(self, path: Path) -> None:
        version = self.one("PRAGMA user_version")[0]
        if version > SCHEMA_VERSION:
            self.close()
            raise InputError(f"{path} was written by a later Photopeak (schema {version}). Upgrade to open it.")
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        if version == 0:
            schema = files(__package__).joinpath("schema.sql").read_text("utf-8")
            self._connection.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT")

    def all(self, sql: str, *values: object) -> list[sqlite3.Row]:
        with self._lock:
            return self._connection.execute(sql, values).fetchall()

    def one(self, sql: str, *values: object) -> Any:
        """The first row, or None."""
        return next(iter(self.all(sql, *values)), None)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def close(self) -> None:
        with self._lock:
            self._connection.close()
