"""Working through one destination's queue."""

import sqlite3
import time

from pydicom.uid import generate_uid

from photopeak.config.settings import Destination, Settings
from photopeak.core.errors import InputError
from photopeak.daemon.logs import describe
from photopeak.daemon.node import commitment, dimse, stow
from photopeak.daemon.node.dimse import Undelivered
from photopeak.daemon.node.store import Store


def echo(settings: Settings, name: str) -> None:
    to = settings.destinations[name]
    return stow.echo(to) if to.url else dimse.echo(settings.node.ae_title, to)


def send_next(store: Store, settings: Settings, name: str) -> bool:
    """Try the delivery that is due, and say whether there was one."""
    to = settings.destinations.get(name)
    if to is None or (delivery := store.outbox.next_for(name)) is None:
        return False
    try:
        _deliver(store, settings.node.ae_title, to, delivery)
    except Exception as error:  # noqa: BLE001  Whatever it was, this delivery must not block the next.
        reason = str(error) if isinstance(error, Undelivered | InputError) else describe(error)
        wait_s = store.outbox.put_off(delivery, reason, to.max_retry_seconds)
        store.timeline.add("delivery_failed", delivery["job_id"], destination=name, reason=reason, retry_in_s=wait_s)
    return True


def _deliver(store: Store, ae_title: str, to: Destination, delivery: sqlite3.Row) -> None:
    paths, began = store.outbox.files(delivery["fingerprint"]), time.perf_counter()
    if not paths:
        raise Undelivered("The result's files are gone from the store.outbox. Restore them.")
    sending = delivery["state"] == "sending"
    if sending:
        stow.store(to, paths) if to.url else dimse.store(ae_title, to, paths)
    if not to.storage_commitment:
        store.outbox.delivered(delivery["id"])
    if sending:
        figures = {"objects": len(paths), "seconds": round(time.perf_counter() - began, 3)}
        store.timeline.add("delivery_sent", delivery["job_id"], destination=delivery["destination"], **figures)
    if to.storage_commitment:
        transaction = str(generate_uid(None)) if sending else delivery["transaction_uid"]
        store.outbox.await_commitment(delivery["id"], transaction, to.max_retry_seconds)
        request = commitment.request(transaction, paths)
        dimse.ask_commitment(ae_title, to, request, store, lambda: store.outbox.awaiting(transaction) is None)
