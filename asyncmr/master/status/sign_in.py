"""Lets a browser in with the dashboard's key. That is derived from the token, and cannot submit jobs."""

import hmac
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from asyncmr.wire.http.access import Access
from asyncmr.wire.http.serving import is_encrypted, is_private, refusal

SIGN_IN_PATH = "/status/sign-in"

_COOKIE_PREFIX = "asyncmr-"
_COOKIE_SECONDS = 30 * 24 * 3600
# Every embedded run is a new master on the same host, and too many cookies overflow a request's head.
_KEPT_COOKIES = 20


def view_key(token: str) -> str:
    return _derive(token, "asyncmr dashboard")


def link(url: str, token: str) -> str:
    """The address that signs a browser in."""
    return f"{url}/status?key={view_key(token)}"


class SignIn:
    """`form` renders the sign-in page, given where it leads, whether a wrong key was tried, and whether it
    takes the token too. A page that came in the clear does not: the browser would send the token that way.
    """

    def __init__(self, access: Access, form: Callable[[str, bool, bool], web.Response]) -> None:
        self._access, self._form, self._key = access, form, view_key(access.token)
        # A host's ports share their cookies, so each master needs a name of its own.
        self._cookie = _COOKIE_PREFIX + _derive(access.token, "asyncmr cookie")[:8]
        # For the same reason SameSite is not enough: a form proves that it came from one of our pages.
        self.form_proof = _derive(access.token, "asyncmr form")

    async def gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Decide on a request that lacks the token."""
        is_page = request.path in ("/", "/status") or request.path.startswith("/status/")
        if request.path == SIGN_IN_PATH and request.method == "POST":
            target = await _field(request, "next")
            return self._sign_in(request, (await _field(request, "key")).strip(), target)
        if is_page and request.method == "GET" and "key" in request.query:
            target = str(request.rel_url.without_query_params("key"))
            return self._sign_in(request, request.query["key"], target)
        bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if not (_same(bearer, self._key) or _same(request.cookies.get(self._cookie, ""), self._key)):
            if is_page and request.method == "GET":
                return self._form(str(request.rel_url), False, is_private(request))
            raise refusal()
        if request.method not in ("GET", "HEAD") and not _same(
            await _field(request, "proof"), self.form_proof
        ):
            raise web.HTTPForbidden(text="this request did not come from the dashboard: reload its page")
        return await handler(request)

    def _sign_in(self, request: web.Request, secret: str, target: str) -> web.Response:
        is_ours = target.startswith("/status") and target.isascii() and target.isprintable()
        target = target if is_ours and target != SIGN_IN_PATH else "/status"
        takes_token = is_private(request)
        if not (_same(secret, self._key) or (takes_token and self._access.admits(secret))):
            return self._form(target, True, takes_token)
        response = web.Response(status=303, headers={"Location": target, "Cache-Control": "no-store"})
        ours = [name for name in request.cookies if name.startswith(_COOKIE_PREFIX) and name != self._cookie]
        for name in ours[:-_KEPT_COOKIES]:  # A browser lists its oldest first.
            response.del_cookie(name)
        secure = is_encrypted(request)
        response.set_cookie(
            self._cookie, self._key, max_age=_COOKIE_SECONDS, httponly=True, samesite="Lax", secure=secure
        )
        return response


async def _field(request: web.Request, name: str) -> str:
    if request.content_type != "application/x-www-form-urlencoded":
        return ""
    try:
        return str((await request.post()).get(name, ""))
    except ValueError, LookupError:  # Bytes that are not in the charset, or a charset that is none.
        return ""


def _derive(token: str, purpose: str) -> str:
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()[:32]


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
