"""Whom a failure in a pipeline is put down to, and what `skip_bad_records` leaves out."""

import asyncio
import json
import os
import sys
from functools import partial
from itertools import islice

import pytest

import asyncmr as mr
from asyncmr.api.cluster import run_here
from tests.datasets.running import computed
from tests.user import running  # noqa: F401

WORDS = [str(n) for n in range(40)]
BAD = "13"  # The second word of line 7.


@pytest.fixture
def words(tmp_path):
    (tmp_path / "in.txt").write_text("".join(f"{n} {n + 1}\n" for n in range(0, 40, 2)))
    return mr.read(tmp_path / "in.txt").flat_map(str.split)


def operators(judge):
    """Each passes on all the words, counts them, and lets `judge` see each."""

    def one(word):
        mr.increment("seen")
        judge(word)
        return word

    def yielding(word):
        yield word
        one(word)

    async def later(word):
        await asyncio.sleep(0)
        return one(word)

    async def yielding_later(word):
        yield word
        await later(word)

    def all_of(words):
        for word in words:
            yield from yielding(word)

    return {
        "map": lambda words: words.map(one),
        "filter": lambda words: words.filter(one),
        "flat_map": lambda words: words.flat_map(yielding),
        "flat_map of a list": lambda words: words.flat_map(lambda word: [one(word)]),
        "flat_map of an iterator": lambda words: words.flat_map(lambda word: map(str, yielding(word))),
        "split": lambda words: mr.Dataset.union(*words.split(one)),
        "map that awaits": lambda words: words.map(later, concurrency=3),
        "flat_map that awaits": lambda words: words.flat_map(yielding_later),
        "map_split": lambda words: words.map_split(all_of),
        "map_batches": lambda words: words.map_batches(
            lambda batch: [one(each) for each in batch], 4, "list"
        ),
    }


KINDS = list(operators(None))


def raising(error, word):
    if word == BAD:
        raise error


def failure_of(what, **keywords):
    with pytest.raises(mr.JobFailed) as failure:
        computed(what, maps=1, **keywords)
    return str(failure.value)


async def outcome_on(cluster, dataset, folder, limit=5):
    result = await cluster.compute(dataset.to(mr.pairs()), folder, maps=1, skip_bad_records=limit)
    listed = (
        (folder / "_skipped.jsonl").read_text().splitlines() if result.counters["skipped_records"] else []
    )
    return list(result.records()), result.counters, list(map(json.loads, listed))


def outcome(dataset, folder, limit=5):
    async def compute():
        async with mr.Cluster.sequential() as cluster:
            return await outcome_on(cluster, dataset, folder, limit)

    return run_here(compute())


@pytest.mark.parametrize("error", [ValueError, StopIteration])
@pytest.mark.parametrize("kind", KINDS)
def test_a_failure_names_the_operator_its_record_and_the_input_line(words, kind, error):
    failing = operators(partial(raising, error("no good")))[kind](words.map(str.strip))
    message = failure_of(failing.map(str.upper).map_split(list))
    headline = message.splitlines()[0]
    assert f"in.txt, line 7, in {kind.split()[0]}(" in headline
    assert ") at test_failures.py, line " in headline
    assert repr("12" if kind == "map_batches" else BAD) in message
    assert f"{error.__name__}: no good" in message
    assert "--skip-bad-records" in message
    assert "asyncmr/task" not in message


@pytest.mark.parametrize("kind", KINDS)
def test_a_bad_record_is_left_out_at_its_operator_alone(words, tmp_path, kind):
    def counted(word):
        mr.increment("before")
        return word

    dataset = operators(partial(raising, ValueError("no good")))[kind](words.map(counted))
    records, counters, (skipped,) = outcome(dataset, tmp_path / "out")
    assert records == [word for word in WORDS if word != BAD]
    assert (counters["before"], counters["seen"], counters["map_input_records"]) == (40, 39, 20)
    assert (skipped["record"], skipped["file"]) == (repr(BAD), str(tmp_path / "in.txt"))
    assert f"line 7, in {kind.split()[0]}(" in skipped["position"]
    assert skipped["traceback"].endswith("ValueError: no good")


@pytest.mark.parametrize("kind", KINDS)
def test_a_passing_fault_skips_nothing(words, tmp_path, kind):
    def once(word):
        if word == BAD and not (tmp_path / "fired").exists():
            (tmp_path / "fired").touch()
            raise OSError

    records, counters, skipped = outcome(operators(once)[kind](words), tmp_path / "out")
    assert (tmp_path / "fired").exists()
    assert (records, counters["seen"], skipped) == (WORDS, 40, [])


def test_the_second_call_gets_the_record_as_it_was(words, tmp_path):
    def emptying(record):
        word = record["words"].pop() if record["words"] else "emptied"
        raising(ValueError, word)
        return word

    records, _, (skipped,) = outcome(
        words.map(lambda word: {"words": [word]}).map(emptying), tmp_path / "out"
    )
    assert records == [word for word in WORDS if word != BAD]
    assert skipped["record"] == "{'words': ['13']}"


