"""The shared secret, and the certificates that protect it on the wire."""

import os
import secrets
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from asyncmr.errors import Reason, UsageError
from asyncmr.wire.http.identity import Identity, trusting_only
from asyncmr.wire.http.secrecy import TOKEN_VARIABLE as TOKEN_VARIABLE


@dataclass(frozen=True)
class Access:
    """A server at `http://` has the token's identity, and one at `https://` the user's certificate.

    tls_cert, tls_key  that certificate, for a server
    tls_ca, tls_name   the authority that a caller trusts for it, and the name it must bear at any address
    in_process         servers and callers are all in this process, on loopback, so nothing is encrypted
    """

    token: str = field(repr=False)
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None
    tls_name: str | None = None
    in_process: bool = False

    def __post_init__(self) -> None:
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise UsageError(
                f"{TOKEN_VARIABLE} must be printable ASCII, such as `openssl rand -hex 32` gives"
            )
        if self.tls_key and not self.tls_cert:
            raise UsageError("--tls-key needs --tls-cert")

    @property
    def scheme(self) -> str:
        return "https" if self.tls_cert else "http"

    def admits(self, token: str) -> bool:
        return secrets.compare_digest(token.encode(errors="surrogatepass"), self.token.encode())

    @cached_property
    def _identity(self) -> Identity:
        return Identity.of_token(self.token)

    @cached_property
    def token_tls(self) -> ssl.SSLContext:
        """For a caller of an `http://` address."""
        return trusting_only(self._identity.certificate)

    def server_tls(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None if self.in_process else self._identity.presented()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(self.tls_cert, self.tls_key, password="")
        except OSError as error:
            raise UsageError(
                f"cannot load the certificate {self.tls_cert} with the key in "
                f"{self.tls_key or 'the same file'} ({error.strerror}): both must be PEM, and not encrypted"
            ) from error
        return context

    def client_tls(self) -> ssl.SSLContext | bool:
        """For a caller of an `https://` address."""
        if not (self.tls_ca or self.tls_name):
            return True
        context = _ClientContext(ssl.PROTOCOL_TLS_CLIENT)
        context.expected_name = self.tls_name
        try:
            if self.tls_ca:
                context.load_verify_locations(self.tls_ca)
            else:
                context.load_default_certs()
        except OSError as error:
            raise UsageError(f"cannot load the certificate authority {self.tls_ca}: {error}") from error
        return context


class _ClientContext(ssl.SSLContext):
    """Checks a certificate against a fixed name, since a container's address is not known in advance."""

    expected_name: str | None = None

    def wrap_bio(self, *streams: Any, **options: Any) -> ssl.SSLObject:
        if self.expected_name:
            options["server_hostname"] = self.expected_name
        return super().wrap_bio(*streams, **options)


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")) / "asyncmr"


def new_token() -> str:
    return secrets.token_hex(24)


def find_token() -> str | None:
    """From the environment, or else from the file of a master that this user started here."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    path = state_home() / "token"
    try:
        if token := path.read_text(errors="replace").strip():
            return token
        problem: str | None = "it is empty"
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        problem = error.strerror
    raise UsageError(f"cannot read the token in {path} ({problem}): delete it, or set {TOKEN_VARIABLE}")


def require_token() -> str:
    if token := find_token():
        return token
    raise UsageError(
        f"no token: set {TOKEN_VARIABLE} to the master's, or start a master as this user first",
        reason=Reason.ACCESS_DENIED,
    )


def find_or_make_token() -> str:
    """The file is linked into place whole, so two masters that start at once agree on one token."""
    if find_token() is None:
        try:
            state_home().mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=state_home()) as file, suppress(FileExistsError):
                print(new_token(), file=file, flush=True)
                os.fsync(file.fileno())
                os.link(file.name, state_home() / "token")
        except OSError as error:
            raise UsageError(
                f"cannot keep a token in {state_home()} ({error.strerror}): set {TOKEN_VARIABLE}"
            ) from error
    return require_token()
