"""`serve` and `check`."""

import os
import signal
import sys
from importlib.resources import files
from pathlib import Path
from queue import Empty, SimpleQueue

from photopeak.config.loading import ConfigError
from photopeak.core.errors import InputError
from photopeak.daemon import logs, routing
from photopeak.daemon.cli import console
from photopeak.daemon.logs import log
from photopeak.daemon.node import sender, systemd
from photopeak.daemon.node.dimse import Undelivered
from photopeak.daemon.node.service import Node, validate


def init(file: Path) -> None:
    """A config under /etc is a service's. Any other keeps its data beside it, where its writer surely may."""
    text = files("photopeak.config").joinpath("example.toml").read_text("utf-8")
    if not file.resolve().is_relative_to("/etc"):
        text = text.replace('"/var/lib/photopeak"', '"photopeak-data"     # Relative to this file.')
    if file.exists():
        raise InputError(f"{file} exists already. Name another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, "utf-8")
    console.out.print(f"Wrote {file}. Put in your console and PACS, then run: photopeak check --config {file}")


def serve(config: Path) -> None:
    logs.configure()
    os.umask(0o077)
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: signals.put(number))
    settings = routing.load_settings(config)
    if not os.access(__file__, os.W_OK):  # A read-only install: the worker keeps its compiled kernels with the data.
        os.environ.setdefault("NUMBA_CACHE_DIR", str(settings.node.data_dir / "cache"))
    with Node(settings) as node:
        systemd.notify("READY=1")
        while node.is_healthy:
            systemd.notify("WATCHDOG=1")
            try:
                if signals.get(timeout=1) != signal.SIGHUP:
                    break
                node.reload(routing.load_settings(config))
                log.info("config_reloaded")
            except Empty:
                continue
            except (ConfigError, InputError) as error:
                log.error("config_rejected", reason=str(error))
        healthy = node.is_healthy
        systemd.notify("STOPPING=1")
    sys.stdout.flush()
    os._exit(0 if healthy else 1)  # A peer that has stalled would keep pynetdicom's threads, and so us, alive.


def check(config: Path) -> None:
    settings = routing.load_settings(config)
    validate(settings)
    console.out.print(f"Config: {len(settings.routes)} route(s), {len(settings.sources)} source(s).")
    existing = next(path for path in (settings.node.data_dir, *settings.node.data_dir.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ConfigError(f"node.data_dir: {existing} cannot be written; run as the node's user, or change it.")

    from photopeak.models.density import inference as density
    from photopeak.models.screen.inference import load_screen
    from photopeak.models.views import inference as views

    load_screen()
    for route in settings.routes:
        if route.engine:
            model = (
                views.load_model(route.spect.weights, route.spect.model)
                if route.engine == "spect"
                else density.load_model(route.pet.weights, route.pet.model)
            )
            console.out.print(console.printable(f"Route {route.name}: model {model.name}, SHA-256 {model.sha256}."))
    failures = []
    for name in settings.destinations:
        try:
            sender.echo(settings, name)
            console.out.print(console.printable(f"Destination {name}: answers."))
        except Undelivered as error:
            failures.append(f"Destination {name}: {error}")
    if failures:
        raise InputError(" ".join(failures))
