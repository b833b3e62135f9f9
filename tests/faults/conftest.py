import pytest

from tests.faults.case import Case
from tests.fleet import Fleet


@pytest.fixture
def case(tmp_path):
    return Case(tmp_path / "case")


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """Two workers of one slot, for tests that harm no daemon."""
    with Fleet(tmp_path_factory.mktemp("steady") / "fleet") as fleet:
        yield fleet.start(workers=2, worker_timeout=60)
        assert "is lost" not in fleet.master.log
        assert all(worker.process.poll() is None for worker in fleet.workers)
