"""Running the jobs that are due."""

import hashlib
import os
import sqlite3
import time
from dataclasses import replace

from photopeak.config.settings import Route, Settings
from photopeak.core.dicom.series import Series
from photopeak.daemon.logs import describe
from photopeak.daemon.node.jobs import FORWARD, State
from photopeak.daemon.node.store import Store
from photopeak.daemon.node.worker import Outcome, Task, Worker


def run_next(store: Store, settings: Settings, worker: Worker | None) -> bool:
    """Run one job, and say whether there was one. With no `worker`, take only those that forward."""
    if (job := store.jobs.take(forwarding=worker is None)) is None:
        return False
    began, route = time.perf_counter(), settings.route(job["route"])
    store.timeline.add("job_started", job["id"], route=job["route"], kind=job["kind"])
    due = 0.0
    try:
        row, related = store.spool.row(job["series_id"]), store.spool.related(job["series_id"])
        latest = max([row["received"], *(one["received"] for one in related if one["modality"] in ("NM", "CT"))])
        if route is None or not (route.forward_to if job["kind"] == FORWARD else route.engine == job["kind"]):
            outcome = Outcome(State.HELD, "Its route is no longer in the config. Restore it, then retry.")
        elif worker is None:
            outcome = _forward(store, store.spool.series(row))
        else:
            others = [store.spool.series(one) for one in related if not store.outbox.is_own(one["uid"])]
            outcome = worker.run(Task(store.spool.series(row), others, route, settings, time.time() - latest))
        due = latest + outcome.quiet_s
        outcome = _record(store, job, route, outcome, latest) if route else outcome
    except Exception as error:  # noqa: BLE001  The job must end visibly.
        outcome = Outcome(State.FAILED, f"Internal error: {describe(error)}.")
    store.jobs.finish(job["id"], outcome.state, outcome.reason, due)
    seconds = round(time.perf_counter() - began, 3)
    store.timeline.add(f"job_{outcome.state}", job["id"], reason=outcome.reason, seconds=seconds)
    return True


def _record(store: Store, job: sqlite3.Row, route: Route, outcome: Outcome, received: float) -> Outcome:
    """Queue the outcome's results for sending, and say of the job what is to be said of them."""
    state, remarks = outcome.state, [outcome.reason]
    for fingerprint, record in outcome.results.items():
        if (maker := store.outbox.maker(fingerprint)) is None:
            logged = {key: one for key, one in record.items() if key != "series_uids"}
            store.timeline.add("result_made", job["id"], route=route.name, **logged)
        elif maker != job["id"]:
            remarks.append(f"Job {maker} made this result.")
        destinations = route.forward_to if job["kind"] == FORWARD else route.send_to
        store.outbox.add(job["id"], fingerprint, record, received, destinations)
    for result in store.outbox.results_of(job["id"]):
        if result["fingerprint"] in outcome.results:
            remarks += result.get("notes", [])
            state = State.HELD if store.outbox.is_held(result["fingerprint"]) else state
    return replace(outcome, state=state, reason=" ".join(filter(None, dict.fromkeys(remarks))))


def _forward(store: Store, series: Series) -> Outcome:
    fingerprint = hashlib.sha256(repr((series.study_uid, sorted(series.paths))).encode()).hexdigest()
    if store.outbox.maker(fingerprint) is None:
        with store.outbox.staging(fingerprint) as folder:
            for number, path in enumerate(series.paths.values(), start=1):
                os.link(path, folder / f"{number:05}.dcm")
    return Outcome(State.DONE, results={fingerprint: {"objects": len(series.paths)}})
