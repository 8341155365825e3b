"""Who may see the status page: whoever can read the token in the node's data folder."""

import base64
import hashlib
import hmac
import secrets
from datetime import timedelta
from pathlib import Path

from flask import Flask, Response, abort, redirect, request, session
from werkzeug.wrappers import Response as AnyResponse

from photopeak.daemon.logs import log
from photopeak.daemon.node import disk
from photopeak.daemon.status import rendering

_OPEN = ("login", "health")


def token(data_dir: Path) -> str:
    """Made on first use. Delete the file and restart the node to change it."""
    path = data_dir / "status-token"
    if not path.is_file() or len(path.read_text().strip()) < 16:
        path.unlink(missing_ok=True)
        disk.write_new(path, [secrets.token_urlsafe(24).encode()])
    return path.read_text().strip()


def _same(given: object, expected: object) -> bool:
    return bool(expected) and hmac.compare_digest(str(given).encode(), str(expected).encode())


def protect(app: Flask, secret: str) -> None:
    digest = hashlib.sha256(f"session {secret}".encode()).hexdigest()
    app.secret_key = hashlib.sha256(f"key {secret}".encode()).digest()
    app.config.update(
        SESSION_COOKIE_NAME=f"photopeak-{digest[:8]}",  # Cookies ignore the port, and one host may run two nodes.
        SESSION_COOKIE_SAMESITE="Strict",
        PERMANENT_SESSION_LIFETIME=timedelta(hours=12),
        MAX_CONTENT_LENGTH=4096,
    )
    style = base64.b64encode(hashlib.sha256(rendering.style().encode()).digest()).decode()
    policy = f"default-src 'none'; img-src 'self' data:; style-src 'sha256-{style}'; form-action 'self'"

    @app.before_request
    def require_token() -> AnyResponse | None:
        if request.endpoint in _OPEN or _same(request.headers.get("Authorization"), f"Bearer {secret}"):
            return None
        if "csrf" not in session:
            return Response("Give the token.\n", 401) if request.endpoint == "metrics" else redirect("/login")
        if request.method == "POST" and not _same(request.form.get("csrf"), session["csrf"]):
            abort(403)
        return None

    @app.after_request
    def lock_down(response: Response) -> Response:
        response.headers["Content-Security-Policy"] = f"{policy}; base-uri 'none'; frame-ancestors 'none'"
        response.headers["Cache-Control"] = "no-store"
        response.headers["Referrer-Policy"] = "no-referrer"
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response

    @app.route("/login", methods=["GET", "POST"])
    def login() -> AnyResponse | tuple[str, int]:
        tried = request.method == "POST"
        if tried and _same(request.form.get("token", "").strip(), secret):
            session["csrf"] = secrets.token_urlsafe(24)
            log.info("operator_signed_in", address=request.remote_addr)
            return redirect("/")
        if tried:
            log.warning("operator_refused", address=request.remote_addr)
        return rendering.render("login.html", refused=tried), 401 if tried else 200

    @app.post("/logout")
    def logout() -> AnyResponse:
        session.clear()
        return redirect("/login")
