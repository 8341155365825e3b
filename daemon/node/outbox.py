"""The outbox: finished results, and each destination's queue of them."""

import json
import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from photopeak.daemon.node import disk
from photopeak.daemon.node.database import Database

NAME_LENGTH = 24
SHEET = "qc.npz"


class Outbox:
    def __init__(self, data_dir: Path, database: Database) -> None:
        self.folder, self._database = data_dir / "outbox", database

    def folder_of(self, fingerprint: str) -> Path:
        return self.folder / fingerprint[:NAME_LENGTH]

    def files(self, fingerprint: str) -> list[Path]:
        return sorted(self.folder_of(fingerprint).rglob("*.dcm"))

    def maker(self, fingerprint: str) -> int | None:
        """The job that already made this result, if one did."""
        row = self._database.one("SELECT job_id FROM results WHERE fingerprint = ?", fingerprint)
        return row and row["job_id"]

    def results_of(self, job_id: int) -> list[dict[str, Any]]:
        """Their records, the newest first, each with its QC sheet's path while that is kept."""
        results = []
        for row in self._database.all("SELECT * FROM results WHERE job_id = ? ORDER BY rowid DESC", min(job_id, 2**62)):
            sheet = self.folder_of(row["fingerprint"]) / SHEET
            more = {"fingerprint": row["fingerprint"], "sheet": sheet if sheet.is_file() else None}
            results.append(json.loads(row["record"]) | more)
        return results

    def is_held(self, fingerprint: str) -> bool:
        return bool(
            self._database.one("SELECT 1 FROM deliveries WHERE fingerprint = ? AND state = 'held'", fingerprint)
        )

    def is_own(self, series_uid: str) -> bool:
        return self._database.one("SELECT 1 FROM own_series WHERE uid = ?", series_uid) is not None

    @contextmanager
    def staging(self, fingerprint: str) -> Iterator[Path]:
        """A folder to fill. It becomes the result's whole and on disk, or not at all."""
        stage = Path(tempfile.mkdtemp(prefix="partial-", dir=self.folder))
        try:
            yield stage
            for path in [*stage.rglob("*"), stage]:
                path.chmod(0o700 if path.is_dir() else 0o600)
                disk.sync(path)
            shutil.rmtree(self.folder_of(fingerprint), ignore_errors=True)
            stage.rename(self.folder_of(fingerprint))
            disk.sync(self.folder)
        finally:
            shutil.rmtree(stage, ignore_errors=True)

    def add(
        self, job_id: int, fingerprint: str, record: Mapping[str, Any], received: float, destinations: Iterable[str]
    ) -> None:
        """Record a result, unless it is known, and queue it for each destination that it has not been to."""
        with self._database.transaction():
            write = self._database.one
            state = "held" if record.get("hold") or self.is_held(fingerprint) else "sending"
            write(
                "INSERT OR IGNORE INTO results VALUES (?, ?, 1, ?, ?)",
                fingerprint,
                job_id,
                received,
                json.dumps(record),
            )
            # Once its files have expired it passes to whoever was sent the study again, who can then redo it.
            write("UPDATE results SET job_id = ? WHERE fingerprint = ? AND NOT kept", job_id, fingerprint)
            for series_uid in record.get("series_uids", ()):
                write("INSERT OR IGNORE INTO own_series VALUES (?, ?)", series_uid, fingerprint)
            for name in destinations:
                write(
                    "INSERT OR IGNORE INTO deliveries (fingerprint, destination, state) "
                    "SELECT fingerprint, ?, ? FROM results WHERE fingerprint = ? AND kept",
                    *(name, state, fingerprint),
                )

    def next_for(self, destination: str) -> sqlite3.Row | None:
        return self._database.one(
            "SELECT deliveries.*, job_id FROM deliveries JOIN results USING (fingerprint) "
            "JOIN jobs ON jobs.id = job_id WHERE destination = ? AND deliveries.state IN ('sending', 'committing') "
            "AND deliveries.due <= ? ORDER BY attempts, priority DESC, deliveries.id LIMIT 1",
            *(destination, time.time()),
        )

    def awaiting(self, transaction_uid: str) -> sqlite3.Row | None:
        return self._database.one(
            "SELECT deliveries.*, job_id FROM deliveries JOIN results USING (fingerprint) "
            "WHERE transaction_uid = ? AND state IN ('sending', 'committing')",
            transaction_uid,
        )

    def await_commitment(self, delivery_id: int, transaction_uid: str, wait_s: float) -> None:
        self._database.one(
            "UPDATE deliveries SET state = 'committing', transaction_uid = ?, due = ?, error = '' "
            "WHERE id = ? AND state IN ('sending', 'committing')",
            *(transaction_uid, time.time() + wait_s, delivery_id),
        )

    def delivered(self, delivery_id: int) -> None:
        self._database.one(
            "UPDATE deliveries SET state = 'done', error = '', finished = ? WHERE id = ?", time.time(), delivery_id
        )

    def hurry(self, destination: str) -> None:
        """End the back-off of a destination that answers again."""
        self._database.one("UPDATE deliveries SET due = 0 WHERE destination = ? AND state = 'sending'", destination)

    def put_off(self, delivery: sqlite3.Row, error: str, most_wait_s: float, *, send_again: bool = False) -> float:
        """Try again later, twice as late each time. Returns the wait."""
        wait_s = min(2.0 ** min(delivery["attempts"], 20), most_wait_s)
        self._database.one(
            "UPDATE deliveries SET attempts = attempts + 1, due = ?, error = ?, state = iif(?, 'sending', state) "
            "WHERE id = ? AND state IN ('sending', 'committing')",
            *(time.time() + wait_s, error, send_again, delivery["id"]),
        )
        return wait_s
