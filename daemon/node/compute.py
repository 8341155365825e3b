"""Inside the worker process."""

import importlib
import multiprocessing
import os
import threading
from contextlib import suppress
from dataclasses import asdict
from datetime import datetime
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from photopeak.core.arrays import no_progress
from photopeak.core.errors import InputError, NotApplicable
from photopeak.core.pet.scanner import Scanner
from photopeak.core.simulation import examples
from photopeak.core.simulation.phantom import torso
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak
from photopeak.daemon import logs, pipeline
from photopeak.daemon.engines.work import NotYet, Request
from photopeak.daemon.node.jobs import State
from photopeak.daemon.node.outbox import SHEET
from photopeak.daemon.node.store import Store
from photopeak.daemon.node.worker import Outcome, Task
from photopeak.models import synthesize_views
from photopeak.models.density.inference import load_model
from photopeak.models.screen.inference import load_screen


def serve(pipe: Connection) -> None:
    logs.hush_libraries()
    threading.Thread(target=_follow_parent, daemon=True).start()
    os.nice(5)  # The listener must answer at once, whatever is being computed.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("900")
    with suppress(InputError):  # Each job will say so itself.
        warm_up()
    with suppress(EOFError, BrokenPipeError):
        pipe.send(None)
        while True:
            pipe.send(attempt(pipe.recv()))


def _follow_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def warm_up() -> None:
    """A tiny scan of each kind compiles the kernels, or loads them from the cache."""
    importlib.import_module("highdicom")
    phantom = torso((16, 48, 48), 9.0, fdg=False)
    scan = examples.lutetium_scan(phantom, datetime.now(), views=16)
    hounsfield = np.zeros(scan.grid.shape, np.float32)
    reconstruct(scan, [Peak(examples.PEAK, 208)], Collimator(3, 50), hounsfield=hounsfield, iterations=1)
    synthesize_views(scan.counts[examples.PEAK], 2, scan.pixel_mm)
    Scanner(48, 432, voxel_mm=phantom.voxel_mm).scatter_fraction(phantom.activity, phantom.density)
    load_model()
    load_screen()


def attempt(task: Task) -> Outcome:
    request = Request(task.series, task.related, task.route, task.settings, task.quiet_s)
    results: dict[str, dict[str, Any]] = {}
    try:
        with Store(task.settings.node.data_dir) as store:
            for work in pipeline.prepare(request):
                record: dict[str, Any] = {}
                if store.outbox.maker(work.fingerprint) is None:
                    result = work.run(no_progress)
                    with store.outbox.staging(work.fingerprint) as folder:
                        for name, datasets in result.series.items():
                            pipeline.save(datasets, folder / name)
                        result.sheet.save(folder / SHEET)
                    record = result.provenance.record | {
                        "quality": [asdict(one) for one in result.findings],
                        "flagged": bool(result.provenance.warnings),
                        "hold": result.hold,
                        "seconds": {step: round(seconds, 3) for step, seconds in result.seconds.items()},
                        "series_uids": [str(datasets[0].SeriesInstanceUID) for datasets in result.series.values()],
                    }
                results[work.fingerprint] = record
    except NotYet as wait:
        return Outcome(State.WAITING, str(wait), quiet_s=wait.quiet_s)
    except InputError as error:
        return Outcome(State.SKIPPED if isinstance(error, NotApplicable) else State.HELD, str(error), results)
    except Exception as error:  # noqa: BLE001  The job must end visibly.
        return Outcome(State.FAILED, f"Internal error: {logs.describe(error)}.", results)
    return Outcome(State.DONE, results=results)
