"""Emptying the data folder in time. Nothing that an undelivered result came from is ever deleted."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from photopeak.config.settings import NodeSettings
from photopeak.daemon.logs import log
from photopeak.daemon.node.jobs import UNDELIVERED
from photopeak.daemon.node.outbox import NAME_LENGTH
from photopeak.daemon.node.store import Store

_DAY_S = 86400
_NEEDED = f"""
    SELECT study_uid, frame_uid FROM series WHERE changes > 0 OR received > ?1 OR id IN (
        SELECT series_id FROM jobs WHERE state IN ('waiting', 'queued', 'running') OR id IN ({UNDELIVERED})
        OR updated > iif(state IN ('held', 'failed'), ?2, ?1))
"""


def expire(store: Store, limits: NodeSettings, now: float) -> bool:
    """A study goes whole, once nothing in it is recent or needed. Says whether any did."""
    database = store.database
    recent, held_recently = now - limits.keep_days * _DAY_S, now - limits.keep_held_days * _DAY_S
    with database.transaction():
        old = database.all(
            f"WITH needed AS ({_NEEDED}) SELECT id FROM series WHERE study_uid NOT IN (SELECT study_uid FROM needed) "
            "AND frame_uid NOT IN (SELECT frame_uid FROM needed WHERE frame_uid != '') LIMIT 200",
            *(recent, held_recently),
        )
        files = []
        for (series_id,) in old:
            files += database.all("SELECT file FROM objects WHERE series_id = ?", series_id)
            database.one(
                "UPDATE jobs SET state = 'expired' WHERE series_id = ? AND state IN ('held', 'failed')", series_id
            )
            database.one("DELETE FROM series WHERE id = ?", series_id)
        results = database.all(
            f"UPDATE results SET kept = 0 WHERE kept AND job_id NOT IN ({UNDELIVERED}) "
            "AND job_id IN (SELECT id FROM jobs WHERE series_id IS NULL) RETURNING fingerprint"
        )
        database.one(
            "DELETE FROM results WHERE NOT kept "
            "AND fingerprint IN (SELECT fingerprint FROM deliveries WHERE state = 'held')"
        )
        database.one(
            f"DELETE FROM jobs WHERE series_id IS NULL AND updated < ? AND id NOT IN ({UNDELIVERED})",
            now - limits.keep_history_days * _DAY_S,
        )
    for (file,) in files:
        (store.spool.folder / file).unlink(missing_ok=True)
    for (fingerprint,) in results:
        shutil.rmtree(store.outbox.folder_of(fingerprint), ignore_errors=True)
    if old:
        log.info("series_expired", series=[row["id"] for row in old], objects=len(files), results=len(results))
    return bool(old)


def sweep(store: Store, age_s: float) -> None:
    """Delete what a crash or a replaced object left unrecorded, once it is too old to be in use."""
    before = time.time() - age_s

    def is_old(path: Path) -> bool:
        return path.stat().st_ctime < before

    kept = {row[0][:NAME_LENGTH] for row in store.database.all("SELECT fingerprint FROM results WHERE kept")}
    for folder in store.outbox.folder.iterdir():
        with suppress(FileNotFoundError):
            if folder.name not in kept and is_old(folder):
                shutil.rmtree(folder)
    # Any one of a series' files names its folder.
    owners = store.database.all("SELECT id, (SELECT file FROM objects WHERE series_id = id) FROM series")
    series_in = {str(file).partition("/")[0]: series_id for series_id, file in owners}
    for folder in store.spool.folder.iterdir():
        rows = store.database.all("SELECT file FROM objects WHERE series_id = ?", series_in.get(folder.name))
        recorded = {store.spool.folder / row[0] for row in rows}
        with suppress(OSError):
            for path in folder.iterdir():
                if path not in recorded and is_old(path):
                    path.unlink()
            with store.spool.tidying:
                if not recorded and is_old(folder):
                    folder.rmdir()
