"""Public files whose contents other people have counted."""

import csv
import json
import re

import pyarrow.parquet as pq
import pytest

from asyncmr.formats.csv import Csv
from asyncmr.formats.documents import Documents
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.lines import Lines
from asyncmr.formats.parquet import Parquet
from tests.formats.files import read, read_batches, splits
from tests.shared_data import shared


@pytest.mark.parametrize(
    ("reader", "pattern", "count"),
    [
        (Csv(), "csv-real/banking77-train.csv", 10_003),
        (Csv(), "csv-real/population-crlf.csv", 17_195),
        (Csv(), "csv-real/winequality-red-semicolon.csv", 1599),
        (Jsonl(), "jsonl/*.jsonl", 1319),
        (Lines(), "text/zh-sentences.txt", 500),
        (Lines(), "text/ru-sentences.txt", 601),
        (Lines(), "hadoop/blockEndingInCR*", 41_052),
        (Lines(), "hadoop/concat.*", 6),
        (Lines(), "hadoop/test*Concat*", 84),
        (Lines(), "hadoop/testBOM.txt", 2),
        (Lines(), "hadoop/recordSpanning*", 4),
    ],
)
def test_record_counts(reader, pattern, count):
    folder, name = pattern.split("/")
    paths = list(shared(folder).glob(name))
    assert paths
    for path in paths:
        records = read(reader, path, 20_011)
        assert len(records) == count
        assert read_batches(reader, path) == records


def test_csv_spectrum():
    paths = list(shared("csv-spectrum/csvs").iterdir())
    assert len(paths) == 11
    for path in paths:
        expected = json.loads(shared(f"csv-spectrum/json/{path.stem}.json").read_bytes())
        assert read(Csv(), path) == read(Csv(), path, 1) == read_batches(Csv(), path) == expected


def test_parquet_test_files():
    with shared("parquet/delta_binary_packed_expect.csv").open() as file:
        expected = [{name: int(value) for name, value in row.items()} for row in csv.DictReader(file)]
    assert read(Parquet(), shared("parquet/delta_binary_packed.parquet"), 1) == expected
    for path in shared("parquet").glob("*.parquet"):
        assert (
            read(Parquet(), path) == pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read().to_pylist()
        )


def test_the_words_of_the_books():
    books = shared("gutenberg")
    for texts in (read(Lines(), books, 100_000), [text for _, text in read(Documents(), books)]):
        words = re.findall(r"[^\W\d_]+", "\n".join(texts))
        assert (len(set(words)), len(words)) == (22_107, 623_948)


def test_the_edges_of_the_graph():
    edges = [
        line.split("\t")
        for line in read(Lines(), shared("graph/as20graph.txt"), 50_000)
        if not line.startswith("#")
    ]
    assert (len({node for edge in edges for node in edge}), len(edges)) == (6474, 26_467)


def test_the_malformed_log_line_is_found_by_number():
    assert [
        Lines().position(split, index)
        for split in splits(Lines(), shared("access-log/apache_combined.log"), 300_000)
        for index, line in enumerate(Lines().read(split))
        if not line.endswith('"')
    ] == ["line 8899"]
