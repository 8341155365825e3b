"""Kill the node at random moments, with PACS outages among them, and count what Orthanc ends up holding.

python -m benchmarks.kills [KILLS]
"""

import json
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from tests.support import camera
from tests.support.peers import FORWARD_ALL, Node, Orthanc

SPECT = {"name": "spect", "match": {"Modality": "NM"}, "engine": "spect", "send_to": ["pacs"]}
ROUTES = [SPECT | {"spect": {"ct_wait_seconds": 3600}}, *FORWARD_ALL]


class Console:
    """Sends study after study. As a real one does, it repeats only what was not acknowledged."""

    def __init__(self, node):
        self.node, self.studies, self.unsent, self.acknowledged = node, 0, [], set()

    def send(self, *, new):
        if new and not self.unsent:
            self.studies += 1
            scan = camera.encode(camera.windows(), camera.Encoding(every=2), study=self.studies)
            self.unsent = [*camera.ct(study=self.studies), scan]
        statuses = self.node.send(*self.unsent) if self.unsent else []
        self.acknowledged |= {
            one.SOPInstanceUID for one, status in zip(self.unsent, statuses, strict=True) if status == 0
        }
        self.unsent = [one for one in self.unsent if one.SOPInstanceUID not in self.acknowledged]


def run(folder, kills, seed=0):
    rng, outages, states = random.Random(seed), 0, Counter()
    with Orthanc(folder / "orthanc") as orthanc:
        node = Node(folder / "node", orthanc.destination, ROUTES)
        console = Console(node)
        try:
            for kill in range(kills):
                node.start()
                sending = threading.Timer(rng.uniform(0, 0.3), console.send, kwargs={"new": kill % 3 == 0})
                sending.start()
                # Half of the kills come during reception. The others wait for the worker, and find it at work.
                if rng.random() < 0.5:
                    ready = len(node.events("worker_ready"))
                    while len(node.events("worker_ready")) == ready:
                        time.sleep(0.02)
                time.sleep(rng.uniform(0, 0.6))
                if outage := kill % 5 == 2:
                    orthanc.stop()
                    outages += 1
                time.sleep(rng.uniform(0, 0.6))
                node.stop(signal.SIGKILL)
                sending.join()
                states.update({job["state"] for job in node.jobs()} - {"done"})
                if outage:
                    orthanc.start()
            node.start()
            while console.unsent:
                console.send(new=False)
            jobs = node.settle()
        finally:
            with suppress(ProcessLookupError):
                node.stop()
        held = {one["MainDicomTags"]["SOPInstanceUID"] for one in orthanc.get("/instances?expand")}
        derived = Counter(
            one["ParentStudy"]
            for one in orthanc.series()
            if "Photopeak" in one["MainDicomTags"].get("SeriesDescription", "")
        )
    return {
        "kills": kills,
        "outages": outages,
        "kills_with_a_job_in": dict(states),
        "studies": console.studies,
        "acknowledged": len(console.acknowledged),
        "lost": len(console.acknowledged - held),
        "studies_without_result": console.studies - len(derived),
        "duplicate_series": sum(derived.values()) - len(derived),
        "jobs_not_done": sum(job["state"] != "done" for job in jobs),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 200)))
