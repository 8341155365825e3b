"""A throwaway certificate authority with one certificate, for 127.0.0.1."""

import ssl
import subprocess
from dataclasses import dataclass

from tests.support.data import program


@dataclass
class Credentials:
    table: dict

    def context(self, *, serving):
        purpose = ssl.Purpose.CLIENT_AUTH if serving else ssl.Purpose.SERVER_AUTH
        context = ssl.create_default_context(purpose, cafile=self.table["trust"])
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(self.table["certificate"], self.table["key"])
        return context


def authority(folder):
    folder.mkdir()
    new = [program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    root = ["-subj", f"/CN={folder.name}", "-keyout", "ca.key", "-out", "ca.pem", "-addext", "keyUsage=keyCertSign"]
    leaf = ["-subj", "/CN=peer", "-keyout", "key.pem", "-out", "peer.pem", "-CA", "ca.pem", "-CAkey", "ca.key"]
    leaf += ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    for arguments in (root, leaf):
        subprocess.run([*new, *arguments], cwd=folder, check=True, capture_output=True)
    return Credentials({"certificate": folder / "peer.pem", "key": folder / "key.pem", "trust": folder / "ca.pem"})
