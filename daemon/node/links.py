"""What pynetdicom's connections lack: timeouts, a limit on size, prompt packets, and TLS from the config."""

import socket
import ssl
import time
from typing import Any

from pynetdicom import AE, _config, evt
from pynetdicom.events import Event, EventHandlerType

from photopeak.config.settings import Tls
from photopeak.core.dicom.building import IMPLEMENTATION_NAME, IMPLEMENTATION_UID
from photopeak.core.errors import InputError
from photopeak.daemon.logs import log

_config.LOG_HANDLER_LEVEL = "none"

_SLACK_BYTES = 2**20
"""Room for a request to associate, or for the framing around an object."""


def entity(ae_title: str, timeout_s: float) -> AE:
    ae = AE(ae_title)
    ae.implementation_class_uid, ae.implementation_version_name = IMPLEMENTATION_UID, IMPLEMENTATION_NAME
    ae.acse_timeout = ae.connection_timeout = min(timeout_s, 10)
    ae.dimse_timeout = ae.network_timeout = timeout_s
    ae.maximum_pdu_size = 2**20
    return ae


class _Reader:
    """Reads whole PDUs by a deadline, and only so many bytes between our own replies."""

    def __init__(self, connection: socket.socket, timeout_s: float, most_bytes: int) -> None:
        self._connection, self._timeout_s, self._most_bytes = connection, timeout_s, most_bytes
        self._allowed = _SLACK_BYTES

    def replied(self, event: Event) -> None:
        self._allowed = self._most_bytes + _SLACK_BYTES

    def recv(self, nr_bytes: int) -> bytearray:
        self._allowed -= nr_bytes
        if self._allowed < 0:
            log.warning("connection_dropped", reason="The peer sent more than node.max_object_mb in one message.")
            raise ConnectionAbortedError
        data, deadline = bytearray(), time.monotonic() + self._timeout_s
        while len(data) < nr_bytes:
            if time.monotonic() > deadline:
                raise TimeoutError
            if hasattr(socket, "TCP_QUICKACK"):  # A sender that uses Nagle's algorithm waits for our acknowledgement.
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            if not (chunk := self._connection.recv(min(nr_bytes - len(data), 2**18))):
                break
            data += chunk
        return data


def guard(event: Event, timeout_s: float, most_bytes: int) -> None:
    link = event.assoc.dul.socket
    assert link is not None
    assert link.socket is not None
    link.socket.settimeout(timeout_s)
    link.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    reader = _Reader(link.socket, timeout_s, most_bytes)
    link.recv = reader.recv  # type: ignore[method-assign]
    event.assoc.bind(evt.EVT_DATA_SENT, reader.replied)
    if event.assoc.is_requestor:
        keep_responses(event)


def keep_responses(event: Event) -> None:
    """Between two quick requests, pynetdicom's own thread can take the second's response and drop it.

    That thread alone asks without blocking, so it is given requests only.
    """
    dimse = event.assoc.dimse
    take = dimse.get_msg

    def get_msg(block: bool = False) -> Any:
        waiting = dimse.peek_msg()[1]
        return take(block) if block or (waiting and waiting.MessageIDBeingRespondedTo is None) else (None, None)

    dimse.get_msg = get_msg  # type: ignore[method-assign]


def guarding(timeout_s: float, most_bytes: int = 2**24) -> EventHandlerType:
    return evt.EVT_CONN_OPEN, guard, [timeout_s, most_bytes]


def tls_context(tls: Tls, *, serving: bool) -> ssl.SSLContext:
    """Both sides always check the other's certificate."""
    try:
        context = ssl.create_default_context(
            ssl.Purpose.CLIENT_AUTH if serving else ssl.Purpose.SERVER_AUTH, cafile=tls.trust
        )
        context.minimum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key, password="")
    except OSError as error:
        raise InputError(
            f"The TLS files cannot be loaded ({error.strerror}). Give 'certificate', 'key' and 'trust' as readable PEM "
            "files, the key without a passphrase."
        ) from error
    return context
