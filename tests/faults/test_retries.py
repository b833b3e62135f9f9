"""A retry runs as fast as a first attempt, gives the same bytes, and repeats no more than it has to."""

import asyncio
import json
import os
import signal
from collections import Counter
from pathlib import Path

import pytest

import asyncmr as mr
from tests.faults.case import Case
from tests.fleet import output_lines


def die_once(trail, name="death"):
    if trail.is_first(name):
        os.kill(os.getpid(), signal.SIGKILL)


def test_after_a_slot_dies_map_batches_still_gets_whole_batches(steady, case):
    trail = case.trail

    def sizes(batch):
        die_once(trail)
        return [len(batch)]

    case.start(steady, 1, 0, job=mr.Job(map_batches=sizes)).future.result(120)
    assert output_lines(case.out) == ["100"] and not trail.is_first("death")


def test_after_a_slot_dies_async_calls_still_run_side_by_side(steady, case):
    trail, everybody = case.trail, mr.per_slot(lambda: asyncio.Barrier(10))

    async def meet(line):
        die_once(trail)
        mr.increment("mapped")
        await asyncio.wait_for(everybody().wait(), 30)
        return [line]

    case.start(steady, 1, 0, job=mr.Job(map=meet), max_attempts=2).check()
    assert not trail.is_first("death")


@pytest.mark.parametrize("form", ["map_batches", "async"])
def test_a_record_that_crashes_again_and_again_is_named(form, steady, case):
    async def later(line):
        await asyncio.sleep(0)
        return os.abort() if line == "000042" else [line]

    batched = mr.Job(map_batches=lambda lines: os.abort() if "000042" in lines.to_pylist() else lines)
    error = case.start(steady, 1, 0, job=mr.Job(map=later) if form == "async" else batched).error()
    assert "record 43: '000042'" in error and "SIGABRT" in error


@pytest.mark.long
@pytest.mark.parametrize("flags", [{}, {"skip_bad_records": 1}])
def test_a_float_sum_gives_the_same_bytes_when_its_slots_die(flags, steady, tmp_path):
    def output(name, deaths):
        case = Case(tmp_path / name)
        trail = case.trail

        class Dying(mr.Writer):
            def write(self, records, file):
                for death in range(deaths):
                    die_once(trail, f"death {death}")
                file.write(repr(list(records)).encode())

        job = mr.Job(map=lambda line: [(0, 1 / (3 + int(line)))], reduce=mr.sum, write=Dying())
        case.start(steady, 40, 1, job=job, **flags if deaths else {}).future.result(120)
        assert trail.is_first("death 1") == (deaths == 0)
        return (case.out / "part-00000").read_bytes()

    assert output("calm", 0) == output("stormy", 2)


def counting_jobs(log):
    """Jobs that count and yield something for the line 000042 before they fail on it."""

    def passing(line):
        with open(log, "a") as file:
            print(line, file=file)
        mr.increment("seen")
        yield line
        if line == "000042":
            raise ValueError("bad")

    async def later(line):
        await asyncio.sleep(0)
        return list(passing(line))

    return {
        "map": mr.Job(map=passing),
        "async map": mr.Job(map=later),
        "reduce": mr.Job(map=lambda line: [(line, 1)], reduce=lambda key, _: passing(key)),
    }


@pytest.mark.parametrize("kind", counting_jobs(None))
def test_one_bad_record_in_a_hundred_costs_one_more_call(kind, steady, case, tmp_path):
    job = counting_jobs(tmp_path / "calls")[kind]
    result = case.start(steady, 1, int(bool(job.reduce)), job=job, skip_bad_records=1).future.result(120)
    assert output_lines(case.out) == [line for line in case.ids if line != "000042"]
    assert Counter((tmp_path / "calls").read_text().split()) == Counter([*case.ids, "000042"])
    assert (result.counters["seen"], result.counters["skipped_records"]) == (99, 1)


def test_a_bad_row_is_found_in_its_batch_by_halving():
    calls = []

    def inverse(numbers):
        calls.append(len(numbers))
        mr.increment("rows", len(numbers))
        return [1 / number for number in numbers.to_pylist()]

    output = mr.testing.run(mr.Job(map_batches=inverse), range(-500, 500), maps=1, skip_bad_records=1)
    assert output == [1 / number for number in range(-500, 500) if number] and len(calls) < 30
    assert (output.counters["rows"], output.counters["skipped_records"]) == (999, 1)


