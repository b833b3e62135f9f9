"""Plans of very many stages, and four workers that take them through the real scheduler."""

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.stages import Edge, StageSpec
from asyncmr.wire.workers import Join, Report
from tests.master.specs import graph_spec

_TASKS = 2

# Each shape gives, for each stage, the stages that it reads.


def chain(count):
    return [[], *([source] for source in range(count - 1))]


def side_by_side(count):
    return [[number - 1] if number % 2 else [] for number in range(count)]


def one_read_by_all(count):
    return [[], *[[0]] * (count - 1)]


def all_read_by_one(count):
    return [*[[]] * (count - 1), list(range(count - 1))]


SHAPES = [chain, side_by_side, one_read_by_all, all_read_by_one]


def run_plan(sources):
    stages = [
        StageSpec(f"s{number}", _TASKS, tuple(Edge(source, _TASKS) for source in each))
        for number, each in enumerate(sources)
    ]
    scheduler = Scheduler(15, 1, 0.0)
    for name in "abcd":
        scheduler.join(Join(name, name, f"http://{name}", 1, "3"), 0.0)
    scheduler.submit(graph_spec("long", stages), 0.0)
    job = scheduler.jobs["long"]
    while job.state == "running":
        attempt = next(each for each in job.running.values() if each.task.stage.supply == "all")
        outcome = Outcome("done", digest=1, input_digest=attempt.task.stage.input_digest)
        scheduler.report(Report(attempt.worker, 0, attempt.id, outcome), 0.0)
        views.orders(scheduler, attempt.worker, scheduler.workers[attempt.worker].version - 1)
    assert (job.state, len(job.history)) == ("committing", _TASKS * len(stages))
