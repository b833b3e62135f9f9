"""Shared by the master's and the workers' servers: the token check, size limits and error replies."""

import errno
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import cast

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from asyncmr.errors import UsageError
from asyncmr.wire.http.accepting import Acceptor, bind
from asyncmr.wire.http.access import TOKEN_VARIABLE, Access
from asyncmr.wire.http.bodies import MESSAGE_SIZE_HEADER, Body, read_with_code
from asyncmr.wire.http.calling import is_loopback
from asyncmr.wire.messages import (
    MAX_REQUEST_BYTES,
    PROTOCOL_HEADER,
    PROTOCOL_VERSION,
    REASON_HEADER,
    Malformed,
    unpack,
)

Middleware = Callable[[web.Request, Handler], Awaitable[web.StreamResponse]]


_log = logging.getLogger("asyncmr.net")
# Anybody can send broken HTTP. It gets a 400, and must not fill the log with tracebacks.
_log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


def has_token(request: web.Request, access: Access) -> bool:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    return scheme.lower() == "bearer" and access.admits(token)


def is_private(request: web.Request) -> bool:
    """Whether the request came over TLS, perhaps that of a proxy, or from this machine."""
    return is_encrypted(request) or is_loopback(request.remote or "")


def is_encrypted(request: web.Request) -> bool:
    return request.secure or request.headers.get("X-Forwarded-Proto") == "https"


def refusal() -> web.HTTPUnauthorized:
    text = f"wrong or missing token: set {TOKEN_VARIABLE} to the master's"
    return web.HTTPUnauthorized(text=text, headers={"WWW-Authenticate": "Bearer"})


def application(
    access: Access, identity: Callable[[], str], otherwise: Middleware | None = None
) -> web.Application:
    """Only `/healthz` is open. A request with no token goes to `otherwise`, unless it is for `/v1/`."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        internal = request.path.startswith("/v1/")
        if request.path != "/healthz" and not has_token(request, access):
            if internal or otherwise is None:
                raise refusal()
            return await otherwise(request, handler)
        theirs = request.headers.get(PROTOCOL_HEADER, str(PROTOCOL_VERSION))
        if theirs != str(PROTOCOL_VERSION):
            raise web.HTTPConflict(
                text=f"it speaks protocol {PROTOCOL_VERSION} and the caller protocol {theirs[:20]!a}: "
                "install one version of asyncmr on every machine"
            )
        try:
            return await handler(request)
        except UsageError as error:
            raise web.HTTPUnprocessableEntity(
                text=_sendable(error), headers={REASON_HEADER: error.reason}
            ) from None

    async def health(_: web.Request) -> web.Response:
        return web.Response(text=f"ok {identity()}".strip())

    app = web.Application(middlewares=[guard], client_max_size=64 * 1024)
    app.router.add_get("/healthz", health)
    return app


async def receive[T](request: web.Request, kind: type[T], limit_bytes: int = MAX_REQUEST_BYTES) -> T:
    if (request.content_length or 0) > limit_bytes:
        raise web.HTTPRequestEntityTooLarge(limit_bytes, request.content_length or 0)
    try:
        if message_size := request.headers.get(MESSAGE_SIZE_HEADER):
            return cast(T, await read_with_code(request.content, message_size, kind, limit_bytes))
        return unpack(await request.clone(client_max_size=limit_bytes).read(), kind)
    except (Malformed, web.RequestPayloadError) as error:
        raise web.HTTPBadRequest(text=f"not a {kind.__name__} message: {_sendable(error):.200}") from None


def _sendable(error: Exception) -> str:
    """The error's text as valid UTF-8. It may quote a file name with lone surrogates."""
    return str(error).encode(errors="replace").decode()


def reply(message: object) -> web.Response:
    body = Body(message)
    return web.Response(body=body.data(), headers=body.headers)


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, access: Access) -> AsyncIterator[int]:
    """Serve the app while the block runs. Gives the port, which the system picks if `port` is 0."""
    assert is_loopback(host) or not access.in_process
    # A handler whose client has left is cancelled, or every abandoned long-poll would stay.
    runner = web.AppRunner(
        app,
        logger=_log,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.01,
        auto_decompress=False,  # A small body could unpack to any size.
    )
    await runner.setup()
    try:
        assert runner.server
        # Probes and browsers cannot know the token's identity. With the user's certificate, they need not.
        acceptor = Acceptor(runner.server, access.server_tls(), allows_plain=not access.tls_cert)
        try:
            listeners = bind(host, port)
        except (OSError, UnicodeError) as error:
            flag = "--port" if getattr(error, "errno", 0) in (errno.EADDRINUSE, errno.EACCES) else "--host"
            raise UsageError(f"cannot listen on {host}:{port} ({error}): give another {flag}") from error
        async with acceptor.accepting(listeners):
            yield listeners[0].getsockname()[1]
    finally:
        await runner.cleanup()


def url_of(access: Access, host: str, port: int) -> str:
    return f"{access.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
