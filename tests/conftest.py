import csv
import random
import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from asyncmr.process.inherited import randomness
from tests.fleet import Fleet

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

# A shell ignores Ctrl-C in a background command, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def default_csv_field_limit():
    """Reading CSV raises this limit for the whole process, and a step's fingerprint includes it."""
    before = csv.field_size_limit()
    yield
    csv.field_size_limit(before)


@pytest.fixture(autouse=True)
def unseeded_generators():
    """A generator that an earlier test has seeded would count in a step's fingerprint."""
    random.setstate(randomness._Unseeded.state)
    np.random.set_bit_generator(np.random.MT19937())


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path_factory):
    """No test sees the user's master, token or scratch folders."""
    for name in ("ASYNCMR_MASTER", "ASYNCMR_TOKEN", "ASYNCMR_TLS_CA"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))
    monkeypatch.setenv("ASYNCMR_ENVIRONMENTS_DIR", str(tmp_path_factory.getbasetemp() / "environments"))
    monkeypatch.setenv("ASYNCMR_SCRATCH_DIR", str(tmp_path_factory.getbasetemp() / "scratch"))


@pytest.fixture
def fleet(tmp_path):
    """Real master and worker processes, none started yet."""
    with Fleet(tmp_path / "fleet") as processes:
        yield processes
