"""Requests that go astray, and ports that are shut."""

import signal
from collections import Counter
from contextlib import ExitStack

import pytest

from asyncmr.wire.http.access import Access
from tests.faults.case import Case
from tests.faults.proxy import Proxy
from tests.fleet import TOKEN

REQUESTS = {
    *("join", "lease", "heartbeat", "report", "complain", "leave", "brief", "locations", "shuffle"),
    *("presence", "jobs", "status", "cancel", "hold", "end"),
}


class _ClusterProxy(Proxy):
    """It holds the token, so that it can see each request."""

    def __init__(self, *arguments):
        super().__init__(*arguments, tls=Access(TOKEN).server_tls())

    def __enter__(self):
        super().__enter__()
        self.url = self.url.replace("https:", "http:")
        return self


@pytest.fixture
def proxy():
    with ExitStack() as proxies:
        yield lambda *arguments: proxies.enter_context(_ClusterProxy(*arguments))


def start_behind(proxy, fleet, rule):
    """A worker whose peers reach it through a proxy, on the same port of another loopback address."""
    front = proxy(lambda path: rule(path) if path == "/v1/shuffle" else None, "127.0.0.2")
    front.target = f"http://127.0.0.3:{front.port}"
    fleet.start_worker("--host", "127.0.0.3", "--advertise", "127.0.0.2", "--port", front.port)
    return front.url


@pytest.mark.parametrize("fate", ["drop", "ignore"])
@pytest.mark.long
def test_the_maps_of_a_worker_whose_shuffle_port_is_blocked_run_elsewhere(fate, proxy, fleet, case):
    fleet.start(workers=1, worker_timeout=3)
    address = start_behind(proxy, fleet, lambda path: fate)
    case.start(fleet, 4, 4).check()
    assert f"cannot fetch map output from {address}" in fleet.workers[0].log
    last = {mark.number: mark.worker for mark in case.trail.marks(phase="map")}
    assert set(last.values()) == {"w0"} and case.trail.marks(phase="map", worker="w1")


@pytest.mark.parametrize("fate", ["drop", "drop reply", "repeat", "delay"])
@pytest.mark.long
def test_every_kind_of_request_may_go_astray(fate, proxy, fleet, case, tmp_path):
    seen = Counter()

    def every_third(path):
        kind = "status" if path.count("/") == 3 else path.rpartition("/")[2]
        seen[kind] += 1
        return fate if seen[kind] % 3 == 1 else None

    fleet.start_master()
    front = proxy(every_third)
    front.target, fleet.url = fleet.url, front.url
    start_behind(proxy, fleet, every_third)
    start_behind(proxy, fleet, lambda path: "drop")  # So that there is something to complain of.
    trail = case.trail
    case.start(fleet, 2, 2, lambda task: trail.hold()).started(2)
    trail.open()
    case.check()
    held = Case(tmp_path / "held")
    trail = held.trail
    held.start(fleet, 1, 1, lambda task: trail.hold())
    assert fleet.cli("cancel", held.started()[0].job).returncode == 0
    assert "cancelled" in held.error()
    fleet.workers[0].signal(signal.SIGTERM)
    fleet.master.wait_for_log("w0 left")
    assert seen.keys() == REQUESTS and "is lost" not in fleet.master.log