def test_skipped_records_count_against_the_limit(words, tmp_path):
    dataset = words.map(lambda word: 1 // (int(word) % 10))
    assert len(outcome(dataset, tmp_path / "enough", limit=4)[0]) == 36
    with pytest.raises(mr.JobFailed, match="more bad records than the 3 allowed"):
        outcome(dataset, tmp_path / "short", limit=3)


def test_a_bad_row_costs_only_its_batch(words, tmp_path):
    def logged(batch):
        with open(tmp_path / "calls", "a") as file:
            print(*batch, file=file)
        return [raising(ValueError, word) or word for word in batch]

    outcome(words.map_batches(logged, 4, "list"), tmp_path / "out")
    seen = (tmp_path / "calls").read_text().split()
    assert {word for word in seen if seen.count(word) > 1} == {"12", "13", "14", "15"}


def test_a_bad_row_of_a_readers_batch_is_named_by_its_line(tmp_path):
    (tmp_path / "in.csv").write_text("n\n1\nx\n3\n")
    numbers = mr.read(tmp_path / "in.csv", mr.csv()).map_batches(lambda batch: batch["n"].cast("int64"))
    records, _, (skipped,) = outcome(numbers, tmp_path / "out")
    assert (records, skipped["record"]) == ([1, 3], "{'n': 'x'}")
    assert "in.csv, line 3, in map_batches" in skipped["position"]


@pytest.mark.parametrize("limit", [0, 5])
def test_map_split_cannot_hide_an_earlier_operators_error(words, limit):
    def swallowing(words):
        try:
            yield from words
        except BaseException:
            return

    dataset = words.map(lambda word: sys.exit(3) if word == BAD else word).map_split(swallowing)
    message = failure_of(dataset, skip_bad_records=limit)
    assert "in map(<lambda>)" in message
    assert "in swallowing" not in message


def test_map_split_that_reads_ahead_costs_no_innocent_record(words):
    def in_tens(words):
        while some := list(islice(words, 10)):
            yield from [raising(ValueError("no good"), word) or word for word in some]

    assert "no good" in failure_of(words.map_split(in_tens), skip_bad_records=1000)


def test_a_writers_error_is_no_operators_and_skips_nothing(words, tmp_path):
    dataset = words.map(lambda word: "\ud800" if word == BAD else word)
    with pytest.raises(mr.JobFailed, match="cannot write the record") as failure:
        run_here(written(dataset, tmp_path / "out"))
    assert "map" not in str(failure.value).replace(str(tmp_path), "")


@pytest.mark.parametrize("writer", [mr.jsonl(), mr.parquet(), mr.csv(partition_by=["word"])], ids=repr)
def test_a_writers_error_names_its_output_and_no_step_of_ours(words, writer, tmp_path):
    rows = words.map(lambda word: {"word": word, "n": object() if word == BAD else 1})
    for dataset in (rows, rows.sort("word")):
        with mr.Cluster.sequential(), pytest.raises(mr.JobFailed) as failure:
            mr.write(tmp_path / "out", {"good": words, "bad": dataset.to(writer)})
        assert "In the writer of 'bad': mr." in str(failure.value)
        assert "<object object" in str(failure.value)
        assert "Traceback" not in str(failure.value)


class Picky(mr.Writer):
    def write(self, records, file):
        for word in records:
            raising(ValueError, word)


def test_a_users_writer_is_blamed_for_its_own_errors_alone(words, tmp_path):
    with mr.Cluster.sequential():
        with pytest.raises(mr.JobFailed, match=r"in.txt, line 7, in the writer: '13'") as failure:
            words.write(tmp_path / "out", Picky())
        assert "--skip-bad-records" not in str(failure.value)
        with pytest.raises(mr.JobFailed, match=r"in.txt, line 7, in map\(raising\)"):
            words.map(partial(raising, KeyError)).write(tmp_path / "out", Picky())


@pytest.mark.parametrize("awaits", [False, True])
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "split"])
def test_a_failure_on_the_second_side_of_a_split_names_the_input_line(words, kind, awaits):
    async def is_short(word):
        return len(word) == 1

    short, long = words.split(is_short if awaits else lambda word: len(word) == 1)
    failing = operators(partial(raising, ValueError))[kind](long.map(str.strip))
    line = 6 if kind == "map_batches" else 7
    for first in (short, short.map_split(lambda words: islice(words, 1))):
        assert f"in.txt, line {line}, in {kind.split()[0]}(" in failure_of({"a": first, "b": failing})


