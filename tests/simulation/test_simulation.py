from collections import Counter

import pytest

from tests.simulation.__main__ import run_batch
from tests.simulation.graphs import SHAPE_NAMES
from tests.simulation.planted_bugs import RARE, SYMPTOMS
from tests.simulation.world import FAULT_NAMES, World


def test_every_promise_holds_under_every_fault():
    fired, failures = run_batch(range(800))
    assert failures == []
    mishaps = {"lost request", "lost reply", "repeated request", "delayed message", "failed commit"}
    outcomes = {"backup", "stale attempt", "damaged attempt", "job succeeded", "job failed", "job cancelled"}
    recovery = {"released stage", "reopened stage", "outdated stage", "mended part", "wide attempt"}
    recovery |= {"entry restored", "entry lost"}
    shapes = {f"shape {name}" for name in SHAPE_NAMES}
    assert FAULT_NAMES | mishaps | outcomes | recovery | shapes <= fired.keys()


def test_rare_races_that_a_full_run_has_found():
    """A worker that recovers while it is set aside; a heartbeat that comes late; a pause after a restart."""
    assert run_batch([46790, 49821, 60397, 86007])[1] == []


def test_a_seed_replays_event_for_event():
    traces = [], []
    for trace in traces:
        assert isinstance(World(7, trace.append).run(), Counter)
    assert traces[0] == traces[1] != []


@pytest.mark.parametrize(
    "plant", [pytest.param(plant, marks=pytest.mark.long) if plant in RARE else plant for plant in SYMPTOMS]
)
def test_a_planted_bug_is_caught(plant, monkeypatch):
    plant(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=SYMPTOMS[plant]):
        for seed in range(20_000):
            World(seed).run()
