"""Sending over DIMSE."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pynetdicom import build_context, evt, sop_class
from pynetdicom.association import Association
from pynetdicom.events import EventHandlerType
from pynetdicom.presentation import PresentationContext
from pynetdicom.status import code_to_category

from photopeak.config.settings import Destination
from photopeak.core.dicom import tags
from photopeak.daemon.node import commitment, links
from photopeak.daemon.node.store import Store

_PLAIN = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
_REPORT_WAIT_S = 2.0
"""How long the association stays open for a commitment report that does not come on one of its own."""


class Undelivered(Exception):
    """Why a destination did not take something, and what to check."""


@contextmanager
def _association(
    ae_title: str, to: Destination, contexts: list[PresentationContext], *handlers: EventHandlerType
) -> Iterator[Association]:
    where = f"{to.ae_title} at {to.host} port {to.port}"
    try:
        association = links.entity(ae_title, to.timeout_seconds).associate(
            str(to.host),
            to.port or 0,
            contexts,
            str(to.ae_title),
            tls_args=(links.tls_context(to.tls, serving=False), str(to.host)) if to.tls else None,
            evt_handlers=[links.guarding(to.timeout_seconds), *handlers],
        )
    except OSError as error:
        raise Undelivered(f"{where} cannot be reached: {error.strerror}. Check its host.") from error
    if association.is_rejected:
        raise Undelivered(f"{where} rejected the association. Check its AE title, and that it admits {ae_title}.")
    if association.rejected_contexts and not association.accepted_contexts:
        raise Undelivered(f"{where} does not accept {contexts[0].abstract_syntax.name}. Enable that there.")  # type: ignore[union-attr]
    if not association.is_established:
        raise Undelivered(f"{where} does not answer. Check that it runs, its host and port, and TLS on both sides.")
    try:
        yield association
    except RuntimeError as error:  # How pynetdicom says that the association has ended.
        raise Undelivered(f"{where} broke off the association. Check its log.") from error
    finally:
        association.release()


def _check(status: Dataset, what: str) -> None:
    if "Status" not in status:
        raise Undelivered(f"The destination did not answer the {what}. Check its log, or raise timeout_seconds.")
    if code_to_category(status.Status) not in ("Success", "Warning"):
        raise Undelivered(
            f"The destination refused the {what} with status {status.Status:04X}. Check its log and disk."
        )


def echo(ae_title: str, to: Destination) -> None:
    with _association(ae_title, to, [build_context(sop_class.Verification)]) as association:  # type: ignore[attr-defined]
        _check(association.send_c_echo(), "C-ECHO")


def store(ae_title: str, to: Destination, paths: Sequence[Path]) -> None:
    kinds = {(meta.MediaStorageSOPClassUID, meta.TransferSyntaxUID): None for meta in commitment.metas(paths)}
    kinds |= {(kind, syntax): None for kind, _ in kinds for syntax in _PLAIN}
    with _association(ae_title, to, [build_context(*kind) for kind in kinds][:128]) as association:
        accepted = {(one.abstract_syntax, one.transfer_syntax[0]) for one in association.accepted_contexts}
        for path in paths:
            with tags.parsing("A stored object"):
                dataset = dcmread(path)
                syntax = dataset.file_meta.TransferSyntaxUID
                if syntax.is_compressed and (dataset.SOPClassUID, syntax) not in accepted:
                    dataset.decompress(generate_instance_uid=False)
            try:
                _check(association.send_c_store(dataset), "C-STORE")
            except ValueError as error:
                raise Undelivered(f"The destination takes no {dataset.SOPClassUID.name} in {syntax.name}.") from error


def ask_commitment(ae_title: str, to: Destination, request: Dataset, kept: Store, answered: Callable[[], bool]) -> None:
    model, instance = sop_class.StorageCommitmentPushModel, "1.2.840.10008.1.20.1.1"  # type: ignore[attr-defined]
    on_report = (evt.EVT_N_EVENT_REPORT, commitment.take_report, [kept])
    with _association(ae_title, to, [build_context(model, list(_PLAIN))], on_report) as association:
        _check(association.send_n_action(request, 1, model, instance)[0], "request for storage commitment")
        deadline = time.monotonic() + _REPORT_WAIT_S
        while association.is_established and time.monotonic() < deadline:
            done = answered()
            time.sleep(0.05)  # After the report, this lets our reply to it leave.
            if done:
                break
