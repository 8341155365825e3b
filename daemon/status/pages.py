"""The status page's routes."""

from datetime import date, timedelta
from typing import Any

from flask import Flask, Response, abort, flash, get_flashed_messages, redirect, request, session
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response as AnyResponse

from photopeak.config.quality import Finding
from photopeak.core.dicom.building import VERSION
from photopeak.core.errors import InputError
from photopeak.daemon.logs import describe, log
from photopeak.daemon.node import actions, sender
from photopeak.daemon.node.dimse import Undelivered
from photopeak.daemon.node.jobs import State
from photopeak.daemon.status import access, figures, rendering

_PAGE = 50


def application(node: figures.Watched) -> Flask:
    app = Flask(__name__, static_folder=None)
    access.protect(app, access.token(node.settings.node.data_dir))
    registry = CollectorRegistry()
    registry.register(figures.Metrics(node))
    store = node.store

    def frame() -> dict[str, Any]:
        who = {"ae_title": node.settings.node.ae_title, "version": VERSION}
        return who | {"csrf": session.get("csrf", ""), "messages": get_flashed_messages(with_categories=True)}

    def results_of(job_id: int) -> list[dict[str, Any]]:
        results = store.outbox.results_of(job_id)
        return [one | {"findings": [Finding(**found) for found in one.get("quality", [])]} for one in results]

    @app.get("/")
    def overview() -> str:
        state = State(asked) if (asked := request.args.get("state")) in tuple(State) else None
        search, before = request.args.get("q", "").strip()[:64], request.args.get("before", type=int)
        jobs = store.jobs.listing(state=state, search=search, before=before, most=_PAGE + 1)
        free = figures.free_bytes(node)
        return rendering.render(
            "overview.html",
            frame=frame(),
            jobs=jobs[:_PAGE],
            older=jobs[_PAGE - 1]["id"] if len(jobs) > _PAGE else None,
            state=state,
            search=search,
            counts=store.jobs.counts(),
            destinations=figures.destinations(node),
            free_gb=free / 2**30,
            disk_full=free < node.settings.node.min_free_mb * 2**20,
            worker=node.worker_is_ready,
        )

    @app.get("/jobs/<int(min=1):job_id>")
    def job(job_id: int) -> str:
        found = store.jobs.listing(job_id=job_id) or abort(404)
        timeline = store.timeline.of(job_id)
        return rendering.render("job.html", frame=frame(), job=found[0], results=results_of(job_id), timeline=timeline)

    @app.get("/jobs/<int(min=1):job_id>/<name>.png")
    def picture(job_id: int, name: str) -> Response:
        from photopeak.daemon import pictures
        from photopeak.daemon.engines.sheet import Sheet

        result = next((one for one in results_of(job_id) if one["fingerprint"] == name and one["sheet"]), None)
        if result is None:
            abort(404)
        return Response(pictures.draw(Sheet.load(result["sheet"]), result["findings"]), mimetype="image/png")

    @app.post("/jobs/<int(min=1):job_id>/<any(retry, release):action>")
    def act(job_id: int, action: str) -> AnyResponse:
        try:
            flash(getattr(actions, action)(store, job_id, f"page at {request.remote_addr}"), "good")
        except InputError as error:
            flash(str(error), "bad")
        return redirect(f"/jobs/{job_id}")

    @app.post("/echo")
    def echo() -> AnyResponse:
        if (name := request.form.get("destination", "")) not in node.settings.destinations:
            abort(404)
        log.info("operator_echoed", destination=name, operator=f"page at {request.remote_addr}")
        try:
            sender.echo(node.settings, name)
            store.outbox.hurry(name)
            flash(f"{name} answers.", "good")
        except (Undelivered, InputError) as error:
            flash(str(error), "bad")
        return redirect("/")

    @app.get("/qa")
    def quality() -> str:
        days = min(max(request.args.get("days", 30, type=int), 1), 3660)
        return rendering.qa_page(store.database, date.today() - timedelta(days - 1), date.today(), frame=frame())

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    def health() -> tuple[dict[str, str], int]:
        """Says nothing but whether the node can take images, so it needs no token."""
        well = node.is_healthy and figures.free_bytes(node) >= node.settings.node.min_free_mb * 2**20
        return {"status": "ok" if well else "failing"}, 200 if well else 503

    @app.errorhandler(Exception)
    def failed(error: Exception) -> HTTPException | tuple[str, int]:
        if isinstance(error, HTTPException):
            return error
        log.error("internal_error", thread="status", error=describe(error))
        return "The page failed. The node's log says where.", 500

    return app
