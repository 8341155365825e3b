"""Serving the status page from the node's process."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from waitress import wasyncore
from waitress.server import create_server

from photopeak.config.settings import StatusSettings
from photopeak.core.errors import InputError
from photopeak.daemon.logs import log
from photopeak.daemon.status.figures import Watched
from photopeak.daemon.status.pages import application


def _listen(settings: StatusSettings) -> socket.socket:
    """A default port that is taken must not stop the node, so then any free one is used."""
    family = socket.AF_INET6 if ":" in settings.bind else socket.AF_INET
    for port in [settings.port] if "port" in settings.model_fields_set else [settings.port, 0]:
        try:
            return socket.create_server((settings.bind, port), family=family)
        except OSError as error:
            cause = error.strerror
    raise InputError(f"The status page cannot listen: {cause}. Change status.bind or status.port.")


@contextmanager
def serving(node: Watched) -> Iterator[None]:
    with _listen(node.settings.status) as listening:
        host, port = listening.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        channels: dict[int, Any] = {}
        server = create_server(application(node), channels, sockets=[listening], max_request_body_size=4096, ident="")
        stop = threading.Event()

        def run() -> None:
            while not stop.is_set():
                wasyncore.loop(0.2, True, channels, 1)
            server.task_dispatcher.shutdown(timeout=1)
            wasyncore.close_all(channels)

        (node.settings.node.data_dir / "status-url").touch(0o600)
        (node.settings.node.data_dir / "status-url").write_text(url)
        (thread := threading.Thread(target=run, name="status", daemon=True)).start()
        log.info("status_page_started", url=url)
        try:
            yield
        finally:
            stop.set()
            thread.join()
