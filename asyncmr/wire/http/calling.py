"""Sends requests to the master. Each is safe to repeat, so it is sent again after a network error."""

import asyncio
import random
import ssl
from collections.abc import Callable
from ipaddress import ip_address
from itertools import count
from types import NoneType
from typing import Any, cast

import aiohttp
from yarl import URL

from asyncmr.errors import AsyncmrError, Reason, UsageError
from asyncmr.process.forks import withheld_socket
from asyncmr.wire.http.access import TOKEN_VARIABLE, Access
from asyncmr.wire.http.bodies import MESSAGE_SIZE_HEADER, Body, read_with_code
from asyncmr.wire.messages import (
    MAX_JOB_BYTES,
    PROTOCOL_HEADER,
    PROTOCOL_VERSION,
    REASON_HEADER,
    Malformed,
    unpack,
)

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError, OSError)
DEFAULT_PORT = 7420
# A large request's timeout grows by the time that it takes to send at this rate.
_SLOWEST_BYTES_PER_SECOND = 2**20
# A generator of its own: drawing from `random` would change the numbers of a driver that seeded it.
_JITTER = random.Random()
_REASONS = {401: Reason.ACCESS_DENIED, 403: Reason.ACCESS_DENIED, 404: Reason.UNKNOWN_RUN}


class Unreachable(UsageError):
    """The master did not answer in time."""

    reason = Reason.MASTER_UNREACHABLE


class Gone(AsyncmrError):
    """The master does not know the worker or the job, or not any more."""

    reason = Reason.UNKNOWN_RUN


def open_session(access: Access) -> aiohttp.ClientSession:
    """A session with no limit on connections, so that a heartbeat never waits behind a long-poll."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=access.client_tls(), socket_factory=withheld_socket),
        headers={"Authorization": f"Bearer {access.token}", PROTOCOL_HEADER: str(PROTOCOL_VERSION)},
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("User-Agent", "Accept", "Accept-Encoding"),
        read_bufsize=2**20,
        request_class=aiohttp.ClientRequest if access.in_process else _encrypted_requests(access),
    )


def _encrypted_requests(access: Access) -> type[aiohttp.ClientRequest]:
    """No request leaves in the clear. That holds for loopback too, where a tunnel may begin."""

    class EncryptedRequest(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            if url.scheme == "http":
                url, options["ssl"] = url.with_scheme("https").with_port(url.port), access.token_tls
            super().__init__(method, url, **options)

    return EncryptedRequest


def master_url(text: str) -> str:
    """A URL from what a person types: `host`, `host:port`, or the dashboard's link."""
    try:
        url = URL(text if "://" in text else f"http://{text}")
        if "://" not in text and url.explicit_port is None:
            url = url.with_port(DEFAULT_PORT)
        if url.scheme in ("http", "https") and url.host:
            return str(url.origin())
    except ValueError:
        pass
    raise UsageError(f"{text!r} is not a master's address: give one like http://127.0.0.1:{DEFAULT_PORT}")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def reason(error: BaseException) -> str:
    """A network error in a few words, for a message."""
    if isinstance(error, aiohttp.ClientConnectorError) and not isinstance(error, aiohttp.ClientSSLError):
        return error.os_error.strerror or str(error.os_error) or "the connection was closed"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "it hung up"
    return str(error) or "no answer in time"


def _is_distrust(error: Exception) -> bool:
    """Whether TLS failed for good. A server that dies during the handshake may come back."""
    was_cut = isinstance(error.__cause__, ssl.SSLEOFError | ssl.SSLSyscallError | ssl.SSLZeroReturnError)
    return isinstance(error, aiohttp.ClientSSLError) and not was_cut


