"""A throwaway certificate authority, which only this process's sandboxes trust."""

import datetime
import os
import ssl
import tempfile
from functools import cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    PrivateFormat,
)

from enactor.workspace import as_address

_LIFE = datetime.timedelta(days=3650)  # a paused session may wait for long; the key dies with us


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name("Enactor egress proxy")
        self._contexts: dict[str, ssl.SSLContext] = {}
        signs_only = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        is_authority = x509.BasicConstraints(ca=True, path_length=0)
        self.pem = self._issue(self._name, self._key, [is_authority, signs_only]).decode()

    def context_for(self, host: str) -> ssl.SSLContext:
        """For the server's side of a connection to `host`."""
        if host not in self._contexts:
            key, address = ec.generate_private_key(ec.SECP256R1()), as_address(host)
            name = x509.IPAddress(address) if address else x509.DNSName(host)
            pem = self._issue(_name(host[-64:]), key, [x509.SubjectAlternativeName([name])])
            # `ssl` loads only from a path, and some builds of CPython lack `os.memfd_create`.
            password = os.urandom(32).hex().encode()
            encryption = BestAvailableEncryption(password)
            pem += key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile(buffering=0) as file:
                file.write(pem)
                context.load_cert_chain(file.name, password=password)
            self._contexts[host] = context
        return self._contexts[host]

    def _issue(
        self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, facts: list[x509.ExtensionType]
    ) -> bytes:
        now, public = datetime.datetime.now(datetime.UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, x509.random_serial_number(), now - _LIFE, now + _LIFE
        )
        for fact in facts:
            builder = builder.add_extension(fact, critical=key is self._key)
        for identifier in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(identifier, critical=False)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


@cache
def authority() -> Authority:
    return Authority()


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common)])
