"""The node's door. These nodes only forward, so no worker starts."""

import os
import signal
import socket
import ssl
import subprocess
import time
import zlib
from contextlib import ExitStack

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom import build_context
from pynetdicom.dsutils import encode

from benchmarks.corruption import converse, request_pdu, status_in, store_pdus
from photopeak.core.dicom import files
from photopeak.daemon.node.store import Store
from tests.support import camera
from tests.support.certificates import authority
from tests.support.data import program
from tests.support.peers import HERE, PHOTOPEAK, Node, Pacs, storescu, until


@pytest.fixture
def node(tmp_path, pacs):
    with Node(tmp_path, pacs.destination) as running:
        yield running


def image(study=1):
    return camera.ct(study=study)[0]


def spooled(node):
    with Store(node.data) as store:
        return [store.spool.folder / row[0] for row in store.database.all("SELECT file FROM objects")]


def test_only_listed_sources_may_associate(node):
    assert node.echoes()
    for stranger in ({"calling": "OTHER"}, {"called": "OTHER"}, {"bind_address": ("127.0.0.2", 0)}):
        assert node.associate(**stranger).is_rejected
    assert [event["address"] for event in node.events("association_refused")] == [HERE, HERE, "127.0.0.2"]

    node.tables["sources"] = [{"ae_title": "SCANNER1", "host": "127.0.0.2/31"}, {"ae_title": "B", "host": "localhost"}]
    node.reload()
    assert not node.echoes()
    assert node.echoes(bind_address=("127.0.0.3", 0))
    assert node.echoes(calling="B")


def test_a_bad_config_leaves_the_old_one_running(node):
    assert "not valid TOML" in node.reload("[node")["reason"]
    node.tables["node"]["port"] += 1
    assert "Restart" in node.reload()["reason"]
    assert node.echoes()


def test_stalled_peers_free_their_slots(tmp_path, pacs):
    with (
        Node(tmp_path, pacs.destination, node={"max_associations": 2, "idle_seconds": 2}) as node,
        ExitStack() as links,
    ):
        silent, *stalled = (links.enter_context(socket.create_connection((HERE, node.port), 30)) for _ in range(3))
        for link in stalled:
            link.sendall(request_pdu(uid.CTImageStorage))
            assert link.recv(4096)[0] == 2
        stalled[0].sendall(b"\4\0\0\0\1\0half a PDU")
        assert node.associate().is_rejected
        until(node.echoes, 30)
        for link in (silent, *stalled):
            until(lambda link=link: not link.recv(4096))


def test_limits_on_size_and_disk(node):
    node.tables["node"]["max_object_mb"] = 0.1
    node.reload()
    large = image(2)
    large.PixelData = bytes(200_000)
    assert node.send(large, image()) == [0xC000, 0]
    large.PixelData = bytes(5_000_000)
    assert node.send(large) == [None]
    squeezer = zlib.compressobj(wbits=-15)
    bomb = squeezer.compress(encode(large, False, True)) + squeezer.flush()
    asked = request_pdu(uid.CTImageStorage, uid.DeflatedExplicitVRLittleEndian)
    assert status_in(converse(node.port, asked, store_pdus(uid.CTImageStorage, bomb))) == 0xC000
    assert "inflates past" in node.events("object_refused")[-1]["reason"]

    node.tables["node"]["min_free_mb"] = 1e12
    node.reload()
    assert node.send(image(3)) == [0xA700]
    assert len(spooled(node)) == 1


def test_malformed_objects_fail_alone_and_odd_uids_do_no_harm(node):
    nameless, climbing, zeros = image(), image(2), image(3)
    del nameless.SeriesInstanceUID
    climbing.SeriesInstanceUID = climbing.SOPInstanceUID = "../../x"
    zeros.SOPInstanceUID = "1.02.003"
    assert node.send(nameless, climbing, zeros) == [0xC000, 0, 0]
    cut = store_pdus(uid.CTImageStorage, encode(image(4), False, True)[:-100])
    assert status_in(converse(node.port, request_pdu(uid.CTImageStorage), cut)) == 0xC000
    assert [path.resolve().parents[1] for path in spooled(node)] == [node.data / "spool"] * 2


def test_classes_that_no_route_wants_are_accepted(node):
    report, private = image(), image(2)
    report.SOPClassUID, private.SOPClassUID = uid.XRayRadiationDoseSRStorage, "1.2.840.113619.4.27"
    assert node.send(report, private) == [0, 0]


def test_explicit_vr_is_preferred_and_lossy_never_is(node):
    offered = [uid.JPEGBaseline8Bit, uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian]
    association = node.associate([build_context(uid.CTImageStorage, offered)])
    assert association.accepted_contexts[0].transfer_syntax == [uid.ExplicitVRLittleEndian]
    association.release()


