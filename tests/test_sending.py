"""Destinations, their queues and retention."""

import base64
import sqlite3
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from pynetdicom import build_context, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification

from photopeak.config.settings import Destination, NodeSettings
from photopeak.daemon.node import dimse, retention
from photopeak.daemon.node.store import Store
from tests.support import camera
from tests.support.peers import HERE, Node, Orthanc, Pacs, until
from tests.support.running import cli

DAY = 86400


def delivery(node, key, value):
    return until(lambda: [one for job in node.jobs() for one in job["deliveries"] if value in one[key]])[0]


def test_a_dead_or_stalled_destination_delays_no_other(tmp_path, pacs):
    release = threading.Event()
    dead, stalled = Pacs(), Pacs(handlers=[(evt.EVT_C_STORE, lambda event: release.wait(60) and 0)])
    destinations = {"a": dead.destination, "b": stalled.destination | {"timeout_seconds": 1}, "c": pacs.destination}
    routes = [{"name": "all", "match": {}, "forward_to": list(destinations)}]
    with stalled, Node(tmp_path, None, routes, destinations=destinations) as node:
        node.send(camera.ct()[0], camera.ct(study=2)[0])
        until(lambda: len(pacs.stored) == 2)
        assert delivery(node, "error", "did not answer the C-STORE")["destination"] == "b"
        assert f"port {dead.port} does not answer" in cli("jobs", "--config", node.config).out
        cli("check", "--config", node.config).refused("Destination a", "Check that it runs")
        release.set()
        with dead:
            assert [job["state"] for job in node.settle()] == ["done", "done"]
            assert cli("check", "--config", node.config).code == 0
    assert len(dead.stored) == 2


def test_failures_back_off_and_warnings_count_as_stored(tmp_path, pacs):
    pacs.status = 0xA700
    with Node(tmp_path, pacs.destination | {"max_retry_seconds": 600}) as node:
        node.send(camera.ct()[0])
        until(lambda: len(node.events("delivery_failed")) >= 2)
        assert [event["retry_in_s"] for event in node.events("delivery_failed")][:2] == [1, 2]
        assert "A700" in node.events("delivery_failed")[0]["reason"]
        pacs.status = 0xB000
        assert "sent now" in cli("retry", 1, "--config", node.config).out
        node.job_in("done")
    assert len(pacs.stored) == 1


def test_orthanc_confirms_storage_commitment(tmp_path):
    orthanc = Orthanc(tmp_path / "orthanc")
    node = Node(tmp_path, orthanc.destination | {"storage_commitment": True})
    orthanc.settings["DicomModalities"] = {"photopeak": ["PHOTOPEAK", HERE, node.port]}
    with orthanc, node:
        node.send(*camera.ct()[:3])
        node.job_in("done")
        until(lambda: node.events("delivery_committed"))
        assert len(orthanc.get("/instances")) == 3
        assert node.send(camera.ct()[0], calling="PACS") == [None]


def test_commitment_on_the_same_association_and_a_refusal_sends_again(tmp_path):
    asked = []

    def answer(event):
        request = event.action_information
        asked.append(request.TransactionUID)
        report = camera.make(TransactionUID=request.TransactionUID)
        report.ReferencedSOPSequence = request.ReferencedSOPSequence[: len(asked)]
        arguments = (report, 1 if len(asked) > 1 else 2, StorageCommitmentPushModel, "1.2.840.10008.1.20.1.1")
        threading.Timer(0.1, event.assoc.send_n_event_report, arguments).start()
        return 0, None

    pacs = Pacs(handlers=[(evt.EVT_N_ACTION, answer)], more_classes=[StorageCommitmentPushModel])
    with pacs, Node(tmp_path, pacs.destination | {"storage_commitment": True}) as node:
        node.send(*camera.ct()[:2])
        node.job_in("done")
    assert len(set(asked)) == 2
    assert len(pacs.stored) == 4


