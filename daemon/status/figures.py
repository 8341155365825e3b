"""The node's state at a glance, for the page and for Prometheus."""

import shutil
from collections.abc import Iterator
from typing import Any, Protocol

from prometheus_client.core import GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from photopeak.config.settings import Settings
from photopeak.daemon.node.store import Store


class Watched(Protocol):
    """The running node."""

    settings: Settings
    store: Store

    @property
    def is_healthy(self) -> bool: ...

    @property
    def worker_is_ready(self) -> bool: ...


def destinations(node: Watched) -> list[dict[str, Any]]:
    """Each one's queue. Those that have left the config are listed while results still wait for them."""
    rows = node.store.database.all(
        "SELECT destination, sum(state IN ('sending', 'committing')) AS waiting, max(finished) AS last_sent, "
        "max(iif(state = 'done', '', error)) AS error FROM deliveries GROUP BY destination"
    )
    found = {name: {"waiting": 0, "last_sent": None, "error": ""} for name in node.settings.destinations}
    for row in rows:
        if row["destination"] in found:
            found[row["destination"]] = dict(row)
        elif row["waiting"]:
            found[row["destination"]] = dict(row) | {"error": "It is no longer in the config. Restore it."}
    return [queue | {"name": name} for name, queue in found.items()]


def free_bytes(node: Watched) -> int:
    return shutil.disk_usage(node.settings.node.data_dir).free


class Metrics(Collector):
    def __init__(self, node: Watched) -> None:
        self._node = node

    def collect(self) -> Iterator[Metric]:
        node, queues = self._node, destinations(self._node)
        by_label = {
            "jobs": ("Jobs in the store.", "state", node.store.jobs.counts()),
            "deliveries_waiting": ("Results queued.", "destination", {one["name"]: one["waiting"] for one in queues}),
            "destination_failing": (
                "1 if a queued result could not be sent.",
                "destination",
                {one["name"]: bool(one["error"]) for one in queues},
            ),
        }
        for name, (text, label, values) in by_label.items():
            family = GaugeMetricFamily(f"photopeak_{name}", text, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
        yield GaugeMetricFamily("photopeak_disk_free_bytes", "Room in the data folder.", free_bytes(node))
        yield GaugeMetricFamily("photopeak_worker_up", "1 if the worker process runs.", node.worker_is_ready)
        count, total = node.store.database.one(
            "SELECT count(*), total(finished - received) FROM deliveries JOIN results USING (fingerprint) "
            "WHERE finished IS NOT NULL"
        )
        yield SummaryMetricFamily("photopeak_turnaround_seconds", "From last image in to result out.", count, total)
