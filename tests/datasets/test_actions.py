"""`mr.items`, and the actions that bring records back or write them."""

import gc
import itertools
import json
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asyncmr as mr
from asyncmr.api import fetching
from asyncmr.plan import items
from asyncmr.storage.listing import Listing
from asyncmr.task.attempt import RunningAttempt
from tests.datasets.running import LAYOUTS
from tests.user import call  # noqa: F401


@pytest.fixture(autouse=True)
def temp(here):
    with mr.Cluster.sequential(slots=3, temp_dir="temp"):
        yield lambda: sorted(Path("temp").rglob("part-*"))


@dataclass
class Point:
    x: int
    y: str


Pair = namedtuple("Pair", "left right")
ODD = [1, 1.0, True, None, "é", b"x", (1, [2]), {"a": {3}}, Decimal("1.10"), 2**80, Point(1, "a"), Pair(1, 2)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_items_come_back_as_they_were(layout):
    assert repr(mr.items(ODD * 20).collect(**layout)) == repr(ODD * 20)
    assert mr.items([]).collect(**layout) == []


def test_items_are_copied_when_they_are_given():
    def reusing():
        row = {}
        for row["n"] in range(3):
            yield row

    numbers = [1, 2]
    from_list, from_generator = mr.items(numbers), mr.items(reusing())
    numbers.append(3)
    assert from_list.collect() == [1, 2]
    assert from_generator.count() == 3
    assert list(from_generator) == [{"n": 0}, {"n": 1}, {"n": 2}]


def test_items_that_were_one_object_are_changed_apart():
    shared = []
    grown = mr.items([{"seen": shared}] * 3).map(lambda row: row["seen"].append(1) or len(row["seen"]))
    assert grown.collect(maps=1) == [1, 1, 1]


def test_a_few_items_use_all_slots_and_each_task_gets_only_its_own():
    assert set(mr.items(range(6)).map(lambda _: mr.current_task().number).collect()) == {0, 1, 2}
    held = items.hold(["x" * 1000] * 1000)
    assert len(items.pickle.dumps(held.task_reader)) < 1000
    assert max(len(split.detail) for split in held.split(held.file, 10_000)) < 12_000


def test_what_cannot_be_items_is_refused(monkeypatch):
    with pytest.raises(mr.UsageError, match="needs a list, another iterable or a table, not 5"):
        mr.items(5)
    with pytest.raises(mr.UsageError, match=r"record 2 of mr.items, <generator.*cannot be sent"):
        mr.items([1, (n for n in ())])
    with pytest.raises(mr.UsageError, match="up to 10,000,000 records"):
        mr.items(range(10**10))
    monkeypatch.setattr(items, "MAX_BYTES", 2**20)
    for endless in (itertools.repeat("x" * 1000), pa.table({"n": np.zeros(2**18)})):
        with pytest.raises(mr.UsageError, match=r"1 MB.*mr\.read"):
            mr.items(endless)


TYPED = pa.table(
    {
        "n": pa.array([1, None, 3], pa.int32()),
        "price": pa.array([Decimal("1.50"), Decimal("2.25"), None], pa.decimal128(5, 2)),
        "day": [date(2020, 1, day) for day in (1, 2, 3)],
        "tags": [["a"], [], None],
        "kind": pa.array(["u", "v", "u"]).dictionary_encode(),
    }
)


def test_a_table_gives_a_dict_a_row_and_keeps_its_types():
    rows = mr.items(TYPED)
    assert rows.collect() == TYPED.to_pylist()
    for same in (rows, rows.map(dict), rows.map(dict).persist()):
        assert same.to_arrow().schema == TYPED.schema
        assert same.to_arrow().to_pylist() == TYPED.to_pylist()
    assert rows.filter(lambda _: False).to_arrow().schema == TYPED.schema
    assert mr.items(TYPED[:0]).to_arrow().schema == TYPED.schema
    rows.write("out.parquet", single_file=True)
    assert pq.read_table("out.parquet").schema.field("n").type == pa.int32()
    assert mr.read("out.parquet").map(dict).to_arrow().schema.field("n").type == pa.int32()


def test_a_data_frame_goes_in_and_comes_out():
    frame = pd.DataFrame(
        {"n": np.int16([1, 2]), "s": ["a", "b"], "at": pd.to_datetime(["2020-01-01", "2021-01-01"])}
    )
    pd.testing.assert_frame_equal(mr.items(frame).to_pandas(), frame)
    assert mr.items(frame.set_index("s")[["n"]]).collect() == [{"s": "a", "n": 1}, {"s": "b", "n": 2}]
    assert mr.items(pd.DataFrame({"v": [1, "a"]})).collect() == [{"v": 1}, {"v": "a"}]
    large = mr.items([{"id": 2**60 + 1}, {"id": None}]).to_pandas()["id"]
    assert (large.dtype, large[0]) == ("Int64", 2**60 + 1)


@pytest.mark.parametrize(
    ("records", "table"),
    [
        ([("a", 1), ("b", 2)], {"key": ["a", "b"], "value": [1, 2]}),
        ([1, 2], {"value": [1, 2]}),
        ([Pair(1, 2)], {"left": [1], "right": [2]}),
        ([Point(1, "a")], {"x": [1], "y": ["a"]}),
        ([{"a": 1}, {"b": "x"}], {"a": [1, None], "b": [None, "x"]}),
        ([], {}),
    ],
)
def test_records_become_columns(records, table):
    assert mr.items(records).to_arrow().to_pydict() == table


def test_records_that_fit_no_table_are_named():
    with pytest.raises(mr.UsageError, match=r"to_arrow\(\) cannot.*'v'.*1.*'a'"):
        mr.items([{"v": 1}, {"v": "a"}]).to_arrow()


def test_temporary_results_go_when_they_are_no_longer_needed(temp):
    numbers = mr.items(range(100))
    assert (numbers.count(), numbers.head(2), len(numbers.to_arrow())) == (100, [0, 1], 100)
    assert list(numbers) == list(range(100))
    assert not temp()
    for taken in (0, 1):
        records = iter(numbers)
        assert list(itertools.islice(records, taken)) == [0][:taken]
        assert temp()
        del records
        assert not temp()


def test_collect_is_refused_by_what_the_objects_would_take(monkeypatch, temp):
    """These are 0.8 MB on disk, and about 12 MB as dicts."""
    rows = mr.items([0]).flat_map(lambda _: ({"a": n + 1000, "b": 0.5} for n in range(50_000)))
    monkeypatch.setattr(fetching, "free_memory_bytes", lambda: 5 * 2**20)
    with pytest.raises(mr.UsageError, match=r"collect\(\) would need about 1\d.*iterate instead"):
        rows.collect()
    assert not temp()
    assert len(rows.to_arrow()) == sum(1 for _ in rows) == 50_000
    monkeypatch.setattr(fetching, "free_memory_bytes", lambda: 30 * 2**20)
    assert len(rows.collect()) == 50_000
    monkeypatch.setattr(fetching, "free_memory_bytes", lambda: 5 * 2**20)
    with pytest.raises(mr.UsageError, match="iterate instead"):  # These take next to nothing on disk.
        rows.map(lambda _: {"a": None}).collect()
    assert len(rows.map(lambda _: None).collect()) == 50_000


def test_free_memory_heeds_a_limit_on_the_process():
    code = (
        "import resource; from asyncmr.client.free_memory import free_memory_bytes;"
        "resource.setrlimit(resource.RLIMIT_DATA, (2**28, 2**28)); print(free_memory_bytes())"
    )
    assert 0 < int(subprocess.check_output([sys.executable, "-c", code])) < 2**28


@pytest.mark.parametrize(
    ("name", "part"),
    [("o", ".tsv"), ("o.CSV", ".csv"), ("o.jsonl.gz", ".jsonl.gz"), ("o.parquet", ".parquet")],
)
def test_the_default_writer_goes_by_the_extension(name, part):
    result = mr.items([{"a": "x", "b": "y"}]).write(name)
    assert result.files == [str(Path(name, f"part-00000{part}").resolve())]
    assert mr.read(name).collect() == [("x", "y") if part == ".tsv" else {"a": "x", "b": "y"}]


def test_an_input_is_listed_once_for_each_action(monkeypatch):
    listed, files = [], Listing.files
    monkeypatch.setattr(Listing, "files", lambda self, *rest: listed.append(1) or files(self, *rest))
    Path("in.txt").write_text("a\n")
    assert mr.read("in.txt").collect() == ["a"]
    assert len(listed) == 1


def by_day(*days):
    rows, bad = mr.items([{"day": day, "n": n} for n, day in enumerate(days)]).split(lambda row: row["day"])
    return {"kept": rows.to(mr.parquet(partition_by=["day"])), "bad": bad.to(mr.jsonl())}


def test_named_outputs_are_replaced_whole_or_by_partition():
    result = mr.write("out", by_day("mon", "tue", ""))
    assert list(result["bad"].records()) == [{"day": "", "n": 2}]
    with pytest.raises(mr.UsageError, match="exists"):
        mr.write("out", by_day("wed"))
    mr.write("out", by_day("tue", ""), overwrite_partitions=True)
    assert mr.read("out/kept").collect() == [{"n": 0, "day": "mon"}, {"n": 0, "day": "tue"}]
    assert mr.read("out/bad").collect() == [{"day": "", "n": 1}]
    failing = mr.items([0]).map(lambda n: 1 / n).to(mr.parquet(partition_by=["day"]))
    with pytest.raises(mr.UsageError, match="holds the named outputs kept, bad"):
        mr.write("out", failing, overwrite_partitions=True)
    mr.write("out", by_day("wed"), overwrite=True)
    assert mr.read("out/kept").collect() == [{"n": 0, "day": "wed"}]


def test_wrong_outputs_are_refused_before_anything_runs():
    ran = mr.items([1]).map(lambda n: Path("ran").touch()).persist()
    for what, keywords, message in [
        ({"a": ran}, {"single_file": True}, "need a folder each"),
        ({"a": ran}, {"overwrite_partitions": True}, "needs a writer with partition_by="),
        ({}, {}, "empty"),
        ((ran, ran), {}, "not a tuple of datasets"),
        (ran, {"reducer": 2}, "no option reducer="),
    ]:
        with pytest.raises(mr.UsageError, match=message):
            mr.write("out", what, **keywords)
    assert not Path("ran").exists()


def test_verify_refuses_one_output_of_an_unfinished_commit(call, monkeypatch):  # noqa: F811
    from asyncmr.storage.local import LocalStore

    move = LocalStore.move

    def failing(self, moves):
        moves = list(moves)
        if any(target.endswith("out/_SUCCESS") for _, target in moves):
            raise OSError(5, "the disk broke")
        move(self, moves)

    with monkeypatch.context() as patch, pytest.raises(mr.JobFailed, match="the disk broke"):
        patch.setattr(LocalStore, "move", failing)
        mr.write("out", by_day("mon"))
    assert json.loads(Path("out/kept/_SUCCESS").read_text())["files"]
    code, text = call("verify", "out/kept")
    assert (code, "has not finished" in text) == (1, True)
    assert call("commit", "out")[0] == call("verify", "out/kept")[0] == 0


def test_a_dataset_cannot_be_used_inside_a_task():
    other = mr.items([1])
    with pytest.raises(mr.UsageError, match=r"^a dataset cannot be used inside a task: join with it"):
        mr.items([1]).map(lambda n: other.count()).collect()
    with pytest.raises(mr.JobFailed, match="a dataset cannot be used inside a task"):
        mr.items([1]).map(lambda n: mr.items([n]).collect()).collect()


def test_skipped_records_of_a_temporary_result_are_told(caplog):
    assert mr.items([1, 0]).map(lambda n: 1 // n).collect(skip_bad_records=1) == [1]
    assert "1 bad record skipped" in caplog.text
    assert "record 2" in caplog.text


def test_a_dataset_shows_its_plan_without_running():
    dataset = mr.read("in.txt").map(lambda line: Path("ran").touch())
    assert "in.txt" in repr(dataset)
    assert "cannot be computed now" in repr(dataset)
    Path("in.txt").write_text("a\n")
    assert dataset.explain() in repr(dataset)
    assert repr(dataset.explain()).splitlines()[:2] == ["stage-1", "  read('in.txt')"]
    assert not Path("ran").exists()


def test_values_and_datasets_are_not_taken_for_paths():
    with pytest.raises(mr.UsageError, match=r"not 1: for values, use mr\.items"):
        mr.read([1, 2])
    with pytest.raises(mr.UsageError, match=r"not a Dataset.*dataset\.apply\(job\)"):
        mr.run(mr.Job(map=str.split), mr.items(["a"]), "out", sequential=True)


def test_the_items_of_finished_tasks_are_freed_at_once():
    def attempts_alive(_):
        return sum(type(each) is RunningAttempt for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        first, *_, last = mr.items(range(4)).map(attempts_alive).collect(maps=4)
    finally:
        gc.enable()
    assert last == first
