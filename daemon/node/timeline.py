"""Each job's events, which go both to the log and to the store."""

import json
import time
from typing import Any

from photopeak.daemon.logs import log
from photopeak.daemon.node.database import Database

_WARNINGS = ("job_held", "job_failed", "delivery_failed")
_MOST_PER_JOB = 200


class Timeline:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, event: str, job: int, **fields: Any) -> None:
        (log.warning if event in _WARNINGS else log.info)(event, job=job, **fields)
        self._keep(event, job, fields, logged=True)

    def add_for_later(self, event: str, job: int, **fields: Any) -> None:
        """Record an operator's action from any process. The node writes it to its log."""
        self._keep(event, job, fields, logged=False)

    def _keep(self, event: str, job: int, fields: dict[str, Any], *, logged: bool) -> None:
        with self._database.transaction():
            values = (job, time.time(), event, json.dumps(fields), logged)
            self._database.one("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)", *values)
            if event == "delivery_failed":  # An outage must not fill the store. The log has them all.
                self._database.one(
                    "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE job_id = ? AND event = ? "
                    "ORDER BY id DESC LIMIT -1 OFFSET 3)",
                    *(job, event),
                )

    def log_pending(self) -> None:
        for row in self._database.all("SELECT * FROM events WHERE NOT logged"):
            log.info(row["event"], job=row["job_id"], **json.loads(row["fields"]))
            self._database.one("UPDATE events SET logged = 1 WHERE id = ?", row["id"])

    def of(self, job: int) -> list[dict[str, Any]]:
        rows = self._database.all("SELECT * FROM events WHERE job_id = ? ORDER BY id DESC LIMIT ?", job, _MOST_PER_JOB)
        return [json.loads(row["fields"]) | {"event": row["event"], "time": row["time"]} for row in rows[::-1]]
