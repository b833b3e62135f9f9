"""`partition_by=` and `max_file_bytes=` on a writer."""

import enum
import json
import os
import resource
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asyncmr as mr
from asyncmr.wire.tables import MAX_PARTITIONS
from tests.fleet import asyncmr
from tests.user import write

pytestmark = pytest.mark.usefixtures("here")


def run(writer, records, **keywords):
    write({"in": "x\n"})
    return mr.run(mr.Job(map=lambda _: records, write=writer), "in", "out", sequential=True, **keywords)


def folders(result):
    return [os.path.relpath(os.path.dirname(part), result.path) for part in result.files]


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "name"),
    [
        ("../../up", "..%2F..%2Fup"),
        ("/etc", "%2Fetc"),
        ("..", ".."),
        ("a\\b\0:#%\n", "a%5Cb%00%3A%23%25%0A"),
        ("", ""),
        (None, "__HIVE_DEFAULT_PARTITION__"),
        ("__HIVE_DEFAULT_PARTITION__", "%5F_HIVE_DEFAULT_PARTITION__"),
        (True, "true"),
        (np.int32(-7), "-7"),
        (Decimal("1.50"), "1.50"),
        (date(2024, 2, 29), "2024-02-29"),
        (datetime(2024, 2, 29, 1, 2, 3), "2024-02-29 01%3A02%3A03"),
        (Colour.RED, "red"),
    ],
)
def test_a_value_names_one_folder_inside_the_output(value, name):
    result = run(mr.jsonl(partition_by=["p"]), [{"p": value, "n": 1}])
    assert folders(result) == [f"p={name}"] and Path(result.files[0]).read_text() == '{"n":1}\n'
    assert sorted(os.listdir()) == ["in", "out"] and asyncmr("verify", "out").returncode == 0


@dataclass
class Sale:
    shop: str
    day: int
    sold: int


@pytest.mark.parametrize("make", [lambda *cells: cells, Sale, lambda *cells: vars(Sale(*cells))])
@pytest.mark.parametrize("form", [mr.csv, mr.parquet])
def test_rows_keep_their_order_in_each_partition(form, make):
    sales = [("ab"[number % 2], number % 3, number) for number in range(600)]
    writer = form(partition_by=["day", "shop"], columns=["shop", "day", "sold"])
    result = run(writer, [make(*sale) for sale in sales], memory="16KB")
    assert folders(result) == [f"day={day}/shop={shop}" for day in range(3) for shop in "ab"]
    found = duckdb.sql(f"SELECT shop, day, sold FROM 'out/**/*{writer.extension}'").fetchall()
    assert found == sorted(sales, key=lambda sale: (sale[1], sale[0]))


def test_arrow_batches_keep_their_types_in_partitions():
    write({"in": "x\n"})
    table = pa.table({"p": ["a", "b", "a"], "n": pa.array([1, 2, None], pa.int8())})
    job = mr.Job(map_batches=lambda _: table, write=mr.parquet(partition_by="p"))
    parts = [pq.ParquetFile(part).read() for part in mr.run(job, "in", "out", sequential=True).files]
    assert parts == [table.drop_columns("p").take(rows) for rows in ([0, 2], [1])]


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([{"lnag": "en", "n": 1}], "no record has the field 'lang'"),
        ([{"lang": ["en"], "n": 1}], "cannot name a folder"),
        ([{"lang": "x" * 300, "n": 1}], "at most 255 bytes"),
        ([{"lang": "en"}], "leaves none of its fields"),
    ],
)
def test_rows_that_cannot_be_partitioned_are_refused(records, words):
    with pytest.raises(mr.JobFailed, match=words):
        run(mr.parquet(partition_by=["lang"]), records)
    assert not os.path.exists("out")


def test_too_many_partitions_are_refused_as_soon_as_they_are_seen():
    write({"in": "x\n"})

    def endless(_):
        for number in range(10**9):
            assert number <= MAX_PARTITIONS
            yield {"id": number, "n": 1}

    with pytest.raises(mr.JobFailed, match="more than 10,000 partitions"):
        mr.run(mr.Job(map=endless, write=mr.csv(partition_by="id")), "in", "out", sequential=True)


async def test_the_limit_on_partitions_is_the_whole_jobs(monkeypatch):
    monkeypatch.setattr("asyncmr.master.scheduler.retries.MAX_PARTITIONS", 3)
    write({f"in/{number}": f"{number}\n" for number in range(4)})
    job = mr.Job(map=lambda line: [{"id": line, "n": 1}], write=mr.csv(partition_by="id"))
    async with mr.Cluster.local(slots=1) as cluster:
        with pytest.raises(mr.JobFailed, match="partitions, which is the limit"):
            await cluster.run(job, "in", "out", maps=4)
    assert not os.path.exists("out")


