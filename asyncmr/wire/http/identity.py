"""A TLS identity made from a secret, so that those who share the secret need no authority to know each other.

The secret gives an Ed25519 key, and the key signs its own certificate. Such signatures are deterministic, so
every holder of the secret makes the same certificate: a server presents it, and a caller trusts no other.
"""

import hashlib
import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

# Anybody who connects sees the public key, and can try guesses of a token against it: each takes 16 MiB.
_SCRYPT_COST = {"n": 2**14, "r": 8, "p": 1}
_SALT = b"asyncmr tls identity 1"


@dataclass(frozen=True, slots=True)
class Identity:
    """Both are PEM."""

    certificate: str
    key: str = field(repr=False)

    @staticmethod
    def of_token(token: str) -> Identity:
        return Identity._of_seed(hashlib.scrypt(token.encode(), salt=_SALT, dklen=32, **_SCRYPT_COST))

    @staticmethod
    def random() -> Identity:
        return Identity._of_seed(os.urandom(32))

    @staticmethod
    def _of_seed(seed: bytes) -> Identity:
        from cryptography import x509
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
        from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

        key = Ed25519PrivateKey.from_private_bytes(seed)
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "asyncmr")])
        certificate = (
            x509.CertificateBuilder()
            .subject_name(name)
            .issuer_name(name)
            .public_key(key.public_key())
            .serial_number(1)
            # It lasts as long as the secret does, whatever the machines' clocks say.
            .not_valid_before(datetime(1970, 1, 1))
            .not_valid_after(datetime(9999, 12, 31, 23, 59, 59))
            .sign(key, None)
        )
        return Identity(
            certificate.public_bytes(Encoding.PEM).decode(),
            key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode(),
        )

    def presented(self) -> ssl.SSLContext:
        """The context of a server that has this identity."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.num_tickets = 0  # No caller resumes a session.
        with _as_path(self.certificate) as certificate, _as_path(self.key) as key:
            context.load_cert_chain(certificate, key)
        return context


def trusting_only(certificate: str) -> ssl.SSLContext:
    """The context of a caller that accepts this certificate at any address, and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.load_verify_locations(cadata=certificate)
    return context


@contextmanager
def _as_path(text: str) -> Iterator[str]:
    """`ssl` loads a key only from a path. That of a pipe keeps the key off the disk."""
    reading, writing = os.pipe()
    try:
        with open(writing, "w") as pipe:
            pipe.write(text)
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
