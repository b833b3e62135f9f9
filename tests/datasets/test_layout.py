"""How many tasks the stages of a dataset's plan get."""

import asyncmr as mr
from asyncmr.api.dataset_plan import plan_of_datasets
from asyncmr.plan.layout import Planner
from asyncmr.plan.options import Options

SLOTS = 4


def sparse_file(path, megabytes):
    with open(path, "wb") as file:
        file.truncate(megabytes * 2**20)
    return mr.read(path, mr.lines())


def tasks(dataset, **keywords):
    """Those of each stage that reads or gives records."""
    options = Options(**keywords)
    stages = Planner(plan_of_datasets({"": dataset}, "", options, "")[0], options, SLOTS).lay_out().stages
    return [stage.tasks for stage in stages if stage.counted]


def test_the_stages_of_a_loop_do_not_grow(tmp_path):
    ranks = links = sparse_file(tmp_path / "links", 100).map(str.split)
    for _ in range(200):
        ranks = links.join(ranks, 0).map(max).group_by(0).sum(1)
    assert tasks(ranks) == [8] * 201 + [SLOTS]
    assert tasks(ranks, maps=5, reducers=3) == [5] + [3] * 201
    assert ranks.explain().count("as the left side") == 1


def test_what_follows_a_limit_is_sized_by_the_limit(tmp_path):
    assert tasks(sparse_file(tmp_path / "in", 1000).limit(10).shuffle())[-3:] == [1, 1, 1]


def test_a_limit_reads_in_growing_waves(tmp_path):
    assert tasks(sparse_file(tmp_path / "small", 1000).limit(10)) == [1, 16, 1]
    assert tasks(sparse_file(tmp_path / "large", 20_000).limit(10)) == [1, 12, 148, 1]


def test_a_shuffle_after_a_repartition_keeps_the_slots_busy(tmp_path):
    (tmp_path / "in").write_text("a\n")
    assert tasks(mr.read(tmp_path / "in").repartition(50).distinct())[-2:] == [50, SLOTS]
    assert tasks(mr.read(tmp_path / "in").repartition(50).distinct(), reducers=2)[-2:] == [50, 2]


def test_a_task_gets_no_more_items_than_a_slot_can_hold():
    assert tasks(mr.items(range(20))) == [SLOTS]
    assert tasks(mr.items(bytes([number]) * 2**20 for number in range(60)))[0] >= 60 / 8
