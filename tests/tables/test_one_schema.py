"""All the parts of a table have one schema, so other tools read exactly what the job yielded."""

import json
import os
import shutil
import signal
from collections import namedtuple
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import asyncmr as mr
from tests.faults.trail import Trail
from tests.fleet import asyncmr, output_lines
from tests.user import write


def text(random):
    return "".join(random.choices('ab é,"\n\t\\/=%', k=random.randrange(5)))


def zoned(random):
    zone = timezone(timedelta(hours=random.randrange(-2, 3)))
    return datetime(2024, 3, 31, tzinfo=zone) + timedelta(microseconds=random.randrange(10**11))


def some_of(*names):
    return lambda random: {name: random.randrange(9) for name in random.sample(names, random.randint(1, 2))}


COLUMNS = {
    "text": text,
    "bytes": lambda random: random.randbytes(3),
    "flag": lambda random: random.random() < 0.5,
    "count": lambda random: random.randrange(-(2**63), 2**63),
    "number": lambda random: random.choice([1, 7, 2.5, -0.125]),
    "price": lambda random: Decimal(random.randrange(10**6)).scaleb(-random.randrange(4)),
    "day": lambda random: date(2024, 1, 1) + timedelta(random.randrange(400)),
    "naive": lambda random: zoned(random).replace(tzinfo=None),
    "zoned": zoned,
    "list": lambda random: [random.choice([1, 2.5, None]) for _ in range(random.randrange(3))],
    "nested": lambda random: {"inner": some_of("x", "y", "z")(random)},
    "structs": lambda random: [some_of("p", "q")(random) for _ in range(random.randrange(3))],
}
PARTITIONS = {
    "label": lambda random: random.choice(["a b", "x/y", "..", "=%", "é", "", "NULL"]),
    "kind": lambda random: random.choice(["left", "right"]),
}


def random_rows(random, columns):
    """Stretches of rows, in each of which a field may be missing or always None."""
    chosen, rows = random.sample(sorted(columns), random.randint(1, min(5, len(columns)))), []
    for _ in range(random.randint(1, 5)):
        present = random.sample(chosen, random.randint(1, len(chosen)))
        nulls = {name: random.choice([0, 0, 0.3, 1]) for name in present}
        for _ in range(random.randint(1, 12)):
            row = {name: None if random.random() < nulls[name] else columns[name](random) for name in present}
            rows.append({"id": len(rows)} | row)
    return rows


