"""Sending over DICOMweb."""

import http.client
import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from photopeak.config.settings import Destination, Tls
from photopeak.daemon.node import links
from photopeak.daemon.node.dimse import Undelivered

_BATCH_BYTES = 32 * 2**20
_REFERENCED, _FAILED = "00081199", "00081198"


def _ask(to: Destination, method: str, query: str, body: bytes | None, headers: dict[str, str]) -> tuple[int, bytes]:
    """One request. Neither redirects nor proxies are followed, so images and credentials go only where told."""
    url, headers = urlsplit(str(to.url)), headers | {"Accept": "application/dicom+json"}
    connection = http.client.HTTPConnection(url.netloc, timeout=to.timeout_seconds)
    if url.scheme == "https":
        context = links.tls_context(to.tls or Tls(), serving=False)
        connection = http.client.HTTPSConnection(url.netloc, timeout=to.timeout_seconds, context=context)
    try:
        if to.authorization_file:
            headers["Authorization"] = to.authorization_file.read_text("utf-8-sig").strip()
        with closing(connection):
            connection.request(method, f"{url.path.rstrip('/').removesuffix('/studies')}/studies{query}", body, headers)
            response = connection.getresponse()
            if response.status in (401, 403):
                raise Undelivered(f"{to.url} answered HTTP {response.status}. Check authorization_file.")
            return response.status, response.read(2**24)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise Undelivered(f"{to.url} cannot be used: {cause}. Check the url, tls and authorization_file.") from error


def echo(to: Destination) -> None:
    """A search for a study that cannot exist. A server that only stores may refuse the method."""
    status, _ = _ask(to, "GET", "?StudyInstanceUID=2.25.0&limit=1", None, {})
    if status not in (200, 204, 405, 501):
        raise Undelivered(f"{to.url} answered HTTP {status}. Give the DICOMweb root as the url.")


def _batches(paths: Sequence[Path]) -> Iterator[list[Path]]:
    batch, size = [], 0
    for path in paths:
        batch.append(path)
        if (size := size + path.stat().st_size) >= _BATCH_BYTES or path == paths[-1]:
            yield batch
            batch, size = [], 0


def store(to: Destination, paths: Sequence[Path]) -> None:
    for batch in _batches(paths):
        boundary = secrets.token_hex(16)
        head = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = b"".join(head + path.read_bytes() + b"\r\n" for path in batch) + f"--{boundary}--\r\n".encode()
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        status, answer = _ask(to, "POST", "", body, {"Content-Type": kind})
        if status not in (200, 202) or _count_stored(answer) < len(batch):
            raise Undelivered(f"{to.url} answered HTTP {status} and did not confirm every object. Check its log.")


def _count_stored(answer: bytes) -> int:
    """Only the server's own list counts: a login page also answers 200."""
    try:
        receipt = json.loads(answer)
        receipt = receipt[0] if isinstance(receipt, list) else receipt
        return 0 if receipt.get(_FAILED, {}).get("Value") else len(receipt[_REFERENCED]["Value"])
    except ValueError, LookupError, TypeError, AttributeError:
        return 0
