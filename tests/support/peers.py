"""Real peers on loopback: the node as a process, Orthanc, DCMTK's storescu, and a PACS that can be made to fail."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from io import BytesIO

import pydicom
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, StoragePresentationContexts, build_context, evt
from pynetdicom.sop_class import Verification

from photopeak.daemon.node.links import keep_responses
from photopeak.daemon.node.store import Store
from tests.support.data import program

HERE = "127.0.0.1"
PHOTOPEAK = [sys.executable, "-m", "photopeak.daemon.cli"]
ENGINES = [
    {"name": "spect", "match": {"Modality": "NM"}, "engine": "spect", "send_to": ["pacs"]},
    {"name": "pet", "match": {"Modality": "PT"}, "engine": "pet", "send_to": ["pacs"]},
]
FORWARD_ALL = [{"name": "all", "match": {}, "forward_to": ["pacs"]}]
_handed_out = set()


def free_port():
    """One below the range that the kernel hands to outgoing connections, so that none can take it meanwhile."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 4
    for port in range(20000 + worker * 3000 + os.getpid() % 20 * 100, 32000):
        if port not in _handed_out:
            with suppress(OSError), socket.create_server((HERE, port)):
                _handed_out.add(port)
                return port
    raise OSError("no free port")


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition.__code__.co_filename}:{condition.__code__.co_firstlineno} never held")
        time.sleep(0.03)
    return value


def toml(tables):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {inline(one)}" for key, one in value.items()) + "}"
        return "[" + ", ".join(map(inline, value)) + "]" if isinstance(value, list) else json.dumps(value, default=str)

    return "\n".join(f"{key} = {inline(value)}" for key, value in tables.items())


class Peer:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    @property
    def destination(self):
        return {"ae_title": "PACS", "host": HERE, "port": self.port, "max_retry_seconds": 0.5}


class Node(Peer):
    def __init__(self, folder, pacs, routes=FORWARD_ALL, node=None, env=None, **tables):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, self.config, self.data, self.log = (
            free_port(),
            folder / "node.toml",
            folder / "data",
            folder / "node.log",
        )
        self.env = os.environ | (env or {})
        self.tables = {
            "node": {"port": self.port, "data_dir": "data", "quiet_seconds": 0.5, "min_free_mb": 10} | (node or {}),
            "sources": [{"ae_title": "SCANNER1", "host": HERE}],
            "destinations": {"pacs": pacs},
            "routes": routes,
        } | tables

    def start(self):
        self.config.write_text(toml(self.tables))
        with self.log.open("a") as log:
            before = len(self.events("node_started"))
            command = [*PHOTOPEAK, "serve", "--config", self.config]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)
        until(lambda: len(self.events("node_started")) > before or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(90)

    def reload(self, text=None):
        before = len(self.events("config_reloaded", "config_rejected"))
        self.config.write_text(text or toml(self.tables))
        self.process.send_signal(signal.SIGHUP)
        return until(lambda: self.events("config_reloaded", "config_rejected")[before:])[0]

    def events(self, *names):
        lines = [line for line in self.log.read_text().split("\n")[:-1] if line.startswith("{") and line.endswith("}")]
        return [event for line in lines if (event := json.loads(line))["event"] in names]

    def jobs(self):
        with Store(self.data) as store:
            return store.jobs.listing(most=100_000)[::-1]

    def job_in(self, *states):
        """Wait for the newest job to reach one of `states`."""
        return until(lambda: [job for job in self.jobs()[-1:] if job["state"] in states])[0]

    def settle(self):
        """Wait until everything received has been routed and no job has work left."""

        def settled():
            with Store(self.data) as store:
                busy = bool(store.spool.changed())
            return not busy and all(
                job["state"] not in ("waiting", "queued", "running", "sending") for job in self.jobs()
            )

        until(settled)
        return self.jobs()

    def associate(self, contexts=None, calling="SCANNER1", called="PHOTOPEAK", **more):
        ae = AE(calling)
        ae.acse_timeout = ae.dimse_timeout = 20
        prompt = (evt.EVT_CONN_OPEN, lambda e: e.assoc.dul.socket.socket.setsockopt(6, socket.TCP_NODELAY, 1))
        return ae.associate(
            HERE,
            self.port,
            contexts or [build_context(Verification)],
            called,
            evt_handlers=[prompt, (evt.EVT_CONN_OPEN, keep_responses)],
            **more,
        )

    def echoes(self, **how):
        association = self.associate(**how)
        answered = association.is_established and association.send_c_echo().get("Status") == 0
        association.release()
        return answered

    def send(self, *datasets, **how):
        """Each dataset's status, on one association."""
        kinds = {(one.SOPClassUID, one.file_meta.TransferSyntaxUID) for one in datasets}
        association = self.associate([build_context(*kind) for kind in kinds], **how)
        statuses = []
        for one in datasets:
            with suppress(RuntimeError):
                statuses.append(association.send_c_store(one).get("Status"))
        association.release()
        return statuses + [None] * (len(datasets) - len(statuses))


def storescu(port, *paths, called="PHOTOPEAK", options=()):
    return [program("storescu"), "-aet", "SCANNER1", "-aec", called, "+sd", "+r", *options, HERE, str(port), *paths]


class Pacs(Peer):
    """Keeps what it is sent, unless `status` says otherwise."""

    def __init__(self, syntaxes=ALL_TRANSFER_SYNTAXES, tls=None, handlers=(), more_classes=()):
        self.port, self.stored, self.status = free_port(), [], 0x0000
        self._ae, self._tls, self._handlers = AE("PACS"), tls, list(handlers)
        for kind in [
            Verification,
            *more_classes,
            *(context.abstract_syntax for context in StoragePresentationContexts),
        ]:
            self._ae.add_supported_context(kind, syntaxes)

    def _keep(self, event):
        if self.status in (0x0000, 0xB000):
            self.stored.append(pydicom.dcmread(BytesIO(event.encoded_dataset())))
        return self.status

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._keep), *self._handlers]
        self._ae.start_server((HERE, self.port), False, self._tls, handlers)

    def stop(self):
        self._ae.shutdown()


class Orthanc(Peer):
    def __init__(self, folder, env=None, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port, self.web_port, self.env = folder, free_port(), free_port(), os.environ | (env or {})
        self.settings = {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.web_port,
            "RemoteAccessAllowed": False,
            "AuthenticationEnabled": False,
        } | settings

    def start(self):
        (self.folder / "orthanc.json").write_text(json.dumps(self.settings))
        with (self.folder / "orthanc.log").open("a") as log:
            command = [program("Orthanc"), self.folder / "orthanc.json"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env)

        def answers():
            with suppress(OSError):
                return self.get("/system")

        until(answers)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def raw(self, path, body=None):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{HERE}:{self.web_port}{path}", body, timeout=60) as response:
            return response.read()

    def get(self, path):
        return json.loads(self.raw(path))

    def series(self):
        return self.get("/series?expand")

    def datasets(self, series):
        return [pydicom.dcmread(BytesIO(self.raw(f"/instances/{one}/file"))) for one in series["Instances"]]