def test_stow_rs_to_orthanc(tmp_path):
    plugin = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
    orthanc = Orthanc(tmp_path / "orthanc", Plugins=[str(plugin)], DicomWeb={"Enable": True})
    with orthanc, Node(tmp_path, {"url": f"http://{HERE}:{orthanc.web_port}/dicom-web"}) as node:
        assert cli("check", "--config", node.config).code == 0
        node.send(*camera.ct())
        node.job_in("done")
        assert len(orthanc.get("/instances")) == 21


@pytest.mark.parametrize("status", [200, 302])
def test_a_login_page_or_a_redirect_is_no_delivery(tmp_path, status):
    seen, secret = [], "Basic " + base64.b64encode(b"a:b").decode()

    class Portal(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response_only(status)
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(b"<html>Sign in</html>")

    (tmp_path / "secret").write_text(secret + "\r\n")
    with HTTPServer((HERE, 0), Portal) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            with Node(
                tmp_path, {"url": f"http://{HERE}:{server.server_port}/web", "authorization_file": "secret"}
            ) as node:
                node.send(camera.ct()[0])
                assert delivery(node, "error", "did not confirm")["state"] == "sending"
        finally:
            server.shutdown()
    assert set(seen) == {("/web/studies", secret)}
    assert secret not in node.log.read_text()


def test_retention_empties_everything_but_what_is_undelivered(tmp_path, pacs):
    routes = [
        {"name": "alive", "match": {"StudyInstanceUID": "2.25.1"}, "forward_to": ["alive"]},
        {"name": "dead", "match": {"StudyInstanceUID": "2.25.2"}, "forward_to": ["dead"]},
    ]
    with Node(tmp_path, None, routes, destinations={"alive": pacs.destination, "dead": Pacs().destination}) as node:
        node.send(*(camera.ct(study=study)[0] for study in (1, 2, 3)))
        until(lambda: sorted(job["state"] for job in node.jobs()) == ["done", "sending"])

    def left_after(days):
        retention.expire(store, NodeSettings(), time.time() + days * DAY)
        retention.sweep(store, age_s=0)
        return [len(list((node.data / part).rglob("*.dcm"))) for part in ("spool", "outbox")] + [
            len(store.jobs.listing())
        ]

    (node.data / "spool/orphan").mkdir()
    (node.data / "spool/orphan/unacknowledged.dcm").touch()
    with Store(node.data) as store:
        assert left_after(6) == [3, 2, 2]
        assert left_after(8) == [1, 1, 2]
        cli("retry", 1, "--config", node.config).refused("expired")
        assert left_after(1000) == [1, 1, 1]
        store.outbox.delivered(store.database.one("SELECT id FROM deliveries")["id"])
        assert left_after(1000) == [0, 0, 0]
        left_after(1000)
    assert not list((node.data / "spool").iterdir())


def test_a_study_sent_again_after_it_expired_goes_out_only_on_retry(tmp_path, pacs):
    with Node(tmp_path, pacs.destination, node={"keep_days": 0}) as node:
        node.send(camera.ct()[0])
        until(lambda: node.events("series_expired"))
        node.tables["node"]["keep_days"] = 7
        node.reload()
        node.send(camera.ct()[0])
        assert len(node.settle()) == 2
        assert len(pacs.stored) == 1
        assert cli("retry", 2, "--config", node.config).code == 0
        until(lambda: len(pacs.stored) == 2)


def test_a_store_from_a_later_release_is_left_alone(tmp_path, pacs):
    with Node(tmp_path, pacs.destination) as node:
        cli("retry", 7, "--config", node.config).refused("no job 7")
    with closing(sqlite3.connect(node.data / "jobs.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (1,)
        connection.execute("PRAGMA user_version = 99")
    cli("jobs", "--config", node.config).refused("later Photopeak")


def test_no_response_is_lost_to_pynetdicoms_own_thread(pacs):
    """The thread is kept running, and the sender late, as happens now and then on a busy machine."""
    with dimse._association(
        "US", Destination(**pacs.destination, timeout_seconds=2), [build_context(Verification)]
    ) as link:
        send = link.dimse.send_msg

        def racing(*message):
            link._reactor_checkpoint.set()
            send(*message)
            time.sleep(0.2)

        link.dimse.send_msg = racing
        assert link.send_c_echo().get("Status") == 0
