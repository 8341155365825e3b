"""How long DCMTK's storescu takes to send 267 PET slices to the node and to Orthanc.

python -m benchmarks.receive
"""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.data import shared
from tests.support.peers import Node, Orthanc, Pacs, storescu


def seconds(make, called, runs, env=None):
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as scratch, make(Path(scratch)) as peer:
            time.sleep(0.5)
            began = time.perf_counter()
            subprocess.run(
                storescu(peer.port, shared("data/pet-acrin016"), called=called),
                check=True,
                env=os.environ | (env or {}),
            )
            times.append(time.perf_counter() - began)
    return round(statistics.median(times), 3)


if __name__ == "__main__":
    nothing = [{"name": "none", "match": {"Modality": "MR"}, "forward_to": ["pacs"]}]
    for nodelay in ({}, {"TCP_NODELAY": "1"}):  # DCMTK reads this, in storescu and inside Orthanc.
        figures = {
            "tcp_nodelay": bool(nodelay),
            "photopeak_s": seconds(lambda folder: Node(folder, Pacs().destination, nothing), "PHOTOPEAK", 5, nodelay),
            "orthanc_s": seconds(
                lambda folder, env=nodelay: Orthanc(folder, env), "PACS", 5 if nodelay else 1, nodelay
            ),
        }
        print(json.dumps(figures))
