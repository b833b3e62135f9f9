import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.master.status.pages import page
from asyncmr.master.status.rates import Rates
from asyncmr.master.status.statistics_cache import StatisticsCache
from asyncmr.master.status.timeline import MAX_BARS, MAX_LANES
from asyncmr.master.status.workers import workers_document
from tests.status.stage import MB, Stage


@given(st.lists(st.tuples(st.floats(0, 1e5), st.floats(0, 1e5), st.integers(0, 10**9)), min_size=1))
def test_rates_keep_every_byte_in_few_bins(transfers):
    rates = Rates()
    for one, other, size_bytes in transfers:
        rates.add("input", min(one, other), max(one, other), size_bytes)
    per_second = rates.bytes_per_second(3e5)["input"]
    assert len(per_second) <= 128
    assert sum(per_second) * rates.bin_seconds == pytest.approx(sum(each[2] for each in transfers))


def test_quartiles_are_exact_however_often_they_are_read():
    stage, seconds = Stage(), random.Random(1).sample(range(1, 102), 101)
    stage.submit(maps=101, reducers=0)
    stage.finish_all("map", 200, lambda it: stage.document() and {"seconds": seconds[it.task.number]})
    phase = stage.document()["phases"]["map"]
    assert phase["quartile_seconds"] == [1, 26, 51, 76, 101]
    assert phase["slowest"] == f"map-{seconds.index(101)}-1"


def test_a_map_that_runs_again_counts_once_and_keeps_both_attempts():
    stage = Stage(workers=2, slots=1)
    stage.submit(maps=4, reducers=1)
    first = stage.running("map")[0]
    stage.finish(first)
    assert stage.document()["data"]["input"]["bytes"] == MB
    stage.decide(stage.scheduler.leave, first.worker)
    stage.finish_all("map")
    data = stage.document()["data"]
    assert data["input"]["bytes"] == data["shuffle"]["bytes"] == 4 * MB
    assert [each.number for each in stage.statistics.attempts_at(first.task)] == [1, 2]
    assert stage.findings()["lost"]["title"] == "Worker w0: 1 finished map task ran again for lost output"


@pytest.mark.parametrize("workers", [1, 40])
def test_a_page_stays_small_and_its_timeline_loses_no_attempt(workers):
    stage, chance = Stage(workers), random.Random(2)
    stage.submit(maps=4000, reducers=0)

    def fields(attempt):
        fails = attempt.number == 1 and chance.random() < 0.3
        return {"verdict": "lost" if fails else "done", "slot": chance.randrange(2)}

    stage.finish_all("map", 0.01, fields)
    document = stage.document()
    bars = [bar for lane in document["timeline"] for bar in lane["bars"]]
    drawn = {(lane["worker"], lane["slot"]) for lane in document["timeline"]}
    history = [each for each in stage.job.history if (each.worker, each.outcome.slot) in drawn]
    assert len(drawn) == min(2 * workers, MAX_LANES)
    assert len(bars) <= MAX_BARS
    assert sum(bar["attempts"] for bar in bars) == len(history)
    failed = sum(bar["attempts"] for bar in bars if bar["kind"] == "failed")
    assert failed == sum(each.outcome.verdict == "lost" for each in history) > 0
    drawn_seconds = sum(bar["end"] - bar["start"] for bar in bars if bar["kind"] == "failed")
    assert drawn_seconds <= sum(it.outcome.seconds for it in history if it.outcome.verdict == "lost") + 1e-6
    assert len(page("job", now=stage.now, job=document, form_proof="").body) < 500_000


async def test_a_long_history_is_read_in_slices_with_the_master_served_between():
    stage, cache = Stage(), StatisticsCache()
    stage.submit(maps=2000, reducers=0)
    stage.finish_all("map")
    assert 0 < (await cache.read(stage.job, patience_seconds=0)).seen < 2000
    served = []
    asyncio.get_running_loop().call_soon(lambda: served.append(cache.backlog(stage.job)))
    assert (await cache.read(stage.job)).seen == 2000
    assert served[0] > 0


def test_time_left_follows_running_tasks_and_then_the_pace_of_finished_ones():
    stage = Stage(slots=1)
    stage.submit(maps=30, reducers=0)
    assert stage.document()["phase_seconds_left"] is None
    stage.now += 1
    stage.advance(stage.running("map")[0], fraction=0.5, seconds=1, recent_rate=0.5)
    assert stage.document()["phase_seconds_left"] == pytest.approx(59)
    for number in range(10):
        stage.now += 2 if number else 1
        stage.finish(stage.running("map")[0])
    assert stage.document()["phase_seconds_left"] == pytest.approx(40)
    assert stage.document()["outlook"] == "about 40.0 s left in map"


def test_waiting_tasks_are_those_that_a_new_slot_could_run():
    stage = Stage(slots=1)
    stage.submit(maps=3, reducers=6)

    def waiting():
        return workers_document(stage.scheduler, stage.now)["waiting_tasks"]

    assert waiting() == 2  # The reducers have nothing to run on yet.
    stage.finish_all("map")
    first, *others = stage.running("reduce")
    stage.advance(first)
    for attempt in others:
        stage.advance(attempt, "queued")
    assert waiting() == 5
    stage.finish_all("reduce")
    assert waiting() == 0
