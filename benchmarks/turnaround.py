"""The real studies through the warm node, from last image in to last image out, and through a cold `process`.

python -m benchmarks.turnaround
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.data import shared
from tests.support.peers import ENGINES, PHOTOPEAK, Node, Orthanc, storescu, until

STUDIES = ("spect-ge670-lu177", "pet-acrin042/nac", "pet-acrin016")


def through_the_node(scratch, nodelay):
    figures = {}
    with (
        Orthanc(scratch / "orthanc", {"TCP_NODELAY": str(int(nodelay))}) as orthanc,
        Node(scratch / "node", orthanc.destination, ENGINES, {"quiet_seconds": 30}) as node,
    ):
        until(lambda: node.events("worker_ready"))
        for number, study in enumerate(STUDIES):
            subprocess.run(storescu(node.port, shared("data") / study), check=True)
            began = time.perf_counter()
            until(lambda sent=number: node.events("delivery_sent")[sent:])
            figures[study] = round(time.perf_counter() - began, 2)
    return figures


def cold(scratch, *arguments):
    began = time.perf_counter()
    process = subprocess.Popen([*PHOTOPEAK, *arguments], cwd=scratch, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"seconds": round(time.perf_counter() - began, 2), "peak_mb": usage.ru_maxrss // 1024}


if __name__ == "__main__":
    for nodelay in (False, True):
        with tempfile.TemporaryDirectory() as name:
            print(json.dumps({"orthanc_nodelay": nodelay, "seconds": through_the_node(Path(name), nodelay)}))
    with tempfile.TemporaryDirectory() as name:
        for study in STUDIES:
            print(json.dumps({"process": study} | cold(name, "process", shared("data") / study, "--out", "out")))
        for command in ("demo", "--help"):
            print(json.dumps({"command": command} | cold(name, command)))
