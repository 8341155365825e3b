"""Who may associate, and to do what."""

import ipaddress
import socket
from collections.abc import Iterable

from pydicom import uid
from pynetdicom import ALL_TRANSFER_SYNTAXES, build_context, register_uid
from pynetdicom.presentation import PresentationContext
from pynetdicom.service_class import ServiceClass, StorageServiceClass
from pynetdicom.sop_class import StorageCommitmentPushModel, Verification, uid_to_service_class  # type: ignore[attr-defined]

from photopeak.config.settings import Settings

# Explicit VR keeps private tags readable. Lossy syntaxes come last, so no sender is ever asked to use one.
_PREFERRED = [
    *(uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless, uid.JPEG2000Lossless),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.RLELossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
    *(uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
]
_SYNTAXES = list(dict.fromkeys([*_PREFERRED, *ALL_TRANSFER_SYNTAXES]))


def is_at(host: str, address: str) -> bool:
    """Whether `address` is `host`, which is an address, a network or a name."""
    peer = ipaddress.ip_address(address.partition("%")[0])
    peer = getattr(peer, "ipv4_mapped", None) or peer
    try:
        return peer in ipaddress.ip_network(host, strict=False)
    except ValueError:
        try:
            return any(ipaddress.ip_address(found[4][0]) == peer for found in socket.getaddrinfo(host, None))
        except OSError, ValueError:
            return False


def contexts_for(
    settings: Settings, ae_title: str, address: str, proposed: Iterable[PresentationContext]
) -> list[PresentationContext]:
    """What this peer may do: nothing, unless it is a source, or a destination that owes us commitment reports."""
    contexts = []
    if any(source.ae_title == ae_title and is_at(source.host, address) for source in settings.sources):
        contexts.append(build_context(Verification))
        wanted: dict[uid.UID, set[uid.UID]] = {}
        for context in proposed:
            if context.abstract_syntax and _is_storage(context.abstract_syntax):
                wanted.setdefault(context.abstract_syntax, set()).update(context.transfer_syntax)
        for sop_class, syntaxes in wanted.items():
            contexts.append(build_context(sop_class, [one for one in _SYNTAXES if one in syntaxes] or None))
    if any(
        one.storage_commitment and one.ae_title == ae_title and is_at(str(one.host), address)
        for one in settings.destinations.values()
    ):
        reports = build_context(StorageCommitmentPushModel)
        reports.scu_role, reports.scp_role = False, True
        contexts += [reports] if contexts else [reports, build_context(Verification)]
    return contexts


def _is_storage(sop_class: uid.UID) -> bool:
    """Vendors' private and retired classes count, so that a console's send of a whole study succeeds."""
    unknown = uid_to_service_class(sop_class) is ServiceClass
    if unknown and sop_class.is_valid and (sop_class.is_private or sop_class.startswith("1.2.840.10008.5.1.4.1.1.")):
        register_uid(sop_class, f"Storage_{sop_class.replace('.', '_')}", StorageServiceClass)
    return uid_to_service_class(sop_class) is StorageServiceClass
