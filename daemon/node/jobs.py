"""Jobs: one for each series and route."""

import sqlite3
import time
from enum import StrEnum
from typing import Any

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
UNDELIVERED = (
    "SELECT job_id FROM deliveries JOIN results USING (fingerprint) WHERE deliveries.state IN ('sending', 'committing')"
)
_SHOWN_STATE = f"iif(state = 'done' AND id IN ({UNDELIVERED}), 'sending', state)"
_LARGEST_ID = 2**62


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
                "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, '', '') RETURNING id",
                *(series_id, route, kind, priority, state, reason, due, now, now),
            )
        return row["id"]

    def describe(self, series_id: int, accession: str, scanner: str) -> None:
        """Give a series' jobs what an operator finds them by."""
        self._database.one(
            "UPDATE jobs SET accession = ?, scanner = ? WHERE series_id = ?", accession, scanner, series_id
        )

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

    def counts(self) -> dict[str, int]:
        rows = self._database.all(f"SELECT {_SHOWN_STATE} AS shown, count(*) FROM jobs GROUP BY shown")
        return dict.fromkeys(map(str, State), 0) | {state: count for state, count in rows}  # noqa: C416

    def listing(
        self,
        *,
        state: State | None = None,
        job_id: int | None = None,
        search: str = "",
        before: int | None = None,
        most: int = 50,
    ) -> list[dict[str, Any]]:
        """The newest jobs first, each with its deliveries. `search` is a job's number, or part of its labels."""
        rows = self._database.all(
            "SELECT id, series_id, route, kind, reason, created, updated, accession, scanner, "
            f"{_SHOWN_STATE} AS state, "
            "EXISTS (SELECT 1 FROM results WHERE job_id = jobs.id AND json_extract(record, '$.flagged')) AS flagged "
            f"FROM jobs WHERE (?1 IS NULL OR {_SHOWN_STATE} = ?1) AND id = coalesce(?2, id) AND id < ?3 "
            "AND (?4 = '' OR instr(lower(accession || ' ' || scanner), lower(?4)) OR CAST(id AS TEXT) = ?4) "
            "ORDER BY id DESC LIMIT ?5",
            state,
            job_id and min(job_id, _LARGEST_ID),
            max(0, min(before or _LARGEST_ID, _LARGEST_ID)),
            search,
            min(most, _LARGEST_ID),
        )
        return [dict(row) | {"deliveries": self._deliveries(row["id"])} for row in rows]

    def _deliveries(self, job_id: int) -> list[dict[str, Any]]:
        rows = self._database.all(
            "SELECT fingerprint, destination, state, attempts, error FROM results JOIN deliveries USING (fingerprint) "
            "WHERE job_id = ? ORDER BY deliveries.id",
            job_id,
        )
        return [dict(row) for row in rows]
