"""Each format is written by one real job, and read by others with `map` and with `map_batches`."""

import csv

import pyarrow as pa
import pytest

import asyncmr as mr
from tests.shared_data import shared
from tests.user import write

TEXTS = [f'é{number % 7},"\t\\' for number in range(200)]
ROWS = [{"text": text + "\n", "number": str(number)} for number, text in enumerate(TEXTS)]
PAIRS = [tuple(row.values()) for row in ROWS]


@pytest.mark.long
@pytest.mark.parametrize(
    ("form", "records", "column"),
    [
        (mr.lines(), TEXTS, None),
        (mr.lines(compression="zstd"), TEXTS, None),
        (mr.fixed(7), [text.encode() for text in TEXTS], None),
        (mr.tsv(), PAIRS, "0"),
        (mr.pairs(), PAIRS, "key"),
        (mr.csv(), ROWS, "text"),
        (mr.csv(delimiter=";", compression="gzip"), ROWS, "text"),
        (mr.jsonl(), ROWS, "text"),
        (mr.parquet(), ROWS, "text"),
    ],
    ids=lambda each: "" if isinstance(each, list) else str(each),
)
async def test_a_format_from_end_to_end(cluster, form, records, column):
    write({"halves": "0\n100\n"})
    making = mr.Job(map=lambda start: records[int(start) :][:100], write=form)
    await cluster.run(making, "halves", "made", maps=2)

    copied = await cluster.run(mr.Job(map=lambda record: [record], read=form), "made", maps=5)
    assert list(copied.records()) == records

    copied = await cluster.run(mr.Job(map_batches=lambda batch: batch, read=form), "made", maps=5)
    assert copied.counters["output_records"] == len(records)
    if not isinstance(records[0], tuple):
        assert list(copied.records()) == records

    def keyed(batch):
        return batch if column is None else batch[column], pa.repeat(1, len(batch))

    keys = [r if column is None else r[0] if isinstance(r, tuple) else r[column] for r in records]
    counted = await cluster.run(
        mr.Job(map_batches=keyed, reduce=mr.sum, read=form), "made", maps=5, reducers=2
    )
    assert dict(counted.records()) == {key: keys.count(key) for key in keys}


async def test_documents_from_end_to_end(cluster, here):
    write(texts := {"in/a.txt": "one\ntwo\n", "in/b/c.txt": "three"})
    expected = [(str(here / name), text) for name, text in texts.items()]
    by_record = mr.Job(map=lambda document: [document], read=mr.documents())
    by_batch = mr.Job(
        map_batches=lambda batch: (batch["path"], batch["text"]), reduce=mr.max, read=mr.documents()
    )
    for job in (by_record, by_batch):
        assert list((await cluster.run(job, "in", reducers=1)).records()) == expected


async def test_a_users_own_formats_travel_with_the_job(cluster):
    class Words(mr.Reader):
        def read(self, split):
            with split.open() as file:
                return file.read().decode().split()

    class Spaced(mr.Writer):
        def write(self, records, file):
            file.write(" ".join(records).encode())

        def reader(self):
            return Words()

    write({"in.txt": "a b\nc"})
    result = await cluster.run(
        mr.Job(map=lambda word: [word * 2], read=Words(), write=Spaced()), "in.txt", "out"
    )
    assert list(result.records()) == ["aa", "bb", "cc"]


async def test_a_real_csv_survives_parquet_and_json_lines(cluster):
    source = step = shared("csv-real/banking77-train.csv")
    for name, form in (("parquet", mr.parquet()), ("jsonl", mr.jsonl()), ("csv", mr.csv())):
        step = await cluster.run(mr.Job(read=mr.csv(), write=form), step, name, maps=4)
    with open(source, newline="") as file:
        assert list(step.records()) == list(csv.DictReader(file))
