"""A worker's address changes in the middle of a job. test_joining.py runs this in a network namespace."""

import sys
from pathlib import Path

from tests.fleet import Fleet
from tests.net.hosts import HUB, host, make_hub
from tests.worker.gated import GatedJob


def main(folder):
    make_hub()
    job = GatedJob(folder, ungated=2)
    with Fleet(folder / "fleet") as fleet, host(2) as machine:
        # So long that only the worker itself can notice.
        fleet.start_master("--host", HUB, worker_timeout=600)
        command = [sys.executable, "-m", "asyncmr.worker", "--master", fleet.url, "--slots", 1]
        worker = fleet.spawn("moving", [*machine.enter, *command])
        worker.wait_for_log(r"serving on http://10\.77\.0\.2:")
        name = fleet.detach(*job.arguments)
        job.wait_for_starts(3)
        machine.move_to(3)
        worker.wait_for_log(r"serving on http://10\.77\.0\.3:")
        job.open_gate()
        assert fleet.wait_for(name).state == "succeeded"
        job.check_output()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
