"""User code that is slow, written in C or raises StopIteration is neither cut short nor taken for ours."""

import asyncio
import operator
from collections import deque

import numpy as np
import pyarrow as pa
import pytest

import asyncmr as mr
from asyncmr import columns
from asyncmr.columns import frames
from asyncmr.task.attempt import RunningAttempt
from asyncmr.task.spool import Spool


def listed(key, values):
    yield key, list(values)


def stop():
    raise StopIteration


class StopsLoading:
    def __reduce__(self):
        return stop, ()


class StopsDumping:
    def __reduce__(self):
        stop()


class NeedsTwo(Exception):
    def __init__(self, first, second):
        super().__init__(first)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (mr.Job(map=lambda _: [(1, [1]), (1, StopsLoading())], reduce=listed), "cannot be unpickled"),
        (mr.Job(map=lambda _: [(1, (2, NeedsTwo(3, 4)))], reduce=listed), "(?s)unpickled.*'second'"),
        (mr.Job(map_batches=lambda _: [[1], StopsDumping()]), "cannot be pickled"),
        (mr.Job(reduce=listed, sort_values=operator.itemgetter(3)), r"on the value: \(1, 2\)\nIndexError"),
        (mr.Job(reduce=listed, sort_values=lambda _: stop()), r"(?s)on the value: \(1, 2\).*StopIteration"),
        (mr.Job(reduce=listed, partition=operator.mod), "on the key: 'a'\nTypeError"),
        (mr.Job(reduce=listed, partition=lambda *_: stop()), "(?s)on the key: 'a'.*StopIteration"),
    ],
)
def test_a_failure_is_the_users_and_loses_nothing_in_silence(job, message):
    with pytest.raises(mr.JobFailed, match=message) as failure:
        mr.testing.run(job, ["ab"] if job.map_batches else [("a", (1, 2))])
    assert "fault in asyncmr" not in str(failure.value)


def test_a_map_split_in_c_may_fail_after_its_last_record():
    with pytest.raises(mr.JobFailed, match=r"failed\nTypeError: '<' not supported[^\n]*$"):
        mr.testing.run(mr.Job(map_split=sorted), [1, "a"], maps=1)


def test_a_value_cannot_end_a_spool():
    with pytest.raises(RuntimeError):
        list(Spool([1, StopsLoading(), 2]))


def test_a_key_may_have_more_digits_than_python_prints():
    assert mr.testing.run(mr.Job(reduce=mr.count), [(10**5000, 1)]) == [(10**5000, 1)]


@pytest.mark.parametrize(
    ("given", "values"),
    [
        (np.array([b"a\0b", b"c"]), [b"a\0b", b"c"]),
        (np.array(["a\0b", "c"]), ["a\0b", "c"]),
        (deque([1, 1.5]), [1, 1.5]),
        (pa.table({"a": pa.array(["x", "y"], pa.string_view())}), [{"a": "x"}, {"a": "y"}]),
    ],
)
def test_what_arrow_would_change_or_refuse_arrives_as_it_was(given, values):
    job = mr.Job(map_batches=lambda _: ([1, 1], given), reduce=listed)
    assert repr(mr.testing.run(job, [0], reducers=2)) == repr([(1, values)])


def three(_):
    return [(0, 1), (0, 2), (0, 3)]


def slow_jobs(pause):
    """Each calls `pause` three times within one record, key or block."""

    def yielding(*_):
        for number in range(3):
            pause()
            yield 0, number

    def reading(key, values):
        yield key, sum(pause() for _ in values)

    async def yielding_async(*_):
        for pair in yielding():
            await asyncio.sleep(0)
            yield pair

    async def reading_async(key, values):
        return list(reading(key, values))

    return {
        "map": mr.Job(map=yielding, reduce=mr.sum),
        "map only": mr.Job(map=yielding),
        "async map": mr.Job(map=yielding_async),
        "partition": mr.Job(map=three, reduce=listed, partition=lambda *_: pause()),
        "sort_values": mr.Job(map=three, reduce=listed, sort_values=lambda _: pause()),
        "combine": mr.Job(map=three, combine=reading, reduce=listed),
        "reduce that reads": mr.Job(map=three, reduce=reading),
        "reduce that yields": mr.Job(map=three, reduce=yielding),
        "async reduce": mr.Job(map=three, reduce=reading_async),
    }


@pytest.mark.parametrize("name", slow_jobs(None))
def test_a_slow_function_shows_progress_at_each_step(name, monkeypatch):
    attempts, markers, create = [], [], RunningAttempt.__init__
    monkeypatch.setattr(
        RunningAttempt, "__init__", lambda self, *given: attempts.append(self) or create(self, *given)
    )
    mr.testing.run(slow_jobs(lambda: markers.append(repr(attempts[-1].marker())) or 0)[name], [0], reducers=1)
    assert len(set(markers)) == len(markers) == 3


def test_a_map_split_knows_its_path_before_the_first_record():
    (path,) = mr.testing.run(mr.Job(map_split=lambda _: [mr.current_task().path]), [0])
    assert path.endswith("records-0")


def test_an_exit_from_an_async_map_is_blamed_on_its_own_record():
    async def leaving(number):
        if number == 1:
            raise SystemExit(3)

    with pytest.raises(mr.JobFailed, match="record 2: 1\n"):
        mr.testing.run(mr.Job(map=leaving), range(1000), maps=1)


def test_a_row_of_a_table_does_not_carry_a_whole_dictionary():
    names = [f"{number:0100}" for number in range(1000)]
    coded = pa.array([*names, None]).dictionary_encode()
    lists = pa.ListArray.from_arrays(range(len(coded) + 1), coded)
    row = columns.from_arrow(pa.table({"name": coded, "names": lists}))[-2:]
    assert columns.to_python(row) == [{"name": name, "names": [name]} for name in (names[-1], None)]
    assert frames.dumps([row]).size < 2000
