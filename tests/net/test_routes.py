"""Every route of a real master and worker, against callers with no token and with bad requests."""

import asyncio
import gzip
import http.client
import random
import re
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
import pytest
from aiohttp import web
from msgspec.structs import replace
from yarl import URL

import asyncmr as mr
from asyncmr.master.status.sign_in import SIGN_IN_PATH, view_key
from asyncmr.wire.http.access import Access
from asyncmr.wire.jobs import Code
from asyncmr.wire.messages import MAX_JOB_BYTES, MAX_REQUEST_BYTES, PROTOCOL_HEADER, PYTHON_VERSION, pack
from asyncmr.wire.workers import Fetch, Join
from tests.fleet import TOKEN, Fleet
from tests.master.specs import job_spec
from tests.worker.gated import GatedJob

AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def routers(tmp_path_factory):
    """The method and path pattern of each route, from the applications that an embedded cluster serves."""
    apps, runner = [], web.AppRunner

    async def start_and_stop():
        async with mr.Cluster.local(slots=1):
            pass

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASYNCMR_SCRATCH_DIR", str(tmp_path_factory.mktemp("scratch")))
        patch.setattr(web, "AppRunner", lambda app, **options: apps.append(app) or runner(app, **options))
        asyncio.run(start_and_stop())
    master, worker = (
        [(each.method, each.resource.canonical) for each in app.router.routes()] for app in apps
    )
    assert {("POST", "/v1/jobs"), ("GET", "/metrics"), ("GET", "/status")} <= set(master)
    assert ("POST", "/v1/shuffle") in worker
    return {"master": master, "worker": worker}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A fleet in the middle of a job, which must come to no harm from anything in this module."""
    folder = tmp_path_factory.mktemp("busy")
    job = GatedJob(folder, ungated=1)
    with Fleet(folder / "fleet") as fleet:
        fleet.start(workers=1, worker_timeout=120)
        fleet.job = fleet.detach(*job.arguments, "--max-attempts", 1)
        fleet.urls = {"master": fleet.url, "worker": fleet.workers[0].wait_for_log(r"serving on (\S+)")[1]}
        job.wait_for_starts(2)
        yield fleet
        job.open_gate()
        assert fleet.wait_for(fleet.job).state == "succeeded"
        job.check_output()
        assert len(job.starts()) == job.maps
        assert "Traceback" not in fleet.master.log + fleet.workers[0].log


def send(url, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection(URL(url).host, URL(url).port, timeout=60)) as connection:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def filled(pattern, job):
    return re.sub(r"\{\w+\}", "0", pattern.replace("{job}", job))


def message_routes(routers, busy):
    for server, routes in routers.items():
        for method, path in routes:
            if method == "POST" and path.startswith("/v1/") and "{" not in path:
                yield busy.urls[server], path


@pytest.mark.parametrize("server", ["master", "worker"])
def test_every_route_but_healthz_refuses_a_caller_without_the_token(routers, busy, server):
    wrong = ["", "Bearer ", "Bearer wrong", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}x", "Bearer \xff", TOKEN]
    for method, pattern in routers[server]:
        for headers in [{}, *({"Authorization": each} for each in wrong)]:
            status, body = send(busy.urls[server], method, filled(pattern, busy.job), None, headers)
            assert status == (200 if pattern == "/healthz" else 401), (method, pattern, headers)
            assert b"gated_job" not in body


def test_only_the_right_secret_signs_in(busy):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert send(busy.url, "POST", SIGN_IN_PATH, "key=wrong", form)[0] == 401
    assert send(busy.url, "POST", SIGN_IN_PATH, f"key={TOKEN}", form)[0] == 303
    assert send(busy.url, "POST", SIGN_IN_PATH, "key=" + "x" * 100_000, form)[0] == 413


def test_the_dashboards_key_opens_no_route_of_the_protocol(routers, busy):
    headers = {"Authorization": f"Bearer {view_key(TOKEN)}"}
    assert send(busy.url, "GET", "/metrics", None, headers)[0] == 200
    for server, routes in routers.items():
        for method, pattern in [route for route in routes if route[1].startswith("/v1/")]:
            path = filled(pattern, busy.job)
            for spelling in (path, path.replace("/v1/", "/%761/"), f"/healthz/..{path}", f"/.{path}"):
                assert send(busy.urls[server], method, spelling, None, headers)[0] in (401, 403, 404), (
                    spelling
                )


def test_malformed_bodies_get_a_400(routers, busy):
    chance = random.Random(7)
    join = pack(Join("w", "w", "", 1, PYTHON_VERSION))
    wrong_types = dict.fromkeys(["id", "worker", "client", "job"], 1.5)
    bodies = [b"", b"{}", b"\xc1", join[:-3], join + b"\0", b"\x91" * 50_000, b"\xdd\xff\xff\xff\xff"]
    bodies += [*map(msgpack.packb, (None, [], {}, {1: 2}, wrong_types, msgpack.ExtType(1, b"")))]
    bodies += [b"\x81\xa2id\xa3\xed\xa0\x80", b"\x81\xa3\xed\xa0\x80\x01"]  # A lone surrogate.
    bodies += [chance.randbytes(size) for size in (1, 10, 1000)]
    for url, path in message_routes(routers, busy):
        for body in bodies:
            assert send(url, "POST", path, body, AUTHORIZED)[0] == 400, (path, body[:30])


def test_a_compressed_body_is_not_unpacked(busy):
    fetch = pack(Fetch(busy.job, 0, ()))
    assert send(busy.urls["worker"], "POST", "/v1/shuffle", fetch, AUTHORIZED)[0] == 200
    headers = AUTHORIZED | {"Content-Encoding": "gzip"}
    assert send(busy.urls["worker"], "POST", "/v1/shuffle", gzip.compress(fetch), headers)[0] == 400


def test_an_oversized_body_gets_a_413_before_it_is_sent(routers, busy):
    for url, path in message_routes(routers, busy):
        size = 1 + (MAX_JOB_BYTES if path == "/v1/jobs" else MAX_REQUEST_BYTES)
        assert send(url, "POST", path, None, AUTHORIZED | {"Content-Length": str(size)})[0] == 413, path


def test_an_oversized_body_of_unstated_length_gets_a_413(busy):
    chunks = [bytes(2**20)] * (MAX_REQUEST_BYTES // 2**20 + 1)
    assert send(busy.url, "POST", "/v1/report", iter(chunks), AUTHORIZED)[0] == 413


def test_odd_names_and_numbers_get_a_4xx(routers, busy):
    for method, pattern in [route for route in routers["master"] if "{" in route[1]]:
        for name in ("%00", "%ff", "..%2f..", "9" * 5000):
            path = re.sub(r"\{\w+\}", name, pattern)
            assert 400 <= send(busy.url, method, path, None, AUTHORIZED)[0] < 500, path[:80]
    assert send(busy.url, "GET", f"/v1/jobs/{busy.job}?wait_ms=-1", None, AUTHORIZED)[0] == 400
    assert send(busy.url, "GET", "/healthz", None, {PROTOCOL_HEADER: "\xff"})[0] == 409
    for address in ("", "not a url", "http://[", "file:///"):
        join = pack(Join("w", "w", address, 1, PYTHON_VERSION))
        assert send(busy.url, "POST", "/v1/join", join, AUTHORIZED)[0] in (400, 422), address


@pytest.mark.parametrize("server", ["master", "worker"])
def test_broken_http_gets_a_400(busy, server):
    url = URL(busy.urls[server])
    for request in (b"\x00\x03\x01 nonsense\r\n\r\n", b"GET / HTTP/1.1\r\nA: " + b"a" * 9000 + b"\r\n\r\n"):
        with socket.create_connection((url.host, url.port), timeout=60) as connection:
            connection.sendall(request)
            assert b" 400 " in connection.recv(100)


def test_the_check_of_a_joining_address_does_not_carry_the_token(busy):
    with socket.create_server(("127.0.0.1", 0)) as stranger, ThreadPoolExecutor() as threads:
        join = Join("w", "w", f"http://127.0.0.1:{stranger.getsockname()[1]}", 1, PYTHON_VERSION)
        answer = threads.submit(send, busy.url, "POST", "/v1/join", pack(join), AUTHORIZED)
        with Access(TOKEN).server_tls().wrap_socket(stranger.accept()[0], server_side=True) as connection:
            request = connection.recv(4096)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        status, error = answer.result()
    assert (status, b"something else answers there" in error) == (422, True)
    assert request.startswith(b"GET /healthz")
    assert TOKEN.encode() not in request


def test_a_code_bundle_over_the_limit_gets_a_413(fleet, tmp_path):
    code = (
        "import runpy, asyncmr.wire.messages as wire; wire.MAX_CODE_BYTES = 1000; "
        "runpy.run_module('asyncmr.master', run_name='__main__')"
    )
    master = fleet.spawn(
        "master", [sys.executable, "-c", code, "--port", 0, "--state-dir", tmp_path / "state"]
    )
    url = master.wait_for_log(r"listening on (\S+)")[1]
    for size, status in ((501, 413), (500, 200)):
        bundle = Code(bytes(500), {"file": bytes(size)}, "digest", PYTHON_VERSION)
        spec = replace(job_spec("job", 1, 1, output=f"{tmp_path}/out"), code=bundle)
        assert send(url, "POST", "/v1/jobs", pack(spec), AUTHORIZED)[0] == status
        assert (tmp_path / "out").exists() == (status == 200)
