"""Quick, seeded runs of the benchmarks that try to break the node."""

from benchmarks import corruption, kills, load
from photopeak.daemon.node.store import Store


def test_kills_lose_and_duplicate_nothing(tmp_path):
    figures = kills.run(tmp_path, kills=4, seed=1)
    assert figures["acknowledged"] == 22 * figures["studies"] > 0
    assert [figures[key] for key in ("lost", "studies_without_result", "duplicate_series", "jobs_not_done")] == [0] * 4


def test_corruption_harms_nothing(tmp_path):
    figures = corruption.run(tmp_path, cases=120)
    assert {"0000", "C000", "dropped"} <= set(figures["answers"])
    assert (figures["failures"], figures["worker_restarts"], figures["identity_in_log"]) == ([], 0, False)
    assert figures["next_study_succeeds"]


def test_twenty_senders_lose_nothing(tmp_path):
    figures = load.many_senders(tmp_path, senders=20, slices=5)
    assert (figures["failed_senders"], figures["lost"]) == (0, 0)


def test_a_large_store_lists_its_newest_jobs(tmp_path):
    load.fill(tmp_path, 1000)
    with Store(tmp_path) as store:
        assert [job["id"] for job in store.jobs.listing(most=3)] == [1000, 999, 998]
