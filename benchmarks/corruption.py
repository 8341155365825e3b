"""Send a node on loopback damaged objects and PDUs, then a good study.

python -m benchmarks.corruption [CASES]
"""

import json
import random
import resource
import socket
import struct
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from pynetdicom.dsutils import encode

from photopeak.core.dicom import simulated
from photopeak.core.simulation import examples
from tests.support import camera
from tests.support.peers import ENGINES, HERE, Node, Pacs

_MEMORY_CAP = 2 * 2**30


def _item(kind, body):
    return struct.pack(">BxH", kind, len(body)) + body


def _pdu(kind, body):
    return struct.pack(">BxI", kind, len(body)) + body


def request_pdu(sop_class, syntax="1.2.840.10008.1.2.1"):
    context = _item(0x20, bytes([1, 0, 0, 0]) + _item(0x30, sop_class.encode()) + _item(0x40, syntax.encode()))
    user = _item(0x50, _item(0x51, struct.pack(">I", 2**16)) + _item(0x52, b"2.25.1"))
    titles = b"PHOTOPEAK".ljust(16) + b"SCANNER1".ljust(16)
    return _pdu(1, b"\0\1\0\0" + titles + bytes(32) + _item(0x10, b"1.2.840.10008.3.1.1.1") + context + user)


def store_pdus(sop_class, encoded):
    values = {"CommandField": 1, "MessageID": 1, "Priority": 0, "CommandDataSetType": 1}
    command = encode(camera.make(AffectedSOPClassUID=sop_class, AffectedSOPInstanceUID="2.25.1", **values), True, True)
    command = struct.pack("<HHII", 0, 0, 4, len(command)) + command
    return b"".join(
        _pdu(4, struct.pack(">IBB", len(part) + 2, 1, flags) + part) for flags, part in ((3, command), (2, encoded))
    )


def converse(port, *messages):
    """Send each message and read its answer. Returns the last answer, which is empty if the node hung up."""
    answer = b""
    with socket.create_connection((HERE, port), timeout=15) as link, suppress(ConnectionError):
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for message in messages:
            link.sendall(message)
            if not (answer := link.recv(2**16)):
                break
    return answer


def status_in(answer):
    """The DIMSE status in a response's PDU, or None."""
    _, found, rest = answer.partition(struct.pack("<HHI", 0, 0x900, 2))
    return struct.unpack("<H", rest[:2])[0] if found else None


def _damage(rng, data, reach):
    """Change the first `reach` bytes, where the structure is."""
    data, place = bytearray(data), rng.randrange(min(reach, len(data)))
    kind = rng.choice(["flip", "flip", "flip", "cut", "insert", "delete", "huge", "digits"])
    if kind == "flip":
        for _ in range(rng.choice([1, 1, 4, 20])):
            data[rng.randrange(min(reach, len(data)))] = rng.randrange(256)
    elif kind == "digits":
        for _ in range(60):
            if data[(place := rng.randrange(min(reach, len(data))))] in b"0123456789":
                data[place] = rng.choice(b"0123456789e-.")
    else:
        new = {"cut": b"", "insert": rng.randbytes(rng.randint(1, 9)), "delete": b"", "huge": b"\xff\xff\xff\x7f"}[kind]
        data[place : {"cut": len(data), "insert": place, "delete": place + 3, "huge": place + 4}[kind]] = new
    return bytes(data)


def _peak_mb(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def run(folder, cases, seed=0):
    rng, answers, slowest_s = random.Random(seed), Counter(), 0.0
    small = {window: views[:, 8:24] for window, views in camera.windows().items()}
    pet = simulated.pet_slices("corruption", "NAC", examples.fdg_scan(slices=16)[0], camera.STARTED)[0]
    routes = [ENGINES[0] | {"spect": {"iterations": 1, "synthesis": False}}, ENGINES[1]]
    limits = {"idle_seconds": 0.3, "job_timeout_seconds": 60, "worker_memory_mb": _MEMORY_CAP // 2**20}
    with Pacs() as pacs, Node(folder, pacs.destination, routes, limits) as node:
        resource.prlimit(node.process.pid, resource.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
        for case in range(cases):
            pet.StudyInstanceUID = pet.FrameOfReferenceUID = f"2.25.{1000 + case}"
            scan = camera.encode(small, camera.Encoding(every=3), study=1000 + case)
            dataset = rng.choice([scan, scan, pet, camera.ct(study=1000 + case, z_range=(0, 0))[0]])
            encoded = encode(dataset, False, True)
            messages = [request_pdu(dataset.SOPClassUID), store_pdus(dataset.SOPClassUID, encoded)]
            if (target := rng.choice([0, 1, None, None, None])) is None:
                messages[1] = store_pdus(
                    dataset.SOPClassUID, _damage(rng, encoded, len(encoded) - len(dataset.PixelData))
                )
            else:
                messages[target] = _damage(rng, messages[target], 250)
            began = time.monotonic()
            status = status_in(converse(node.port, *messages))
            slowest_s = max(slowest_s, time.monotonic() - began)
            answers["dropped" if status is None else f"{status:04X}"] += 1
        jobs = node.settle()
        node.tables["node"]["idle_seconds"] = 30
        node.reload()
        before = len(pacs.stored)
        good = node.send(*camera.ct(), camera.encode(camera.windows()))
        node.settle()
        return {
            "cases": cases,
            "answers": dict(answers),
            "jobs": dict(Counter(job["state"] for job in jobs)),
            "failures": sorted({job["reason"] for job in jobs if job["state"] == "failed"}),
            "worker_restarts": len(node.events("worker_ready")) - 1,
            "slowest_answer_s": round(slowest_s, 2),
            "node_peak_mb": _peak_mb(node.process.pid),
            "next_study_succeeds": set(good) == {0}
            and [one.StudyInstanceUID for one in pacs.stored[before:]] == ["2.25.1"],
            "identity_in_log": "MARKED" in node.log.read_text().upper(),
        }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 2000)))
