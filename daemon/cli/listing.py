"""`jobs` and `retry`."""

import json
import os
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from photopeak.config.loading import load
from photopeak.core.errors import InputError
from photopeak.daemon import qa
from photopeak.daemon.cli import console
from photopeak.daemon.node import actions
from photopeak.daemon.node.jobs import State
from photopeak.daemon.node.store import Store


def jobs(config: Path, job_id: int | None, state: str | None, most: int, *, search: str, as_json: bool) -> None:
    if state is not None and state not in tuple(State):
        raise InputError(f"--state must be one of {', '.join(State)}.")
    with Store(load(config).node.data_dir) as store:
        found = store.jobs.listing(state=State(state) if state else None, job_id=job_id, search=search, most=most)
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


def act(action: Literal["retry", "release"], config: Path, job_ids: Sequence[int]) -> None:
    with Store(load(config).node.data_dir) as store:
        for job_id in job_ids:
            console.out.print(getattr(actions, action)(store, job_id, f"user {os.getuid()}"))


def status(config: Path) -> None:
    data_dir = load(config).node.data_dir
    if not (data_dir / "status-url").is_file():
        raise InputError("The node has not served a status page yet. Start it, with status.enabled left on.")
    console.out.print(f"Page:  {(data_dir / 'status-url').read_text()}")
    console.out.print(f"Token: {(data_dir / 'status-token').read_text()}")


def quality(config: Path, since: datetime | None, until: datetime | None, form: str, out: Path | None) -> None:
    from photopeak.daemon.status.rendering import qa_page

    last = until.date() if until else date.today()
    first = since.date() if since else max(last, date(1971, 1, 1)) - timedelta(days=29)
    if not date(1971, 1, 1) <= first <= last <= date(3000, 1, 1):
        raise InputError("--since must not be after --until, and both need a full year, as in 2027-01-31.")
    with Store(load(config).node.data_dir) as store:
        if form == "html":
            text = qa_page(store.database, first, last)
        else:
            scanners = qa.summarise(store.database, first, last)
            text = qa.as_csv(scanners) if form == "csv" else _aligned([qa.COLUMNS, *(one.row for one in scanners)])
    if out:
        out.write_text(text, "utf-8-sig" if form == "csv" else "utf-8", newline="")  # Excel needs the mark.
    else:
        print(text, end="")


def _aligned(rows: Sequence[Sequence[object]]) -> str:
    cells = [list(map(console.printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() + "\n" for row in cells)