def test_what_a_bad_record_has_let_out_is_taken_back():
    def leaky(number):
        yield [number]
        Path(mr.current_task().folder, str(number)).touch()
        yield [1 // (number - 2)]

    output = mr.testing.run(mr.Job(map=leaky), [1, 2, 3], skip_bad_records=1)
    assert output == [[1], [-1], [3], [1]] and output.counters["skipped_records"] == 1


def test_a_record_that_its_call_changed_before_a_passing_fault_is_read_anew(tmp_path):
    faults = [OSError("a passing fault")]

    def doubled(row):
        row["n"] *= 2
        if row["n"] == 4 and faults:
            raise faults.pop()
        yield row["n"]

    (tmp_path / "in").write_text('{"n": 1}\n{"n": 2}\n')
    job = mr.Job(map=doubled, read=mr.jsonl())
    result = mr.run(job, tmp_path / "in", tmp_path / "out", sequential=True, skip_bad_records=5)
    assert (list(result.records()), result.counters["skipped_records"], faults) == (["2", "4"], 0, [])


def test_a_key_that_a_built_in_reducer_cannot_fold_is_skipped():
    pairs = [("a", 1), ("b", "text"), ("c", 2), ("a", 3)]
    output = mr.testing.run(mr.Job(reduce=mr.max), [*pairs, ("b", 1)], maps=5, skip_bad_records=1)
    assert (output, output.counters["skipped_records"]) == ([("a", 3), ("c", 2)], 1)


MALFORMED = b'{"n": 1}\n{"n": \n{"n": 0}\n{"n": "\xff"}\n{"n": 4}\n'


@pytest.mark.long
@pytest.mark.parametrize("form", ["map", "map_batches", "map_split"])
def test_malformed_input_is_skipped_and_listed_with_the_other_bad_records(form, steady, tmp_path):
    (tmp_path / "in").write_bytes(MALFORMED)
    functions = {
        "map": lambda row: [4 // row["n"]],
        "map_batches": lambda rows: [4 // n for n in rows["n"].to_pylist()],
        "map_split": lambda rows: (4 // row["n"] for row in rows),
    }
    job = mr.Job(read=mr.jsonl(), **{form: functions[form]})
    result = steady.submit(job, tmp_path / "in", tmp_path / "out", skip_bad_records=3).result(120)
    listed = list(map(json.loads, (tmp_path / "out/_skipped.jsonl").read_text().splitlines()))
    assert output_lines(tmp_path / "out") == ["4", "1"] and result.counters["skipped_records"] == 3
    assert [row["position"].rpartition(", ")[2] for row in listed] == ["line 2", "line 3", "line 4"]
    assert "JSON" in listed[0]["traceback"] and "ZeroDivisionError" in listed[1]["traceback"]
    for limit in (1, 2):
        error = steady.submit(job, tmp_path / "in", tmp_path / "less", skip_bad_records=limit).exception(120)
        assert f"more bad records than the {limit} allowed" in str(error)


def test_a_mistyped_import_is_tried_once_on_each_worker(steady, case):
    def mistyped(task):
        import no_such_modul  # noqa: F401

    assert "cannot import no_such_modul" in case.start(steady, 1, 0, mistyped, max_attempts=1).error()
    assert sorted(mark.worker for mark in case.trail.marks()) == ["w0", "w1"]


@pytest.mark.long
def test_an_attempt_that_hangs_on_its_last_record_gets_a_backup(steady, case):
    trail = case.trail

    def hanging(line):
        if line == "000199" and trail.is_first("hang"):
            trail.hold("never")
        mr.increment("mapped")
        yield line

    case.start(steady, 2, 0, job=mr.Job(map=hanging), no_backups=False).check()
    assert not trail.is_first("hang")


def test_sampling_that_fails_for_a_moment_is_tried_again(steady, case):
    def keyed(line):
        if mr.current_task().attempt == 1:
            raise OSError("a passing fault")
        yield line, line

    job = mr.Job(map=keyed, reduce=mr.values, partition=mr.by_range)
    result = case.start(steady, 4, 4, job=job).future.result(120)
    assert output_lines(case.out) == case.ids
    assert max(len(Path(part).read_text().split()) for part in result.files) < len(case.ids) / 2