def without_nulls(value):
    """A field that a row lacks reads back as null."""
    if isinstance(value, dict):
        return {name: without_nulls(member) for name, member in value.items() if member is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def by_id(rows):
    return sorted(map(without_nulls, rows), key=lambda row: int(row["id"]))


def from_duckdb(query):
    with duckdb.connect() as database:
        return database.sql(query).to_arrow_table().to_pylist()


async def write_rows(cluster, rows, writer, random):
    """Through a map alone or through a shuffle, at a random M and R, with some tasks left without rows."""
    write({"in": "".join(f"{number:04}\n" for number in range(-10, len(rows)))})

    def picked(line):
        return [rows[int(line)]] if int(line) >= 0 else []

    shuffle = {"map": lambda line: [(row["id"] // 8, row) for row in picked(line)]}
    functions = random.choice(
        [{"map": picked}, shuffle | {"reduce": mr.values}, shuffle | {"reduce": lambda _, values: values}]
    )
    layout = {"maps": random.randint(1, 6), "reducers": random.randint(1, 6)}
    return await cluster.run(mr.Job(**functions, write=writer), "in", "out", **layout)


SEEDS = [pytest.param(seed, marks=[pytest.mark.long] * (seed >= 15)) for seed in range(60)]


@pytest.mark.long
@pytest.mark.parametrize("seed", SEEDS)
async def test_other_tools_read_random_rows_from_parquet(seed, cluster):
    random = Random(seed)
    rows = random_rows(random, COLUMNS)
    partition_by = random.sample(sorted(PARTITIONS), random.choice([0, 0, 1, 2]))
    rows = [row | {name: PARTITIONS[name](random) for name in partition_by} for row in rows]
    writer = mr.parquet(partition_by=partition_by, max_file_bytes=random.choice([None, None, 1500]))
    result = await write_rows(cluster, rows, writer, random)

    assert len({pq.read_schema(part).to_string() for part in result.files}) == 1
    assert by_id(pq.read_table("out").to_pylist()) == by_id(rows)
    assert by_id(from_duckdb("SELECT * FROM 'out/**/*.parquet'")) == by_id(rows)
    frame = pd.read_parquet("out")
    assert (len(frame), set(frame.columns)) == (len(rows), {name for row in rows for name in row})
    assert result.counters["output_records"] == len(rows)


@pytest.mark.parametrize("seed", SEEDS[:8] + SEEDS[40:])
async def test_other_tools_read_random_rows_from_csv(seed, cluster):
    random = Random(seed)
    rows = random_rows(random, dict.fromkeys("abcde", lambda random: "x" + text(random) + "y"))
    writer = mr.csv(compression=random.choice([None, "gzip"]), max_file_bytes=random.choice([None, 200]))
    result = await write_rows(cluster, rows, writer, random)

    frames = [pd.read_csv(part, dtype=str) for part in result.files]
    assert len({tuple(frame.columns) for frame in frames}) == 1
    assert sum(map(len, frames)) == len(rows) and set(frames[0]) == {name for row in rows for name in row}
    # DuckDB guesses a dialect from the first file alone, which may have no quotes.
    dialect = """delim = ',', quote = '"', escape = '"', header = true, all_varchar = true"""
    found = from_duckdb(f"SELECT * FROM read_csv('out/part-*', {dialect})")
    assert by_id(found) == by_id(row | {"id": str(row["id"])} for row in rows)


def run(writer, *tasks, **keywords):
    """A map task for each list of records."""
    write({f"in/{number}": f"{number}\n" for number in range(len(tasks))})
    job = mr.Job(map=lambda line: tasks[int(line)], write=writer)
    return mr.run(job, "in", "out", sequential=True, maps=len(tasks), **keywords)


def test_duckdb_sums_decimals_of_different_scales(here):
    run(mr.parquet(), [], [{"price": Decimal("1.5")}], [{"price": Decimal("1.25")}])
    assert from_duckdb("SELECT sum(price) AS total FROM 'out/*.parquet'") == [{"total": Decimal("2.75")}]


@pytest.mark.parametrize(
    ("writer", "lines"),
    [
        (mr.tsv(), ["1\t2\t", "1\t2\t", "C:\\\\x\t\t", "\t\t3", "4\t\t"]),
        (mr.csv(), ["a,b,c", "1,2,", "a,b,c", "1,2,", "a,b,c", "a,b,c", "C:\\x,,", "a,b,c", ",,3", "4,,"]),
    ],
    ids=repr,
)
def test_columns_of_text_have_one_order(writer, lines, here):
    run(writer, [{"a": 1, "b": 2}], [{"b": 2, "a": 1}], [], [{"a": "C:\\x"}], [{"c": 3}, {"a": 4}])
    assert output_lines("out") == lines


@pytest.mark.parametrize(
    "options", [{"encoding": "utf-16"}, {"compression": "xz"}, {"header": False}], ids=str
)
def test_mending_a_csv_file_changes_no_cell(options, here):
    cells = ["=1+1", "'=quoted", float("-inf"), " ", "", "a\r\nb", "sep=;", "é" * 200_000]
    first = [{"new\nline": cell, "z": "z"} for cell in cells]
    run(mr.csv(**options), first, [{"z": "z", "extra": "x"}])
    mended = Path(next(iter(sorted(Path("out").glob("part-*"))))).read_bytes()
    run(mr.csv(**options), [row | {"extra": None} for row in first], [{"z": "z"}], overwrite=True)
    assert mended == Path(next(iter(sorted(Path("out").glob("part-*"))))).read_bytes()


@pytest.mark.parametrize(
    ("writer", "one", "other", "words"),
    [
        (mr.parquet(), {"size": 1}, {"size": "large"}, ["'size'", "1", "'large'"]),
        (mr.parquet(), {"n": 2**53 + 1}, {"n": 0.5}, ["'n'", "9007199254740993", "0.5"]),
        (
            mr.parquet(),
            {"at": datetime(2024, 1, 1)},
            {"at": datetime(2025, 1, 1, tzinfo=UTC)},
            ["2024", "2025"],
        ),
        (mr.csv(), (1, 2), (1, 2, 3), ["'key', 'value'", "'column3'"]),
        (mr.jsonl(partition_by="p"), {"p": 1, "x": 0}, {"p": "1", "x": 0}, ["'p'", "1 and '1'"]),
    ],
)
@pytest.mark.parametrize("apart", [False, True])
def test_values_with_no_common_type_fail_the_job_and_commit_nothing(writer, one, other, words, apart, here):
    run(mr.tsv(), ["old"], ["output"])
    with pytest.raises(mr.JobFailed) as failure:
        run(writer, *([[one], [other]] if apart else [[one, other], []]), overwrite=True)
    assert [word for word in words[: None if apart else 1] if word not in str(failure.value)] == []
    assert output_lines("out") == ["old", "output"] and not os.path.exists("out/_temporary")


async def test_only_the_parts_that_differ_are_written_again(running, cluster):
    write({f"in/{number}": f"{number}\n" for number in range(4)})

    async def mend_tasks(value):
        job = mr.Job(map=lambda line: [{"n": value(int(line))}], write=mr.parquet())
        result = await cluster.run(job, "in", "out", maps=4, overwrite=True)
        assert asyncmr("verify", "out").returncode == 0
        assert b"Traceback" not in running.get(f"/status/jobs/{result.job}")
        phases = json.loads(running.get(f"/api/jobs/{result.job}"))["phases"]
        return phases["mend"]["done"] if "schema" in phases else None

    assert await mend_tasks(int) is None
    assert await mend_tasks(lambda number: number + 0.5 if number else number) == 1


async def test_a_mend_task_that_dies_runs_again(cluster, here):
    class Dying(mr.parquet):
        def rewrite(self, files, target, evidence):
            if Trail(here).is_first("death"):
                os.kill(os.getpid(), signal.SIGKILL)
            super().rewrite(files, target, evidence)

    write({"in/0": "1\n", "in/1": "2.5\n"})
    await cluster.run(mr.Job(map=lambda line: [{"n": json.loads(line)}], write=Dying()), "in", "out", maps=2)
    assert pq.read_table("out")["n"].to_pylist() == [1.0, 2.5] and not Trail(here).is_first("death")


def written_in_tasks(writer, records, maps):
    write({f"in/{number}": f"{number}\n" for number in range(len(records))})
    job = mr.Job(map=lambda number: [records[int(number)]], write=writer)
    return list(mr.run(job, "in", "out", sequential=True, maps=maps).records())


@pytest.mark.parametrize("maps", [1, 3])
def test_a_tsv_row_of_one_column_keeps_its_text_whether_or_not_more_columns_come(here, maps):
    first = [{"a": "x\ty"}, {"a": "C:\\temp"}]
    assert written_in_tasks(mr.tsv(), [*first, {"b": "1"}], maps) == [
        ("x\ty", ""),
        ("C:\\temp", ""),
        ("", "1"),
    ]
    shutil.rmtree("out")
    assert written_in_tasks(mr.tsv(), first[1:] * 3, maps) == ["C:\\temp"] * 3


@pytest.mark.parametrize("maps", [1, 2])
def test_named_tuples_go_by_their_names(here, maps):
    records = [namedtuple("Row", "a b")(1, 2), namedtuple("Row", "b a")(3, 4)]
    assert written_in_tasks(mr.csv(), records, maps) == [{"a": "1", "b": "2"}, {"a": "4", "b": "3"}]
