"""Many senders at once, C-ECHO during a reconstruction, and a store of 10,000 jobs.

python -m benchmarks.load
"""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from photopeak.daemon.node.store import Store
from tests.support import camera
from tests.support.data import shared
from tests.support.peers import ENGINES, PHOTOPEAK, Node, Pacs, storescu, until


def many_senders(folder, senders, slices):
    with Pacs() as pacs, Node(folder, pacs.destination) as node:
        studies = [camera.ct(study=study, z_range=(10, 10 * slices)) for study in range(1, senders + 1)]
        paths = [camera.save(folder / str(number), *study)[0].parent for number, study in enumerate(studies)]
        codes = [process.wait() for process in [subprocess.Popen(storescu(node.port, path)) for path in paths]]
        node.settle()
    missing = {one.SOPInstanceUID for study in studies for one in study} - {one.SOPInstanceUID for one in pacs.stored}
    return {
        "senders": senders,
        "objects": senders * slices,
        "failed_senders": sum(map(bool, codes)),
        "lost": len(missing),
    }


def echo_while_busy(folder):
    routes = [ENGINES[0] | {"spect": {"iterations": 60}}]
    with Pacs() as pacs, Node(folder, pacs.destination, routes) as node:
        subprocess.run(storescu(node.port, shared("data/spect-ge670-lu177")), check=True)
        until(lambda: node.events("job_started"))
        times = []
        while not pacs.stored:
            began = time.perf_counter()
            assert node.echoes()
            times.append(1000 * (time.perf_counter() - began))
            time.sleep(0.05)
    return {"echoes": len(times), "median_ms": round(sorted(times)[len(times) // 2]), "slowest_ms": round(max(times))}


def fill(data_dir, jobs):
    """Delivered jobs, each with a series of 20 objects."""
    with Store(data_dir, create=True) as store, store.database.transaction():
        write, now = store.database.one, time.time()
        for n in range(1, jobs + 1):
            write("INSERT INTO series VALUES (?, ?, '1', ?, 'PT', 'A', ?, 0)", n, f"2.25.{n}", f"2.25.{n}.9", now)
            for i in range(20):
                write("INSERT INTO objects VALUES (?, ?, ?, '')", n, str(i), f"{n}/{i}.dcm")
            write("INSERT INTO jobs VALUES (?, ?, 'pet', 'pet', 0, 'done', '', 0, ?, ?, '', '')", n, n, now, now)
            write("INSERT INTO results VALUES (?, ?, 1, 0, '{}')", f"{n:064}", n)
            write("INSERT INTO deliveries (fingerprint, destination, state) VALUES (?, 'pacs', 'done')", f"{n:064}")


def large_store(folder, jobs):
    with Pacs() as pacs:
        node = Node(folder, pacs.destination)
        fill(node.data, jobs)
        began = time.perf_counter()
        with node:
            started = time.perf_counter()
            subprocess.run([*PHOTOPEAK, "jobs", "--config", node.config], check=True, stdout=subprocess.DEVNULL)
            listed = time.perf_counter()
            time.sleep(12)
            resident = Path(f"/proc/{node.process.pid}/status").read_text().partition("VmRSS:")[2].split()[0]
    seconds = {"start_s": round(started - began, 2), "jobs_command_s": round(listed - started, 2)}
    return {"jobs": jobs, **seconds, "resident_mb": int(resident) // 1024}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        print(json.dumps(many_senders(scratch / "senders", 20, 100)))
        print(json.dumps(echo_while_busy(scratch / "echo")))
        for count in (10, 10_000):
            print(json.dumps(large_store(scratch / str(count), count)))