class MasterLink:
    """Calls one master. `on_trouble` is called with the reason whenever a request is to be sent again."""

    def __init__(self, url: str, session: aiohttp.ClientSession, on_trouble: Callable[[str], None]) -> None:
        self.url, self.session, self._on_trouble = master_url(url), session, on_trouble
        self.timeout_seconds = 15.0

    async def call[T](
        self,
        path: str,
        message: object = None,
        answer: type[T] = NoneType,  # type: ignore[assignment]
        *,
        wait_seconds: float = 0,
        patience_seconds: float = float("inf"),
        timeout_seconds: float | None = None,
    ) -> T:
        """POST the message, or GET if there is none, and decode the reply as `answer`.

        The master may hold the request for `wait_seconds`. One try fails once the master has been silent for
        `timeout_seconds` more. Tries go on for `patience_seconds`, and then `Unreachable` is raised. With a
        patience of 0 there is only one try.
        """
        body = None if message is None else Body(message)
        silence_seconds = (
            (timeout_seconds or self.timeout_seconds)
            + wait_seconds
            + (body.size_bytes if body else 0) / _SLOWEST_BYTES_PER_SECOND
        )
        timeout = aiohttp.ClientTimeout(sock_connect=min(silence_seconds, 5), sock_read=silence_seconds)
        clock = asyncio.get_running_loop().time
        deadline = clock() + (wait_seconds + patience_seconds if patience_seconds else 0)
        for tries in count():
            try:
                return cast(T, await self._try_once(path, body, answer, timeout))
            except NETWORK_ERRORS as error:
                if _is_distrust(error):
                    is_refused = isinstance(error, aiohttp.ClientConnectorCertificateError)
                    why = Reason.ACCESS_DENIED if is_refused else Reason.MASTER_UNREACHABLE
                    raise UsageError(self._distrust(error), reason=why) from None
                # One try cannot use up a patience longer than its timeout, unless this process was
                # suspended. That is not the master's fault, so it gets another try.
                if clock() >= deadline and (tries or patience_seconds <= silence_seconds):
                    raise Unreachable(
                        f"cannot reach the master at {self.url} ({reason(error)}): check the address, "
                        "or start one with `python -m asyncmr.master`"
                    ) from None
                self._on_trouble(reason(error))
            pause_seconds = min(0.02 * 2 ** min(tries, 10), 1.0, self.timeout_seconds / 4)
            await asyncio.sleep(pause_seconds * _JITTER.uniform(0.5, 1))
        raise AssertionError

    def _distrust(self, error: Exception) -> str:
        if self.url.startswith("https:"):
            return (
                f"TLS with the master at {self.url} failed: {error}. Check --tls-ca and the names in its "
                "certificate. If it has no --tls-cert, its address starts with http://"
            )
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return (
                f"wrong token for the master at {self.url}, so nothing was sent to it: set {TOKEN_VARIABLE} "
                "to the master's. If it has a certificate of its own, its address starts with https://"
            )
        return (
            f"{self.url} does not speak TLS like an asyncmr master, so nothing was sent to it: check the "
            "address, that both run one version of asyncmr, and that a proxy between them passes TCP through"
        )

    async def _try_once(
        self, path: str, body: Body | None, answer: Any, timeout: aiohttp.ClientTimeout
    ) -> Any:
        if self.session.closed:  # A leaving worker's last requests may outlast its connections.
            raise Gone(f"the connection to the master at {self.url} is closed")
        method, data, headers = ("POST", body.data(), body.headers) if body else ("GET", None, None)
        async with self.session.request(
            method, self.url + path, data=data, headers=headers, timeout=timeout, allow_redirects=False
        ) as response:
            if message_size := response.headers.get(MESSAGE_SIZE_HEADER):
                try:
                    return await read_with_code(response.content, message_size, answer, MAX_JOB_BYTES)
                except Malformed as error:
                    raise aiohttp.ClientPayloadError(str(error)) from None
            content = await response.read()
        if response.status == 200:
            try:
                return content if answer is bytes else unpack(content, answer)
            except Malformed:
                raise UsageError(
                    f"{self.url} does not answer like an asyncmr master: check the address",
                    reason=Reason.MASTER_UNREACHABLE,
                ) from None
        text = content.decode(errors="replace")
        if response.status >= 500:
            raise aiohttp.ClientError(f"{response.status} {text:.200}")
        if response.status == 410:
            raise Gone(text)
        if response.status == 422:
            named = response.headers.get(REASON_HEADER, "")
            raise UsageError(text, reason=Reason(named) if named in Reason else None)
        raise UsageError(
            f"the master at {self.url} refused: {text:.300}", reason=_REASONS.get(response.status)
        )