@pytest.mark.long
def test_many_partitions_need_few_open_files():
    job = """
        rows = [{"p": n % 300, "n": n} for n in range(900)]
        job = mr.Job(map=lambda _: rows, write=mr.csv(partition_by="p"))"""
    write({"job.py": job, "in": "x\n"})
    done = asyncmr(
        "run",
        "job.py",
        "in",
        "-o",
        "out",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)),
    )
    assert done.returncode == 0, done.stderr
    assert Path("out/p=299/part-00000.csv").read_text() == "n\n299\n599\n899\n"


class Upper(mr.Writer):
    def __init__(self, max_file_bytes):
        self.max_file_bytes = max_file_bytes

    def write(self, records, file):
        for record in records:
            file.write(record.upper().encode() + b"\n")

    def reader(self):
        return mr.lines()


def sentences(count):
    random = Random(1)
    words = [random.randbytes(3).hex().upper() for _ in range(500)]
    return [" ".join(random.choices(words, k=10)) for _ in range(count)]


SIZED = {
    "lines": (mr.lines, {}, str),
    "gzip": (mr.lines, {"compression": "gzip"}, str),
    "bzip2": (mr.tsv, {"compression": "bzip2"}, str),
    "zstd": (mr.jsonl, {"compression": "zstd"}, lambda line: {"text": line}),
    "csv": (mr.csv, {}, lambda line: {"text": line, "first": line[:3]}),
    "parquet": (mr.parquet, {}, lambda line: {"text": line, "first": line[:3]}),
    "pairs": (mr.pairs, {}, lambda line: (line, 1)),
    "fixed": (lambda **options: mr.fixed(69, **options), {}, str.encode),
    "a user's own": (Upper, {}, str),
}


@pytest.mark.parametrize("kind", SIZED)
@pytest.mark.parametrize(
    ("limit", "count"), [(20_000, 6000), pytest.param(1_000_000, 200_000, marks=pytest.mark.long)]
)
def test_files_end_at_about_the_given_size(kind, limit, count):
    form, options, make = SIZED[kind]
    records = list(map(make, sentences(count)))
    result = run(form(max_file_bytes=limit, **options), records)
    *sizes, last = map(os.path.getsize, result.files)
    assert len(sizes) >= 2 and all(0.7 * limit < size < 1.3 * limit for size in sizes) and last < 1.3 * limit
    assert list(result.records()) == records and result.files == sorted(result.files)
    receipt = json.loads(Path("out/_SUCCESS").read_text())
    assert sum(entry["records"] for entry in receipt["files"]) == count == result.counters["output_records"]


@pytest.mark.parametrize(
    "options",
    [
        {"max_file_bytes": 0},
        {"max_file_bytes": "1MB"},
        {"partition_by": ["a", "a"]},
        {"partition_by": [".a"]},
    ],
)
def test_wrong_options_are_refused_at_once(options):
    with pytest.raises(mr.UsageError, match=next(iter(options))):
        mr.parquet(**options)


@pytest.mark.parametrize(
    "values", [(1, 2**53 + 1, 0.5), (datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC))], ids=str
)
def test_partition_values_that_one_type_would_change_are_refused(values):
    with pytest.raises(mr.JobFailed, match="the partition column 'k' holds both"):
        run(mr.parquet(partition_by="k"), [{"k": value, "n": 1} for value in values])


def test_the_missing_values_of_pandas_are_none():
    result = run(mr.csv(partition_by="k"), [{"k": value, "n": value, "m": 1} for value in (pd.NaT, pd.NA)])
    assert list(result.records()) == [{"n": "", "m": "1", "k": None}] * 2


def test_a_column_whose_folders_other_tools_would_pass_over_is_refused():
    with pytest.raises(mr.UsageError, match="an underscore"):
        mr.parquet(partition_by="_day")


def test_a_tsv_file_that_is_left_with_one_column_keeps_its_text():
    texts = ["a\tb", "a\nb", "C:\\temp\\new"]
    result = run(mr.tsv(partition_by="k"), [{"text": text, "k": "en"} for text in texts])
    assert list(result.records()) == [(text, "en") for text in texts]


def test_a_result_whose_partitions_are_chosen_is_still_read_as_it_was_written():
    result = run(mr.csv(partition_by="k", delimiter=";"), [{"name": "@ann", "k": k} for k in "ab"])
    chosen = mr.Input(result, read=mr.csv(where={"k": "a"}))
    copied = mr.run(mr.Job(write=mr.pairs()), chosen, "copy", sequential=True)
    assert list(copied.records()) == [{"name": "@ann", "k": "a"}]


def test_a_schema_holds_for_partition_columns_too():
    writer = mr.parquet(partition_by="k", schema=pa.schema({"k": pa.float64(), "n": pa.int8()}))
    assert folders(run(writer, [{"k": 1, "n": 1}])) == ["k=1.0"]
    with pytest.raises(mr.JobFailed, match="'k' holds 'one', which is not a value of type double"):
        run(writer, [{"k": "one", "n": 1}], overwrite=True)
