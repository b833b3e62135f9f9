import re
from urllib.parse import urlsplit

import aiohttp
import pytest

from asyncmr.master.status.sign_in import view_key
from tests.fleet import TOKEN

KEY = view_key(TOKEN)


@pytest.fixture
async def ask(site):
    async with aiohttp.ClientSession(site.url, cookie_jar=aiohttp.DummyCookieJar()) as session:

        async def request(path, method="GET", **options):
            async with session.request(method, path, allow_redirects=False, **options) as response:
                response.content_text = await response.text()
                return response

        yield request


@pytest.fixture
async def cookie(ask):
    return {"Cookie": (await ask(f"/status?key={KEY}")).headers["Set-Cookie"].partition(";")[0]}


async def test_nothing_but_health_is_open(site, ask):
    job = f"/jobs/{site.failed}"
    pages = ["/", "/status", "/status/sign-in", "/status/style.css", "/status?key=é", f"/status{job}/report"]
    for path in [*pages, "/metrics", f"/metrics?key={KEY}", "/api/jobs", "/api/workers", f"/api{job}", "/x"]:
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            response = await ask(path, headers=headers)
            assert response.status == 401, path
            assert "cannot take" not in response.content_text
    assert (await ask(f"/status{job}/cancel", "POST")).status == 401
    assert (await ask("/healthz")).status == 200


async def test_the_printed_link_trades_its_key_for_a_cookie_and_neither_has_the_token(site, ask):
    response = await ask(f"/status?{urlsplit(site.link).query}")
    assert (response.status, response.headers["Location"]) == (303, "./status")
    assert re.search(r"HttpOnly.*SameSite=Lax", response.headers["Set-Cookie"])
    by_token = await ask("/status/sign-in", "POST", data={"key": TOKEN})
    assert by_token.headers["Set-Cookie"] == response.headers["Set-Cookie"]
    assert TOKEN not in response.headers["Set-Cookie"] + site.fleet.master.log


async def test_the_key_views_but_does_not_reach_the_protocol(site, ask, cookie):
    for headers in (cookie, {"Authorization": f"Bearer {KEY}"}):
        for path in ("/status", "/api/jobs", "/metrics"):
            assert (await ask(path, headers=headers)).status == 200
        assert (await ask(f"/v1/jobs/{site.skewed}", headers=headers)).status == 401
        assert (await ask("/v1/jobs", "POST", headers=headers)).status == 401


@pytest.mark.parametrize("target", ["//127.0.0.1:1/status", "http://127.0.0.1:1", "/status\r\nX: y", ""])
async def test_signing_in_leads_only_to_the_dashboard(ask, target):
    response = await ask("/status/sign-in", "POST", data={"key": KEY, "next": target})
    assert response.headers["Location"] == "../status"


async def test_a_form_that_makes_no_sense_is_refused(ask):
    for kind in ("application/x-www-form-urlencoded", "multipart/form-data", "text/plain"):
        response = await ask("/status/sign-in", "POST", data=b"key=\xff", headers={"Content-Type": kind})
        assert response.status == 401


async def test_a_cookie_alone_cannot_cancel(site, ask, cookie):
    for data in (None, {"proof": ""}, {"proof": KEY}):
        response = await ask(f"/status/jobs/{site.skewed}/cancel", "POST", headers=cookie, data=data)
        assert response.status == 403


async def test_the_cookies_of_earlier_masters_do_not_pile_up(ask):
    earlier = "; ".join(["other=1", *(f"asyncmr-{number}=x" for number in range(22))])
    response = await ask(f"/status?key={KEY}", headers={"Cookie": earlier})
    assert [name for name, cookie in response.cookies.items() if not cookie.value] == [
        "asyncmr-0",
        "asyncmr-1",
    ]
