"""`demo`: a simulated console, the real node and a small PACS, all on loopback."""

import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pynetdicom import StoragePresentationContexts, evt
from pynetdicom.events import Event

from photopeak.config.settings import Destination, Settings
from photopeak.core.dicom import files, simulated, stack, tags
from photopeak.core.errors import InputError
from photopeak.core.simulation import examples
from photopeak.core.simulation.phantom import torso
from photopeak.core.spect.collimator import Collimator
from photopeak.core.spect.projections import Projections
from photopeak.core.spect.reconstruction import reconstruct
from photopeak.core.spect.windows import Peak
from photopeak.core.volume import Grid, Volume
from photopeak.daemon import logs, pictures, pipeline
from photopeak.daemon.cli import console
from photopeak.daemon.engines.sheet import Sheet
from photopeak.daemon.node import dimse, links
from photopeak.daemon.node.jobs import State
from photopeak.daemon.node.service import Node

_HERE = "127.0.0.1"
_PATIENCE_S = 600


def run(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    with (out / "node.log").open("w") as stream, tempfile.TemporaryDirectory() as scratch, _pacs() as (port, stored):
        logs.configure(stream)
        with (
            Node(_settings(Path(scratch), port)) as node,
            console.bar("Simulating, sending and processing") as progress,
        ):
            now, phantom = datetime.now().replace(microsecond=0), torso((80, 112, 112), 4.8, fdg=False)
            scan, ct = examples.lutetium_scan(phantom, now), examples.ct_of(phantom)
            uncorrected = examples.fdg_scan()[0]
            progress(0.2)
            studies = [
                *simulated.pet_slices("demo PET", "NAC", uncorrected, now),
                *simulated.ct_slices("demo SPECT", "CT", ct, now),
                simulated.nm_object("demo SPECT", "Tomo", scan, "MEGP"),
            ]
            to_node = Destination(ae_title="PHOTOPEAK", host=_HERE, port=node.settings.node.port)
            dimse.store("CONSOLE", to_node, pipeline.save(studies, Path(scratch, "console")))
            console.out.print(
                f"The console sent {len(studies)} objects: a 30-view SPECT with its CT, and a PET with none."
            )
            for done in _jobs_done(node):
                progress(0.4 + 0.3 * done)

    spect, pet = ([one for one in stored if one.Modality == modality] for modality in ("NM", "PT"))
    for name, datasets in (("spect", spect), ("pet", pet)):
        pipeline.save(datasets, out / "pacs" / name)
        console.out.print(f"The PACS stored {len(datasets)} object(s): {datasets[0].SeriesDescription}")
    _draw(out, scan, ct, spect[0], uncorrected, pet)
    console.out.print(
        f"Before and after: {out / 'spect.png'} and {out / 'pet.png'}. The node's log: {out / 'node.log'}"
    )


def _settings(scratch: Path, pacs_port: int) -> Settings:
    with socket.create_server((_HERE, 0)) as probe:
        port = probe.getsockname()[1]
    routes = [
        {"name": e, "match": {"Modality": m}, "engine": e, "send_to": "pacs"}
        for e, m in (("spect", "NM"), ("pet", "PT"))
    ]
    return Settings.model_validate(
        {
            "node": {"port": port, "data_dir": scratch / "node", "min_free_mb": 50},
            "status": {"enabled": False},
            "sources": [{"ae_title": "CONSOLE", "host": _HERE}],
            "destinations": {"pacs": {"ae_title": "PACS", "host": _HERE, "port": pacs_port}},
            "routes": routes,
        }
    )


@contextmanager
def _pacs() -> Iterator[tuple[int, list[Dataset]]]:
    stored: list[Dataset] = []

    def keep(event: Event) -> int:
        event.dataset.file_meta = event.file_meta
        stored.append(event.dataset)
        return 0x0000

    ae = links.entity("PACS", 60)
    ae.supported_contexts = StoragePresentationContexts
    server = ae.start_server((_HERE, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep), links.guarding(60)])
    assert server is not None
    try:
        yield server.server_address[1], stored
    finally:
        server.shutdown()


def _jobs_done(node: Node) -> Iterator[int]:
    deadline, done = time.monotonic() + _PATIENCE_S, 0
    while done < 2:
        jobs = node.store.jobs.listing()
        stuck = [job["reason"] for job in jobs if job["state"] in (State.HELD, State.FAILED, State.SKIPPED)]
        if stuck or time.monotonic() > deadline:
            raise InputError(f"The demo did not finish. {' '.join(stuck)} See node.log.")
        yield (done := sum(job["state"] == State.DONE for job in jobs))
        time.sleep(0.1)


def _draw(
    out: Path, scan: Projections, ct: Volume, spect: Dataset, uncorrected: Volume, pet: Sequence[Dataset]
) -> None:
    peak = Peak(examples.PEAK, 208.4, examples.BELOW, examples.ABOVE)
    before = reconstruct(scan, [peak], Collimator(3, 50), hounsfield=ct.resampled(scan.grid).values)
    values = files.pixels(spect).astype(np.float32)
    corner_mm = tags.required(spect.DetectorInformationSequence[0], "ImagePositionPatient", 3)
    after = Volume(values, Grid.axial(values.shape, (scan.pixel_mm,) * 3, corner_mm).affine)
    rows = {"Before: OSEM of 30 views": before.volume, "After: 30 + 90 synthesised": after}
    sheet = Sheet.of("Simulated Lu-177 SPECT in a quarter of the time", rows, np.array([-70, 36, -15]))
    (out / "spect.png").write_bytes(pictures.draw(sheet))
    rows = {"Before: uncorrected": uncorrected, "After: corrected, no CT": stack.stack(*stack.in_order(pet))}
    sheet = Sheet.of("Simulated FDG PET, corrected without CT", rows, np.array([-70, 25, -12]))
    (out / "pet.png").write_bytes(pictures.draw(sheet))
