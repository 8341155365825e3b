"""`jobs` and `retry`."""

import json
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from photopeak.config.loading import load
from photopeak.core.errors import InputError
from photopeak.daemon.cli import console
from photopeak.daemon.node.jobs import State
from photopeak.daemon.node.store import Store


def jobs(config: Path, job_id: int | None, state: str | None, most: int, *, as_json: bool) -> None:
    if state is not None and state not in tuple(State):
        raise InputError(f"--state must be one of {', '.join(State)}.")
    with Store(load(config).node.data_dir) as store:
        found = store.jobs.listing(state=State(state) if state else None, job_id=job_id, most=most)
        if job_id is not None:
            if not found:
                raise InputError(f"There is no job {job_id}. `photopeak jobs` lists them.")
            found[0]["folders"] = _folders(store, found[0])
    if as_json:
        print(json.dumps(found, indent=2))
        return
    console.out.print(f"{'JOB':>6}  {'UPDATED':19}  {'ROUTE':12}  {'STATE':8}  DETAIL" if found else "No jobs.")
    for job in found:
        sends = [f"{one['destination']}: {one['error'] or one['state']}" for one in job["deliveries"]]
        detail = "; ".join(filter(None, [*dict.fromkeys(sends), job["reason"]]))
        when = datetime.fromtimestamp(job["updated"]).strftime("%Y-%m-%d %H:%M:%S")
        console.out.print(console.printable(f"{job['id']:>6}  {when}  {job['route']:12}  {job['state']:8}  {detail}"))
        for folder in job.get("folders", ()):
            console.out.print(f"{'':8}{folder}")


def _folders(store: Store, job: dict[str, Any]) -> list[str]:
    folders = [store.outbox.folder_of(one["fingerprint"]) for one in job["deliveries"]]
    if job["series_id"] is not None:
        folders.insert(0, next(iter(store.spool.series(store.spool.row(job["series_id"])).paths.values())).parent)
    return [str(folder) for folder in dict.fromkeys(folders) if folder.is_dir()]


def retry(config: Path, job_ids: Sequence[int]) -> None:
    with Store(load(config).node.data_dir) as store:
        for job_id in job_ids:
            console.out.print(f"Job {job_id} {store.jobs.retry(job_id)}.")
