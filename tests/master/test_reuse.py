"""A job whose stages a cache holds. The simulator has these races on random graphs."""

import pytest
from msgspec.structs import replace

from asyncmr.master.journal import Journal
from asyncmr.master.scheduler import reuse, views
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.caching import CachePlace, InputCaching, StageCaching
from asyncmr.wire.jobs import Settings
from asyncmr.wire.messages import pack
from asyncmr.wire.stages import LOOKUP, Edge, StageSpec, TaskInput
from tests.master.driver import Driver
from tests.master.specs import graph_spec

KEPT = Outcome("done", digest=1, input_digest=1, counters={"n": 1}, reused=True, entry=("key", "id"))


def with_two_of_three_stages_found(journal):
    cluster, stages = Driver(journal), []
    for number, name in enumerate("abc"):
        edges = (Edge(number - 1, 1),) if number else ()
        stages.append(StageSpec(name, 1, edges, caching=StageCaching("code", label=name, why="it changed")))
    inputs = [[TaskInput(b"", 1, "/in", caching=InputCaching("files", 2))], [], [], []]
    stages.append(StageSpec(LOOKUP, 1, counted=False))
    cluster.join("w", slots=4)
    cluster.event("submit", graph_spec("job", stages, inputs, settings=Settings(cache=CachePlace("/cache"))))
    (lookup,) = cluster.attempts("w")
    cluster.finish(lookup, summary=pack([(0, 0, replace(KEPT, input_digest=0)), (1, 0, KEPT)]))
    return cluster


@pytest.fixture
def cluster():
    return with_two_of_three_stages_found(Journal(None))


def test_only_the_files_that_a_later_stage_reads_are_restored(cluster):
    (attempt,) = cluster.attempts("w")
    order = views.assignment(attempt)
    assert (order.spec.name, order.spec.edges, order.entry) == ("b", (), ("key", "id"))
    cluster.finish(attempt, reused=True)
    cluster.finish(cluster.lease("w", "c"))
    assert (cluster.job.state, cluster.job.final_counters()["n"]) == ("committing", 3)
    assert reuse.account(cluster.job) == "a: 2 files reused; b: reused; c: it changed"


def test_a_stage_whose_entry_has_gone_runs_on_the_restored_files_of_its_source(cluster):
    cluster.finish(cluster.lease("w", "b"), "withdrawn", why_not_reused="gone")
    assert cluster.lease("w", "a").entry
    cluster.finish(cluster.lease("w", "a"), reused=True)
    assert views.assignment(cluster.lease("w", "b")).spec.edges
    cluster.finish_all()
    assert (cluster.job.state, cluster.job.final_counters()["n"]) == ("committing", 3)
