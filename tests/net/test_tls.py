import asyncio
import hashlib
import socket
import ssl

import pytest
import trustme
from aiohttp import ClientSession
from yarl import URL

from asyncmr.errors import UsageError
from asyncmr.master.server import MasterConfig, serve_master
from asyncmr.master.status.sign_in import view_key
from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import MasterLink, open_session
from asyncmr.wire.http.identity import Identity
from asyncmr.wire.http.serving import application, listening
from tests.faults.proxy import Proxy
from tests.fleet import command
from tests.worker.gated import GatedJob


@pytest.fixture
def pem(tmp_path):
    """Certificates by name, each in one file with its key."""
    ours, other = trustme.CA(), trustme.CA()
    blobs = {
        "ca": ours.cert_pem,
        "master": ours.issue_cert("127.0.0.1", "fleet.test").private_key_and_cert_chain_pem,
        "worker": ours.issue_cert("fleet.test").private_key_and_cert_chain_pem,
        "stranger": other.issue_cert("127.0.0.1", "fleet.test").private_key_and_cert_chain_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(tmp_path / f"{name}.pem")
    return {name: str(tmp_path / f"{name}.pem") for name in blobs}


@pytest.mark.long
def test_a_job_runs_with_tls_to_the_master_and_in_the_shuffle(fleet, tmp_path, pem):
    job = GatedJob(tmp_path / "job")
    fleet.env |= {"ASYNCMR_TLS_CA": pem["ca"], "ASYNCMR_TLS_NAME": "fleet.test"}
    fleet.start_master("--tls-cert", pem["master"])
    flags = ["--tls-cert", pem["worker"], "--tls-key", pem["worker"]]
    workers = [fleet.start_worker(*flags, wait=False) for _ in range(2)]
    stranger = fleet.start_worker("--tls-cert", pem["stranger"], wait=False)
    addresses = [URL(worker.wait_for_log(r"serving on (\S+)")[1]) for worker in workers]
    for url in (URL(fleet.url), *addresses):
        context = ssl.create_default_context(cafile=pem["ca"])
        with context.wrap_socket(
            socket.create_connection((url.host, url.port)), server_hostname="fleet.test"
        ):
            assert url.scheme == "https"
    assert stranger.process.wait(60) == 2
    assert "CERTIFICATE_VERIFY_FAILED" in stranger.log

    client = fleet.spawn("client", command("run", *job.arguments, "--master", fleet.url))
    job.wait_for_starts(2)  # One on each worker, so every reducer has to fetch from the other.
    job.open_gate()
    assert client.process.wait(120) == 0, client.log
    job.check_output()
    assert len(job.starts()) == job.maps


@pytest.mark.long
def test_a_tls_proxy_may_stand_before_a_master_that_has_no_certificate(fleet, tmp_path, pem):
    job = GatedJob(tmp_path / "job")
    job.open_gate()
    fleet.env["ASYNCMR_TLS_CA"] = pem["ca"]
    fleet.start_master()
    with Proxy(lambda path: None, tls=Access("token", pem["master"]).server_tls()) as proxy:
        proxy.target, fleet.url = fleet.url, proxy.url
        fleet.start_worker()
        done = fleet.cli("run", *job.arguments)
    assert done.returncode == 0, done.stderr
    job.check_output()


@pytest.mark.parametrize(
    ("certificate", "trusts", "name", "scheme", "error"),
    [
        ("master", True, None, "https", None),
        ("worker", True, "fleet.test", "https", None),
        ("worker", True, None, "https", "mismatch"),
        ("master", True, "other.test", "https", "mismatch"),
        ("stranger", True, "fleet.test", "https", "CERTIFICATE_VERIFY_FAILED"),
        ("master", False, None, "https", "--tls-ca"),
        ("master", False, "fleet.test", "https", "--tls-ca"),
        ("master", True, None, "http", "starts with https://"),
        (None, True, None, "https", "starts with http://"),
        (None, False, None, "http", None),
    ],
)
async def test_a_caller_checks_the_certificate(pem, certificate, trusts, name, scheme, error):
    server = Access("token", pem.get(certificate))
    caller = Access("token", tls_ca=pem["ca"] if trusts else None, tls_name=name)
    async with (
        listening(application(server, identity=lambda: ""), "127.0.0.1", 0, server) as port,
        open_session(caller) as session,
    ):
        link = MasterLink(f"{scheme}://127.0.0.1:{port}", session, print)
        asking = link.call("/healthz", answer=bytes, patience_seconds=0)
        if error:
            with pytest.raises(UsageError, match=error):
                await asking
        else:
            assert await asking == b"ok"


def test_files_that_do_not_load_are_named(pem, tmp_path):
    with pytest.raises(UsageError, match=r"certificate .*master\.pem with the key in .*worker\.pem"):
        Access("token", pem["master"], pem["worker"]).server_tls()
    with pytest.raises(UsageError, match=r"authority .*absent"):
        Access("token", tls_ca=f"{tmp_path}/absent").client_tls()
    with pytest.raises(UsageError, match="--tls-key needs --tls-cert"):
        Access("token", tls_key=pem["master"])


async def health_of(port, token="token"):
    async with open_session(Access(token)) as session:
        link = MasterLink(f"http://127.0.0.1:{port}", session, print)
        return await link.call("/healthz", answer=bytes, patience_seconds=0)


async def test_a_server_with_another_token_is_sent_nothing():
    heard = []

    async def listen(reader, writer):
        heard.append(await reader.readline())
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
        writer.close()

    async with await asyncio.start_server(listen, "127.0.0.1", ssl=Access("other").server_tls()) as server:
        port = server.sockets[0].getsockname()[1]
        with pytest.raises(UsageError, match=r"wrong token .* set ASYNCMR_TOKEN"):
            await health_of(port)
        assert await health_of(port, "other") == b"ok"
    assert heard == [b"GET /healthz HTTP/1.1\r\n"]  # From the second caller.


@pytest.mark.parametrize(
    ("reply", "error"), [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak TLS"), (b"", "cannot reach")]
)
async def test_a_caller_never_falls_back_to_plain_http(reply, error):
    heard = []

    async def listen(reader, writer):
        heard.append(await reader.read(2**16))
        writer.write(reply)
        writer.close()

    async with await asyncio.start_server(listen, "127.0.0.1") as server:
        with pytest.raises(UsageError, match=error):
            await health_of(server.sockets[0].getsockname()[1])
    assert [data[:2] for data in heard] == [b"\x16\x03"] and b"token" not in heard[0]


async def test_one_port_takes_tls_and_plain_probes_while_another_caller_is_silent():
    access = Access("token")
    async with listening(application(access, str), "localhost", 0, access) as port, ClientSession() as plain:
        with socket.create_connection(("127.0.0.1", port)):
            assert await health_of(port) == b"ok"
            assert await (await plain.get(f"http://127.0.0.1:{port}/healthz")).read() == b"ok"


def test_the_identity_of_a_token_stays_the_same():
    """Or machines with different releases of the libraries would not know each other."""
    certificate = Identity.of_token("token").certificate
    assert hashlib.sha256(certificate.encode()).hexdigest()[:16] == "259debc25f1c5b9c"


async def test_a_page_that_came_in_the_clear_takes_the_key_and_not_the_token(monkeypatch):
    monkeypatch.setattr("aiohttp.web.Request.remote", "192.0.2.1")
    ready = asyncio.Future()
    master = asyncio.create_task(serve_master(MasterConfig(Access("secret"), None), ready.set_result))
    async with ClientSession(await ready) as browser:

        async def sign_in(key, **headers):
            return await browser.post(
                "/status/sign-in", data={"key": key}, headers=headers, allow_redirects=False
            )

        assert "never paste the token" in await (await browser.get("/status")).text()
        assert (await sign_in("secret")).status == 401
        assert (await sign_in(view_key("secret"))).status == 303
        assert (await sign_in("secret", **{"X-Forwarded-Proto": "https"})).status == 303
    master.cancel()
    await asyncio.wait([master])
