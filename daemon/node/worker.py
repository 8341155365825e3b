"""The worker process, seen from the node. A crash, a hang or a flood of memory there costs only its own job."""

import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from photopeak.config.settings import NodeSettings, Route, Settings
from photopeak.core.dicom.series import Series
from photopeak.daemon.logs import log
from photopeak.daemon.node.jobs import State


@dataclass(frozen=True)
class Task:
    series: Series
    related: Sequence[Series]
    route: Route
    settings: Settings
    quiet_s: float


@dataclass(frozen=True)
class Outcome:
    state: State
    reason: str = ""
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Records by fingerprint. Their files are in the outbox."""
    quiet_s: float = 0.0
    """For a job that waits: how long its study must be quiet."""


class _Lost(Exception):
    pass


def _main(pipe: Connection) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)  # The node decides when work stops.
    gc.disable()  # Modules are never garbage, and torch has many.
    from photopeak.daemon.node.compute import serve

    gc.freeze()
    gc.enable()
    serve(pipe)


class Worker:
    def __init__(self) -> None:
        self._process: BaseProcess | None = None
        self._pipe: Connection
        self._closed = False

    @property
    def is_ready(self) -> bool:
        return self._process is not None and self._process.is_alive()

    def warm_up(self) -> None:
        """Start a process, and wait until it has loaded the models and compiled the kernels."""
        self._kill()
        began, context = time.perf_counter(), multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = process = context.Process(target=_main, args=(theirs,), name="worker", daemon=True)
        process.start()
        theirs.close()
        try:
            self._wait(process, NodeSettings())
        except _Lost as lost:
            log.error("worker_failed", reason=str(lost))
        else:
            log.info("worker_ready", pid=process.pid, seconds=round(time.perf_counter() - began, 1))

    def run(self, task: Task) -> Outcome:
        if not self.is_ready:
            self.warm_up()
        try:
            if (process := self._process) is None:
                raise _Lost("The worker could not start. Run `photopeak check`.")
            with suppress(OSError):  # Waiting finds out why.
                self._pipe.send(task)
            return self._wait(process, task.settings.node)
        except _Lost as lost:
            return Outcome(State.QUEUED, "The node stopped.") if self._closed else Outcome(State.FAILED, str(lost))

    def _wait(self, process: BaseProcess, limits: NodeSettings) -> Any:
        deadline = time.monotonic() + limits.job_timeout_seconds
        try:
            while not self._pipe.poll(0.05):
                if time.monotonic() > deadline:
                    raise _Lost(
                        f"It ran past node.job_timeout_seconds, {limits.job_timeout_seconds:g}. Raise it and retry."
                    )
                if _resident_mb(process.pid) > limits.worker_memory_mb:
                    raise _Lost(f"It needed over node.worker_memory_mb, {limits.worker_memory_mb}. Raise it and retry.")
            return self._pipe.recv()
        except (EOFError, OSError) as error:
            self._kill()
            raise _Lost(f"The worker died with exit code {process.exitcode}. Check the memory, then retry.") from error
        except _Lost:
            self._kill()
            raise

    def _kill(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            process.join()

    def close(self) -> None:
        self._closed = True
        self._kill()


def _resident_mb(pid: int | None) -> float:
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    except OSError:
        return 0
