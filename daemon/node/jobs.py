"""Jobs: one for each series and route."""

import sqlite3
import time
from enum import StrEnum
from typing import Any

from photopeak.core.errors import InputError
from photopeak.daemon.node.database import Database


class State(StrEnum):
    WAITING = "waiting"
    QUEUED = "queued"
    RUNNING = "running"
    SENDING = "sending"
    """Shown for a job that is done while one of its deliveries is not."""
    DONE = "done"
    SKIPPED = "skipped"
    HELD = "held"
    FAILED = "failed"
    EXPIRED = "expired"


FORWARD, UNREADABLE = "forward", "unreadable"
UNDELIVERED = "SELECT job_id FROM deliveries JOIN results USING (fingerprint) WHERE deliveries.state != 'done'"


class Jobs:
    def __init__(self, database: Database) -> None:
        self._database = database

    def schedule(
        self, series_id: int, route: str, kind: str, priority: int, state: State, reason: str = "", due: float = 0
    ) -> int:
        """Make the job, or start it over. One that is running will then run again."""
        now = time.time()
        with self._database.transaction():
            self._database.one("DELETE FROM jobs WHERE series_id = ? AND kind = ?", series_id, UNREADABLE)
            row = self._database.one(
                "UPDATE jobs SET priority = ?, state = ?, reason = ?, due = ?, updated = ? "
                "WHERE series_id = ? AND route = ? AND kind = ? RETURNING id",
                *(priority, state, reason, due, now, series_id, route, kind),
            ) or self._database.one(
                "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id",
                *(series_id, route, kind, priority, state, reason, due, now, now),
            )
        return row["id"]

    def reconsider(self, series_id: int, kind: str) -> None:
        """Queue the series' jobs of one kind again, because something that they may use has arrived."""
        self._database.one(
            "UPDATE jobs SET state = 'queued', due = 0 WHERE series_id = ? AND kind = ? AND state != 'skipped'",
            *(series_id, kind),
        )

    def take(self, *, forwarding: bool) -> sqlite3.Row | None:
        """Start the most urgent job that is due, and whose series is not still growing."""
        now = time.time()
        row = self._database.one(
            "SELECT jobs.id FROM jobs JOIN series ON series.id = series_id WHERE state IN ('waiting', 'queued') "
            "AND due <= ? AND changes = 0 AND (kind = ?) = ? ORDER BY priority DESC, jobs.id LIMIT 1",
            *(now, FORWARD, forwarding),
        )
        return row and self._database.one(
            "UPDATE jobs SET state = 'running', updated = ? WHERE id = ? RETURNING *", now, row["id"]
        )

    def finish(self, job_id: int, state: State, reason: str = "", due: float = 0) -> None:
        """End a run, unless the job was started over meanwhile."""
        self._database.one(
            "UPDATE jobs SET state = ?, reason = ?, due = ?, updated = ? WHERE id = ? AND state = 'running'",
            *(state, reason, due, time.time(), job_id),
        )

    def resume_interrupted(self) -> int:
        return len(self._database.all("UPDATE jobs SET state = 'queued' WHERE state = 'running' RETURNING id"))

    def retry(self, job_id: int) -> str:
        """Redo what the job has not managed, or all of it if it is done. Says which."""
        with self._database.transaction():
            job = self._database.one("SELECT * FROM jobs WHERE id = ?", min(job_id, 2**62))
            if job is None:
                raise InputError(f"There is no job {job_id}. `photopeak jobs` lists them.")
            unsent = self._database.all(
                "UPDATE deliveries SET due = 0, attempts = 0 WHERE state != 'done' "
                "AND fingerprint IN (SELECT fingerprint FROM results WHERE job_id = ?) RETURNING id",
                job_id,
            )
            if unsent and job["state"] == State.DONE:
                return "will be sent now"
            if job["series_id"] is None:
                raise InputError(f"Job {job_id}'s images have expired. Send the study again.")
            if job["state"] == State.DONE:
                self._database.one("DELETE FROM results WHERE job_id = ?", job_id)
            # Routing it afresh takes up any change of the config.
            self._database.one("UPDATE series SET changes = changes + 1 WHERE id = ?", job["series_id"])
            self._database.one("UPDATE jobs SET state = 'queued', reason = '', due = 0 WHERE id = ?", job_id)
        return "is queued"

    def listing(self, *, state: State | None = None, job_id: int | None = None, most: int = 50) -> list[dict[str, Any]]:
        """The newest jobs first, each with its results and their deliveries."""
        rows = self._database.all(
            f"SELECT * FROM (SELECT id, series_id, route, kind, reason, created, updated, "
            f"iif(state = 'done' AND id IN ({UNDELIVERED}), 'sending', state) AS state FROM jobs) "
            "WHERE state = coalesce(?, state) AND id = coalesce(?, id) ORDER BY id DESC LIMIT ?",
            *(state, job_id and min(job_id, 2**62), min(most, 2**62)),
        )
        return [dict(row) | {"deliveries": self._deliveries(row["id"])} for row in rows]

    def _deliveries(self, job_id: int) -> list[dict[str, Any]]:
        rows = self._database.all(
            "SELECT fingerprint, destination, state, attempts, error FROM results JOIN deliveries USING (fingerprint) "
            "WHERE job_id = ? ORDER BY deliveries.id",
            job_id,
        )
        return [dict(row) for row in rows]
