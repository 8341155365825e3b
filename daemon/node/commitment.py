"""Storage commitment: asking a destination to take responsibility for a result, and hearing its answer."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset
from pynetdicom.events import Event

from photopeak.core.dicom import files, tags
from photopeak.core.dicom.building import item
from photopeak.daemon.node.store import Store

_MOST_WAIT_S = 600


def metas(paths: Sequence[Path]) -> list[Dataset]:
    found = []
    for path in paths:
        with path.open("rb") as file:
            found.append(files.read_meta(file))
    return found


def request(transaction_uid: str, paths: Sequence[Path]) -> Dataset:
    references = [
        item(
            ReferencedSOPClassUID=meta.MediaStorageSOPClassUID, ReferencedSOPInstanceUID=meta.MediaStorageSOPInstanceUID
        )
        for meta in metas(paths)
    ]
    return item(TransactionUID=transaction_uid, ReferencedSOPSequence=references)


def take_report(event: Event, store: Store) -> tuple[int, None]:
    """Handle an N-EVENT-REPORT, which may come on the association that asked or on a new one."""
    report = event.event_information
    if delivery := store.outbox.awaiting(tags.text(report, "TransactionUID")):
        committed = {one.ReferencedSOPInstanceUID for one in tags.items(report, "ReferencedSOPSequence")}
        missing = {
            meta.MediaStorageSOPInstanceUID for meta in metas(store.outbox.files(delivery["fingerprint"]))
        } - committed
        context = {"job": delivery["job_id"], "destination": delivery["destination"]}
        if missing:
            reason = f"The destination did not commit {len(missing)} object(s). They will be sent again."
            store.outbox.put_off(delivery, reason, _MOST_WAIT_S, send_again=True)
            store.timeline.add("delivery_failed", **context, reason=reason)
        else:
            store.outbox.delivered(delivery["id"])
            store.timeline.add("delivery_committed", **context)
    return 0x0000, None
