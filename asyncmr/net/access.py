"""The shared secret, and the certificates that protect it on the wire."""

import os
import secrets
import ssl
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from asyncmr.errors import UsageError

TOKEN_VARIABLE = "ASYNCMR_TOKEN"


@dataclass(frozen=True, slots=True)
class Access:
    """`tls_cert` and `tls_key` make a server speak TLS; `tls_ca` is whom a client trusts."""

    token: str = field(repr=False)
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_ca: str | None = None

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
        return secrets.compare_digest(token.encode(errors="replace"), self.token.encode())

    def server_tls(self) -> ssl.SSLContext | None:
        if not self.tls_cert:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(self.tls_cert, self.tls_key)
        except OSError as error:
            raise UsageError(f"cannot load the certificate {self.tls_cert} and its key: {error}") from error
        return context

    def client_tls(self) -> ssl.SSLContext | bool:
        try:
            return ssl.create_default_context(cafile=self.tls_ca) if self.tls_ca else True
        except OSError as error:
            raise UsageError(f"cannot load the certificate authority {self.tls_ca}: {error}") from error


def state_home() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "asyncmr"


def new_token() -> str:
    return secrets.token_hex(24)


def find_token() -> str | None:
    """From the environment, or else from the file of a master that this user started here."""
    if token := os.environ.get(TOKEN_VARIABLE, "").strip():
        return token
    with suppress(FileNotFoundError):
        return (state_home() / "token").read_text().strip()
    return None


def require_token() -> str:
    if token := find_token():
        return token
    raise UsageError(f"no token: set {TOKEN_VARIABLE} to the master's, or start a master as this user first")


def find_or_make_token() -> str:
    if find_token() is None:
        try:
            state_home().mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=state_home()) as file, suppress(FileExistsError):
                print(new_token(), file=file, flush=True)
                os.link(file.name, state_home() / "token")
        except OSError as error:
            raise UsageError(
                f"cannot keep a token in {state_home()} ({error.strerror}): set {TOKEN_VARIABLE}"
            ) from error
    return require_token()
