"""What an operator can do to a job, from the command line or the status page."""

import sqlite3

from photopeak.core.errors import InputError
from photopeak.daemon.node.jobs import State
from photopeak.daemon.node.store import Store

_OF_JOB = "fingerprint IN (SELECT fingerprint FROM results WHERE job_id = ?)"


def _job(store: Store, job_id: int) -> sqlite3.Row:
    if (job := store.database.one("SELECT * FROM jobs WHERE id = ?", min(job_id, 2**62))) is None:
        raise InputError(f"There is no job {job_id}. `photopeak jobs` lists them.")
    return job


def retry(store: Store, job_id: int, operator: str) -> str:
    """Send now what the job has not delivered, or else do it all again. Says which."""
    write = store.database.all
    with store.database.transaction():
        job = _job(store, job_id)
        unsent = write(
            f"UPDATE deliveries SET due = 0, attempts = 0 WHERE state IN ('sending', 'committing') AND {_OF_JOB} "
            "RETURNING id",
            job_id,
        )
        if not (resend := bool(unsent) and job["state"] == State.DONE):
            if job["series_id"] is None:
                raise InputError(f"Job {job_id}'s images have expired. Send the study again.")
            write(
                "DELETE FROM results WHERE job_id = ? AND (? OR fingerprint IN "
                "(SELECT fingerprint FROM deliveries WHERE state = 'held'))",
                *(job_id, job["state"] == State.DONE),
            )
            # Routing it afresh takes up any change of the config.
            write("UPDATE series SET changes = changes + 1 WHERE id = ?", job["series_id"])
            write("UPDATE jobs SET state = 'queued', reason = '', due = 0 WHERE id = ?", job_id)
    store.timeline.add_for_later("operator_retried", job_id, operator=operator)
    return f"Job {job_id} {'will be sent now' if resend else 'is queued'}."


def release(store: Store, job_id: int, operator: str) -> str:
    """Send a result that its quality figures held. Its description keeps the warning."""
    with store.database.transaction():
        if _job(store, job_id)["state"] != State.HELD or not store.database.all(
            f"UPDATE deliveries SET state = 'sending' WHERE state = 'held' AND {_OF_JOB} RETURNING id", job_id
        ):
            raise InputError(f"Job {job_id} has no held result to release. Mend the cause, then retry it.")
        store.database.one("UPDATE jobs SET state = 'done' WHERE id = ?", job_id)
    store.timeline.add_for_later("operator_released", job_id, operator=operator)
    return f"Job {job_id} is released."
