"""The node as a whole: its threads, from start through reloads to a drained stop."""

import fcntl
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Self

from photopeak.config.loading import ConfigError
from photopeak.config.settings import Settings
from photopeak.core.dicom.building import VERSION
from photopeak.core.errors import InputError
from photopeak.daemon.logs import describe, log
from photopeak.daemon.node import disk, links, retention, router, runner, sender
from photopeak.daemon.node.drop import Drop
from photopeak.daemon.node.listener import Listener
from photopeak.daemon.node.store import Store
from photopeak.daemon.node.worker import Worker
from photopeak.daemon.status.server import serving

_FIXED_WHILE_RUNNING = ("bind", "port", "data_dir")
_DRAIN_S = 60.0
_SWEEP_EVERY_S = 3600.0


def validate(settings: Settings) -> ssl.SSLContext | None:
    """Refuse a config that would receive nothing or send nowhere. Returns the listener's TLS, if it has any."""
    if not settings.sources and not settings.drop_folders:
        raise ConfigError("Nobody could send to this node. Add [[sources]] or [[drop_folders]].")
    if "routes" not in settings.model_fields_set or not settings.routes:
        raise ConfigError("The node would do nothing. Add [[routes]].")
    for number, route in enumerate(settings.routes, start=1):
        if route.engine and not route.send_to:
            raise ConfigError(f"routes[{number}].send_to: the results would go nowhere; name a destination.")
    for number, folder in enumerate(settings.drop_folders, start=1):
        if not folder.path.is_dir():
            raise ConfigError(f"drop_folders[{number}].path: {folder.path} is not a folder; create or mount it.")
    for destination in settings.destinations.values():
        if destination.tls:
            links.tls_context(destination.tls, serving=False)
    return links.tls_context(settings.node.tls, serving=True) if settings.node.tls else None


class _Loop(threading.Thread):
    """Calls `step` again at once while it finds work, and otherwise when woken or after `rest_s`."""

    def __init__(self, name: str, step: Callable[[], bool | None], rest_s: float) -> None:
        super().__init__(name=name, daemon=True)
        self._step, self._rest_s = step, rest_s
        self.wake, self.stopping, self.finishing = threading.Event(), False, False
        self.start()

    def run(self) -> None:
        while not self.stopping:
            self.wake.clear()
            last_round = self.finishing
            try:
                if self._step():
                    continue
            except Exception as error:  # noqa: BLE001  A full disk, say, must not end the thread.
                log.error("internal_error", thread=self.name, error=describe(error))
                time.sleep(1)
            if last_round:
                return
            self.wake.wait(self._rest_s)

    def stop(self, deadline: float, *, finish_work: bool = False) -> None:
        self.stopping, self.finishing = not finish_work, True
        self.wake.set()
        self.join(max(deadline - time.monotonic(), 0))


class Node:
    """Runs from `__enter__` to `__exit__`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._loops: dict[str, _Loop] = {}
        self._senders: dict[str, _Loop] = {}
        self._drops: list[Drop] = []
        self._worker = Worker()
        self._swept = -_SWEEP_EVERY_S

    def __enter__(self) -> Self:
        tls, node = validate(self.settings), self.settings.node
        with ExitStack() as resources:
            try:
                disk.make_folder(node.data_dir)
                fcntl.flock(resources.enter_context((node.data_dir / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
                (node.data_dir / "lock").chmod(0o600)
                self.store = resources.enter_context(Store(node.data_dir, create=True))
            except BlockingIOError as error:
                raise InputError(f"Another node is using {node.data_dir}. Stop it, or change node.data_dir.") from error
            except OSError as error:
                raise InputError(
                    f"{node.data_dir} cannot be written: {error.strerror}. Change node.data_dir."
                ) from error
            if self.settings.status.enabled:
                resources.enter_context(serving(self))
            self._listener = Listener(self.store, lambda: self.settings, partial(self._wake, "router"))
            self._resources = resources.pop_all()
        self._listener.tls = tls
        resumed = self.store.jobs.resume_interrupted()
        log.info("node_started", version=VERSION, ae_title=node.ae_title, port=node.port, resumed_jobs=resumed)
        self._listener.thread.start()
        self._follow_settings()
        steps: dict[str, tuple[Callable[[], bool | None], float]] = {
            "router": (self._route, 0.05),
            "compute": (partial(self._run, self._worker), 0.25),
            "forward": (partial(self._run, None), 0.25),
            "drop": (self._scan, 0.1),
            "retention": (self._expire, min(max(node.keep_days * 864, 1), 600)),
        }
        self._loops = {name: _Loop(name, *step) for name, step in steps.items()}
        return self

    def __exit__(self, *error: object) -> None:
        log.info("node_draining")
        deadline = time.monotonic() + _DRAIN_S
        self._listener.drain(deadline - _DRAIN_S / 2)
        for loop in self._loops.values():
            loop.stop(deadline)
        self._worker.close()
        for loop in self._senders.values():
            loop.stop(deadline, finish_work=True)
        for drop in self._drops:
            drop.close()
        self._resources.close()
        log.info("node_stopped")

    @property
    def is_healthy(self) -> bool:
        return bool(self._loops) and all(
            one.is_alive() for one in (self._listener.thread, *self._loops.values(), *self._senders.values())
        )

    @property
    def worker_is_ready(self) -> bool:
        return self._worker.is_ready

    def reload(self, settings: Settings) -> None:
        """Take up new settings, or raise and keep the old."""
        for key in _FIXED_WHILE_RUNNING:
            if getattr(settings.node, key) != getattr(self.settings.node, key):
                raise ConfigError(f"node.{key} cannot change while the node runs. Restart it.")
        if settings.status != self.settings.status:
            raise ConfigError("[status] cannot change while the node runs. Restart it.")
        self._listener.tls = validate(settings)
        self.settings = settings
        self._follow_settings()

    def _follow_settings(self) -> None:
        for name in self.settings.destinations.keys() - self._senders.keys():
            self._senders = self._senders | {name: _Loop(f"send {name}", partial(self._send, name), 0.25)}
        for drop in self._drops:
            drop.close()
        self._drops = [Drop(one, self.store.spool, partial(self._wake, "router")) for one in self.settings.drop_folders]

    def _wake(self, *names: str) -> None:
        for name in self._loops.keys() & names:
            self._loops[name].wake.set()

    def _route(self) -> None:
        self.store.timeline.log_pending()
        if router.route_settled(self.store, self.settings):
            self._wake("compute", "forward")

    def _run(self, worker: Worker | None) -> bool:
        if worker and not worker.is_ready and any(route.engine for route in self.settings.routes):
            worker.warm_up()
            if worker.is_ready:
                return True
        if ran := runner.run_next(self.store, self.settings, worker):
            for loop in self._senders.values():
                loop.wake.set()
        return ran

    def _send(self, name: str) -> bool:
        return sender.send_next(self.store, self.settings, name)

    def _scan(self) -> None:
        for drop in self._drops:
            drop.scan(self.settings.node)

    def _expire(self) -> bool:
        if time.monotonic() - self._swept >= _SWEEP_EVERY_S:
            self._swept = time.monotonic()
            retention.sweep(self.store, age_s=max(3600, 2 * self.settings.node.job_timeout_seconds))
        return retention.expire(self.store, self.settings.node, time.time())