def test_every_lossless_syntax_is_kept_read_and_forwarded(tmp_path):
    name = "山田^太郎"
    converters = {"-xs": ["dcmcjpeg"], "-xt": ["dcmcjpls"], "-xr": ["dcmcrle"], "-xd": ["dcmconv", "+td"]}
    converters |= {"-xi": ["dcmconv", "+ti"], "-xv": None}
    with Pacs([uid.ImplicitVRLittleEndian]) as pacs, Node(tmp_path, pacs.destination) as node:
        for study, (option, converter) in enumerate(converters.items(), start=1):
            one = image(study)
            one.SpecificCharacterSet, one.PatientName = ["", "ISO 2022 IR 87"], name
            if converter is None:
                one.compress(uid.JPEG2000Lossless)
            (path,) = camera.save(tmp_path / option, one)
            if converter:
                subprocess.run([program(converter[0]), *converter[1:], path, path], check=True)
            subprocess.run(storescu(node.port, path, options=[option]), check=True)
        node.settle()
        kept = [files.read(path) for path in spooled(node)]
    assert len({one.file_meta.TransferSyntaxUID for one in kept}) == len(pacs.stored) == 6
    for one in (*kept, *pacs.stored):
        np.testing.assert_array_equal(files.pixels(one)[0], image().pixel_array)
        assert one.PatientName == name


def test_tls_in_both_directions(tmp_path):
    ours, others = authority(tmp_path / "ours"), authority(tmp_path / "others")
    with (
        Pacs(tls=ours.context(serving=True)) as pacs,
        Node(tmp_path, pacs.destination | {"tls": ours.table}, node={"tls": ours.table}) as node,
        socket.create_connection((HERE, node.port)),  # A silent connection must not hold up the others.
    ):
        anonymous = ssl.create_default_context(cafile=ours.table["trust"])
        forged = others.context(serving=False)
        forged.load_verify_locations(ours.table["trust"])
        for context in (anonymous, forged):
            assert not node.echoes(tls_args=(context, HERE))
        assert not node.echoes()
        assert node.send(image(), tls_args=(ours.context(serving=False), HERE)) == [0]
        until(lambda: pacs.stored)

        node.tables["destinations"]["pacs"]["tls"] = ours.table | {"trust": others.table["trust"]}
        node.reload()
        node.send(image(2), tls_args=(ours.context(serving=False), HERE))
        until(lambda: node.events("delivery_failed"))
        assert len(pacs.stored) == 1


def test_a_drop_folder(tmp_path, pacs):
    drop, slices = tmp_path / "drop", camera.ct()
    camera.save(drop / "at start", slices[0])
    whole = camera.save(tmp_path / "outside", *slices[1:4])
    (drop / "link").symlink_to(whole[2])
    (drop / "Marked Name.txt").write_text("not DICOM")
    folders = [{"path": "drop", "settle_seconds": 0.2, "poll_seconds": 0.3}]
    with Node(tmp_path, pacs.destination, drop_folders=folders) as node:
        (drop / "a/b").mkdir(parents=True)
        whole[0].rename(drop / "a/b" / os.fsdecode(b"caf\xe9 *"))
        (drop / "slow").write_bytes(whole[1].read_bytes()[:3000])
        until(lambda: any("cut short" in event["reason"] for event in node.events("file_left")))
        (drop / "slow").write_bytes(whole[1].read_bytes())
        until(lambda: len({one.SOPInstanceUID for one in pacs.stored}) == 3)
        content = camera.save(tmp_path / "outside", slices[5])[0].read_bytes()
        with (drop / "full-size first").open("wb", buffering=0) as copy:
            copy.write(content[:3000].ljust(len(content), b"\0"))
            time.sleep(1)
            copy.seek(0)
            copy.write(content)
        until(lambda: len({one.SOPInstanceUID for one in pacs.stored}) == 4)
        assert all(one.PixelData == slices[5].PixelData for one in pacs.stored)
    assert sorted(path.name for path in drop.rglob("*") if path.is_file()) == ["Marked Name.txt", "link"]
    assert "Marked" not in node.log.read_text()


def test_a_second_node_refuses_to_start(node):
    second = subprocess.run([*PHOTOPEAK, "serve", "--config", node.config], capture_output=True, text=True, check=False)
    assert second.returncode == 2
    assert "Another node" in second.stderr
    assert node.echoes()


def test_sigterm_drains_and_systemd_is_told(tmp_path, pacs):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(30)
        with Node(tmp_path, pacs.destination, env={"NOTIFY_SOCKET": str(tmp_path / "notify")}) as node:
            assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
            association = node.associate([build_context(uid.CTImageStorage)])
            node.process.send_signal(signal.SIGTERM)
            until(lambda: systemd.recv(99) == b"STOPPING=1")
            time.sleep(0.3)
            assert association.send_c_store(image()).Status == 0
            association.release()
            assert node.process.wait(60) == 0
    with node:
        until(lambda: pacs.stored)
    assert pacs.stored[0].PixelData == pydicom.dcmread(spooled(node)[0]).PixelData