def test_the_second_side_names_its_line_in_a_later_file_and_after_unreadable_ones(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text("1\n2\n" * 5000)
    (tmp_path / "in/b.jsonl").write_text("3\n{\n4\n0\n6\n")
    odd, even = mr.read(tmp_path / "in").split(lambda n: n % 2)
    with mr.Cluster.sequential(maps=1, skip_bad_records=2):
        mr.write(tmp_path / "out", {"odd": odd, "even": even.map(lambda n: 1 / n)})
    listed = (tmp_path / "out/_skipped.jsonl").read_text()
    assert "line 4, in map(<lambda>)" in listed


def test_a_value_that_cannot_be_counted_as_distinct_is_named_or_skipped(tmp_path):
    rows = mr.items([("a", 1), ("a", [2]), ("a", 3), ("b", [4])])
    counted = rows.group_by(0).aggregate(rows=mr.agg.count(), kinds=mr.agg.count_distinct(1))
    assert "on a value given to group_by(0).aggregate(rows, kinds) at test_failures.py" in failure_of(counted)
    records, _, skipped = outcome(counted, tmp_path / "out")
    assert records == [{"key": "a", "rows": 2, "kinds": 2}]
    assert [each["record"] for each in skipped] == ["[2]", "[4]"]


async def written(dataset, folder):
    async with mr.Cluster.sequential(skip_bad_records=100) as cluster:
        await cluster.compute(dataset.to(mr.lines()), folder)


def test_after_a_batch_a_failure_names_the_record_but_no_line(words):
    message = failure_of(words.map_batches(list, 30, "list").map(partial(raising, ValueError)))
    assert "on a record given to map(raising) at test_failures.py" in message
    assert repr(BAD) in message
    assert "in.txt" not in message


def test_after_a_shuffle_a_failure_names_the_key(words):
    groups = words.group_by().reduce(lambda word, _: [word + "!"])
    message = failure_of(groups.map(lambda word: raising(ValueError, word[:-1])), reducers=1)
    assert "the key '13', in map(<lambda>)" in message
    assert "'13!'" in message


def test_try_map_does_not_report_a_missing_package_as_a_records_error(words):
    results, _ = words.try_map(lambda word: __import__("no_such_package"))
    assert "cannot import no_such_package" in failure_of(results)


async def never(record):
    return False


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda words: words.flat_map(len), "returned the int 1: return a list, or use map"),
        (lambda words: words.filter(lambda word: never(word)), "it returned a coroutine"),
    ],
)
def test_a_result_of_the_wrong_kind_is_explained(words, add, message):
    assert message in failure_of(add(words))


class NeedsAPath:
    def __init__(self, path): ...

    def __call__(self, batch): ...


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda words: words.map("name"), "map needs a function"),
        (lambda words: words.map(lambda key, value: 0), "If that is a pair: key, value = record"),
        (lambda words: words.map(lambda word: (yield word)), "use flat_map"),
        (lambda words: words.filter(never, concurrency=0), "concurrency= is a whole number"),
        (lambda words: words.map(str, gpus=0.5), "gpus= is a whole number"),
        (lambda words: words.map_batches(list, size=0), "size= is a whole number"),
        (lambda words: words.map_batches(list, format="pandas"), '"arrow", "numpy" or "list"'),
        (lambda words: words.map_batches(never), "cannot be an `async def`"),
        (lambda words: words.map_batches(NeedsAPath), "functools.partial"),
    ],
)
def test_a_wrong_argument_is_refused_when_the_operator_is_added(words, add, message):
    with pytest.raises(mr.UsageError, match=message):
        add(words)


def crashing(word):
    if word == "13":
        os.abort()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["map", "flat_map", "map that awaits", "map_batches"])
async def test_a_crash_skips_the_input_record_that_caused_it(running, words, tmp_path, kind):  # noqa: F811
    async with running.cluster() as cluster:
        records, counters, (skipped,) = await outcome_on(
            cluster, operators(crashing)[kind](words), tmp_path / "o"
        )
    assert records == [word for word in WORDS if word not in ("12", "13")]
    assert (skipped["record"], counters["seen"]) == ("'12 13'", 38)


@pytest.mark.long
async def test_a_crash_skips_a_row_of_a_reader_or_of_an_earlier_stage(running, tmp_path):  # noqa: F811
    (tmp_path / "in.txt").write_text("\n".join(WORDS))
    lines = mr.read(tmp_path / "in.txt")
    datasets = [
        lines.map_batches(lambda batch: [crashing(word) or word for word in batch.to_pylist()], 6),
        lines.repartition(1).map(lambda word: crashing(word) or word),
    ]
    async with running.cluster() as cluster:
        for number, dataset in enumerate(datasets):
            records, _, (skipped,) = await outcome_on(cluster, dataset, tmp_path / str(number))
            assert (records, skipped["record"]) == ([word for word in WORDS if word != BAD], repr(BAD))


@pytest.mark.long
@pytest.mark.parametrize("reading_ahead", ["batch", "branch", "map_split"])
async def test_a_crash_behind_the_input_in_hand_skips_nothing(running, words, tmp_path, reading_ahead):  # noqa: F811
    dataset = {
        "batch": words.map_batches(list, 10, "list").map(crashing),
        "branch": words.map(crashing).union(words),
        "map_split": words.map_split(lambda words: iter(lambda: list(islice(words, 10)), []))
        .flat_map(iter)
        .map(crashing),
    }[reading_ahead]
    async with running.cluster() as cluster:
        with pytest.raises(mr.JobFailed, match=r"given to map\(crashing\)") as failure:
            await outcome_on(cluster, dataset, tmp_path / "out", limit=100)
    assert repr(BAD) in str(failure.value)
