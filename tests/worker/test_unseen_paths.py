"""A worker whose mount namespace has an empty disk where the others have a shared folder."""

import subprocess
import sys

import pytest

from tests.worker.gated import GatedJob

_HIDING = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']


def start_blind_worker(fleet, hidden):
    hidden.mkdir(exist_ok=True)
    if subprocess.run(["env", *_HIDING, hidden, "true"], capture_output=True).returncode:
        pytest.skip("cannot make a mount namespace")
    fleet.start_master()
    flags = ["--master", fleet.url, "--name", "blind", "--slots", 1]
    worker = fleet.spawn("blind", [*_HIDING, hidden, sys.executable, "-m", "asyncmr.worker", *flags])
    worker.wait_for_log("joined")
    return worker


@pytest.mark.long
@pytest.mark.parametrize("side", ["input", "output"])
def test_the_worker_and_the_path_are_named_and_another_worker_steps_in(fleet, tmp_path, side):
    job = GatedJob(tmp_path, ungated=4)
    job.output = tmp_path / "results/out"
    blind = start_blind_worker(fleet, job.input if side == "input" else job.output.parent)
    done = fleet.cli("run", *job.arguments)
    assert done.returncode == 1
    assert f"On the worker blind: cannot see the {side} {getattr(job, side)}" in done.stderr
    assert not job.output.exists()

    fleet.start_worker()
    failures = blind.log.count("cannot see")
    done = fleet.cli("run", *job.arguments)
    assert done.returncode == 0, done.stderr
    assert blind.log.count("cannot see") > failures
    job.check_output()
