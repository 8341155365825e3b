"""How long DCMTK's storescu takes to send 267 PET slices to the node and to Orthanc.

python -m benchmarks.receive
"""

import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.data import shared
from tests.support.peers import Node, Orthanc, Pacs, storescu


def seconds(make, called, runs):
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as scratch, make(Path(scratch)) as peer:
            time.sleep(0.5)
            began = time.perf_counter()
            subprocess.run(storescu(peer.port, shared("data/pet-acrin016"), called=called), check=True)
            times.append(time.perf_counter() - began)
    return round(statistics.median(times), 3)


if __name__ == "__main__":
    nothing = [{"name": "none", "match": {"Modality": "MR"}, "forward_to": ["pacs"]}]
    figures = {
        "photopeak_s": seconds(lambda folder: Node(folder, Pacs().destination, nothing), "PHOTOPEAK", 5),
        "orthanc_nodelay_s": seconds(lambda folder: Orthanc(folder, {"TCP_NODELAY": "1"}), "PACS", 5),
        "orthanc_s": seconds(Orthanc, "PACS", 1),
    }
    print(json.dumps(figures))
