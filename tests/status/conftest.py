import json
from types import SimpleNamespace

import pytest

from tests.fleet import Fleet
from tests.status.samples import FAILING, SKEWED, SKEWED_TEXT


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A cluster with a skewed job, and a failed one whose worker has since been killed."""
    folder = tmp_path_factory.mktemp("site")
    with Fleet(folder / "fleet") as fleet:
        fleet.start_master()
        doomed = fleet.start_worker(name="doomed")
        (folder / "in.txt").write_text(SKEWED_TEXT)

        def submit(name, source, *flags, inputs=folder / "in.txt"):
            (folder / f"{name}.py").write_text(source)
            return fleet.detach(folder / f"{name}.py", inputs, "-o", folder / name, *flags)

        failed = submit("failing", FAILING, "--maps", 1, "--max-attempts", 2)
        assert fleet.wait_for(failed).state == "failed"
        doomed.kill()
        fleet.start_worker(name="steady", slots=2)
        skewed = submit("skewed", SKEWED, "--maps", 3, "--reducers", 4, "--skip-bad-records", 5)
        assert fleet.wait_for(skewed).state == "succeeded"
        yield SimpleNamespace(
            fleet=fleet,
            url=fleet.url,
            folder=folder,
            link=fleet.master.wait_for_log(r"dashboard at (\S+)")[1],
            failed=failed,
            skewed=skewed,
            submit=submit,
            api=lambda path: json.loads(fleet.get(f"/api{path}")),
        )
