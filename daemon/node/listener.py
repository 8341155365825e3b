"""The DICOM server: C-ECHO, C-STORE and storage commitment reports."""

import socket
import ssl
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from pydicom import Dataset
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.events import Event
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from photopeak.config.settings import Settings
from photopeak.core.dicom.building import item
from photopeak.core.errors import InputError
from photopeak.daemon.logs import describe, log
from photopeak.daemon.node import admission, commitment, links
from photopeak.daemon.node.spool import NoRoom
from photopeak.daemon.node.store import Store

_OUT_OF_RESOURCES, _CANNOT_UNDERSTAND = 0xA700, 0xC000
# Result, source and reason, from PS3.8 table 9-21.
_UNKNOWN_CALLER, _WRONG_CALLED, _TOO_MANY = (1, 1, 3), (1, 1, 7), (2, 3, 2)
_MOST_STRANGERS = 64
"""Connections from one address that have not yet been admitted."""


class _Server(ThreadedAssociationServer):
    """Gives each connection a thread from the start, so that a silent one holds up no other, even under TLS."""

    request_queue_size = 256
    daemon_threads, block_on_close = True, False
    listener: Listener

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        self.listener.converse(request, client_address[0], lambda ready: self.finish_request(ready, client_address))


class Listener:
    def __init__(self, store: Store, settings: Callable[[], Settings], on_close: Callable[[], None]) -> None:
        self._store, self._settings, self._on_close = store, settings, on_close
        self._lock, self._mine = threading.Lock(), threading.local()
        self._strangers: Counter[str] = Counter()
        self._admitted: dict[Association, set[str]] = {}
        """With the studies that each has sent to."""
        self.tls: ssl.SSLContext | None = None
        node = settings().node
        self._ae = links.entity(node.ae_title, node.idle_seconds)
        self._ae.maximum_associations = 2**30  # pynetdicom would count strangers against the limit.
        handlers: list[Any] = [
            (evt.EVT_CONN_OPEN, self._opened),
            (evt.EVT_REQUESTED, self._requested),
            (evt.EVT_C_STORE, self._stored),
            (evt.EVT_N_EVENT_REPORT, commitment.take_report, [store]),
        ]
        try:
            contexts = [build_context(Verification)]
            server = self._ae.make_server((node.bind, node.port), None, contexts, None, handlers, _Server)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {node.bind} port {node.port}: {error.strerror}. Change node.bind or node.port."
            ) from error
        assert isinstance(server, _Server)
        self._server, server.listener = server, self
        self._ae._servers.append(server)  # As start_server does; shutdown expects it.
        self.thread = threading.Thread(target=server.serve_forever, args=(0.1,), name="listener", daemon=True)

    def drain(self, deadline: float) -> None:
        """Take no more connections, and let those that are open finish."""
        self._server.shutdown()
        while self._admitted and time.monotonic() < deadline:
            time.sleep(0.05)
        for association in self._server.active_associations:
            association.abort(block=False)

    def converse(self, connection: socket.socket, address: str, begin: Callable[[socket.socket], None]) -> None:
        """See one connection through, from the handshake to its close."""
        self._mine.association = None
        with self._lock:
            self._strangers[address] += 1
            admitted = sum(one.requestor.address == address for one in self._admitted)
            crowded = self._strangers[address] - admitted > _MOST_STRANGERS
        try:
            if crowded:
                return
            idle_s = self._settings().node.idle_seconds
            self._ae.acse_timeout, self._ae.network_timeout = min(idle_s, 10), idle_s
            connection.settimeout(min(idle_s, 10))
            if self.tls:
                connection = self.tls.wrap_socket(connection, server_side=True)
            begin(connection)
            # pynetdicom's outer thread lingers after a peer that hangs up early; its inner one does not.
            while (association := self._mine.association).is_alive():
                association.join(0.25)
                if association.dul.ident and not association.dul.is_alive():
                    break
        except OSError as error:
            log.warning("association_refused", address=address, reason=getattr(error, "reason", None) or "no handshake")
        finally:
            with self._lock:
                self._strangers -= Counter([address])
                self._store.spool.open_studies -= Counter(self._admitted.pop(self._mine.association, ()))
            connection.close()
            self._on_close()

    def _opened(self, event: Event) -> None:
        self._mine.association, node = event.assoc, self._settings().node
        links.guard(event, node.idle_seconds, int(node.max_object_mb * 2**20))

    def _requested(self, event: Event) -> None:
        association, calling = event.assoc, ""
        try:
            calling = association.requestor.primitive.calling_ae_title.strip()  # type: ignore[union-attr]
            refusal = self._admit(association, calling)
        except Exception as error:  # noqa: BLE001  pynetdicom would accept the association.
            refusal = _UNKNOWN_CALLER, describe(error)
        if refusal:
            log.warning(
                "association_refused", ae_title=calling, address=association.requestor.address, reason=refusal[1]
            )
            association.acse.send_reject(*refusal[0])
            association.kill()

    def _admit(self, association: Association, calling: str) -> tuple[tuple[int, int, int], str] | None:
        settings, request = self._settings(), association.requestor.primitive
        assert request is not None
        proposed = request.presentation_context_definition_list
        contexts = admission.contexts_for(settings, calling, association.requestor.address, proposed)
        if not contexts:
            return _UNKNOWN_CALLER, "No [[sources]] entry has this AE title and address."
        if request.called_ae_title.strip() != settings.node.ae_title:
            return _WRONG_CALLED, f"It called another AE title than {settings.node.ae_title}."
        with self._lock:
            if sum(not (one.is_released or one.is_aborted) for one in self._admitted) >= settings.node.max_associations:
                return _TOO_MANY, "node.max_associations are open already."
            self._admitted[association] = set()
        association.acceptor.supported_contexts = contexts
        return None

    def _stored(self, event: Event) -> int | Dataset:
        sender, spool = event.assoc.requestor.ae_title, self._store.spool
        try:
            if event.context.abstract_syntax != event.request.AffectedSOPClassUID:
                raise InputError("The object's class is not the one that was negotiated.")
            encoded = event.encoded_dataset(include_meta=False)
            study = spool.receive(encoded, event.context.transfer_syntax, sender, self._settings().node).study_uid
        except (InputError, NoRoom) as error:
            log.warning("object_refused", sender=sender, reason=str(error))
            status = _OUT_OF_RESOURCES if isinstance(error, NoRoom) else _CANNOT_UNDERSTAND
            return item(Status=status, ErrorComment=str(error))
        with self._lock:
            if study not in (studies := self._admitted.get(event.assoc, {study})):
                studies.add(study)
                spool.open_studies[study] += 1
        return 0x0000
