import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from asyncmr.wire.http.access import Access
from asyncmr.wire.http.calling import Gone
from asyncmr.wire.messages import PROTOCOL_VERSION, PYTHON_VERSION
from asyncmr.worker.membership import Membership
from asyncmr.worker.server import Worker, WorkerConfig
from tests.fleet import ROOT, TOKEN, Fleet
from tests.net.hosts import can_make_hosts
from tests.worker.gated import GatedJob


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """A master that gets no job."""
    with Fleet(tmp_path_factory.mktemp("idle") / "fleet") as fleet:
        fleet.start_master()
        yield fleet


def refusal(worker):
    assert worker.process.wait(60) == 2, worker.log
    assert "Traceback" not in worker.log
    return worker.log


@pytest.mark.long
def test_a_worker_starts_before_its_master_and_both_find_the_token_file(fleet, tmp_path):
    del fleet.env["ASYNCMR_TOKEN"]
    fleet.env["XDG_STATE_HOME"] = str(tmp_path / "home")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        fleet.url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        first = fleet.start_worker(wait=False)
        first.wait_for_log("waiting for a master on this machine")
    fleet.start_master()
    first.wait_for_log(r"joined .* serving on http://127\.0\.0\.1:\d+")
    token = tmp_path / "home/asyncmr/token"
    assert token.stat().st_mode & 0o777 == 0o600
    assert token.read_text().strip() not in fleet.master.log + first.log

    fleet.master.kill()
    second = fleet.start_worker(wait=False)
    second.wait_for_log("waiting for the master at")
    fleet.start_master()
    second.wait_for_log("joined")


def test_a_worker_that_waits_for_its_master_is_healthy_and_ends_on_sigterm(fleet):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        fleet.url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        worker = fleet.start_worker("--grace", 600, wait=False)
        worker.wait_for_log("waiting for the master at")
        (listener,) = [each for each in worker_sockets(worker) if each.status == "LISTEN"]
        fleet.url = f"http://{listener.laddr.ip}:{listener.laddr.port}"
        assert listener.laddr.ip == "127.0.0.1"
        assert fleet.get("/healthz").startswith(b"ok")
        worker.signal(signal.SIGTERM)
        assert worker.process.wait(60) == 0
    assert not list(worker.scratch.iterdir())


def worker_sockets(worker):
    return psutil.Process(worker.process.pid).net_connections()


@pytest.mark.long
def test_a_worker_set_up_by_variables_joins_in_the_middle_of_a_job_and_logs_json(fleet, tmp_path):
    job = GatedJob(tmp_path)
    fleet.start(workers=1)
    name = fleet.detach(*job.arguments)
    job.wait_for_starts(1)
    variables = {
        "ASYNCMR_MASTER": fleet.url,
        "ASYNCMR_SLOTS": "2",
        "ASYNCMR_NAME": "late",
        "ASYNCMR_LOG_FORMAT": "json",
        "ASYNCMR_SCRATCH_DIR": str(tmp_path / "late"),
        # What Kubernetes adds for Services called asyncmr-master and asyncmr.
        "ASYNCMR_MASTER_PORT": "tcp://127.0.0.1:7420",
        "ASYNCMR_MASTER_SERVICE_HOST": "127.0.0.1",
        "ASYNCMR_PORT": "tcp://127.0.0.1:7420",
    }
    late = fleet.spawn("late", [sys.executable, "-m", "asyncmr.worker"], env=variables)
    job.wait_for_starts(3)
    job.open_gate()
    assert fleet.wait_for(name).state == "succeeded"
    job.check_output()

    entries = [json.loads(line) for line in late.log.splitlines()]
    assert any(re.search("as late, .* with 2 slots", entry["message"]) for entry in entries)
    done = [entry for entry in entries if entry.get("task", "").startswith("map-")]
    assert len(done) >= 2
    assert {(entry["job"], entry["attempt"], entry["level"]) for entry in done} == {(name, 1, "info")}
    assert re.search(rf"INFO job={name} task=map-\d attempt=1 done", fleet.workers[0].log)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_an_address_that_the_master_cannot_reach_is_named(idle):
    worker = idle.start_worker("--host", "127.0.0.1", "--advertise", "127.0.0.2", name="hidden", wait=False)
    assert re.search(r"cannot reach the worker hidden at http://127.0.0.2:\d+ .*--advertise", refusal(worker))


def test_a_wrong_token_is_refused(idle):
    assert "ASYNCMR_TOKEN" in refusal(idle.start_worker(wait=False, env={"ASYNCMR_TOKEN": "another"}))


@pytest.mark.parametrize(
    ("constant", "theirs", "ours"),
    [("PROTOCOL_VERSION", 9999, f"protocol {PROTOCOL_VERSION}"), ("PYTHON_VERSION", "2.7", PYTHON_VERSION)],
)
def test_another_version_is_refused_by_name(idle, constant, theirs, ours):
    code = (
        f"import runpy, asyncmr.wire.messages as wire; wire.{constant} = {theirs!r}; "
        "runpy.run_module('asyncmr.worker', run_name='__main__')"
    )
    arguments = [sys.executable, "-c", code, "--master", idle.url, "--scratch-dir", idle.folder / "other"]
    error = refusal(idle.spawn("other", arguments)).replace(idle.url, "")
    assert str(theirs) in error
    assert ours in error


async def test_a_worker_that_is_given_up_just_as_it_is_cancelled_does_not_join_again(
    idle, monkeypatch, tmp_path
):
    joins = []

    async def run(_):
        if len(joins) > 1:
            raise AssertionError("it joined again")
        async with asyncio.TaskGroup():
            serving.cancel()
            try:
                await asyncio.Event().wait()
            finally:
                raise Gone

    monkeypatch.setattr(Membership, "run", run)
    worker = Worker(WorkerConfig(idle.url, Access(TOKEN), str(tmp_path), slots=1), SimpleNamespace(gpus=()))
    serving = asyncio.ensure_future(worker.serve(lambda: joins.append(None)))
    with pytest.raises(asyncio.CancelledError):
        await serving
    assert len(joins) == 1


@pytest.mark.long
def test_a_worker_follows_its_machine_to_another_address(tmp_path):
    """As a container does that is put back on its network."""
    if not can_make_hosts():
        pytest.skip("cannot make network namespaces: needs root and iproute2")
    scenario = ["unshare", "--net", sys.executable, "-m", "tests.worker.moving", tmp_path]
    done = subprocess.run(scenario, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
