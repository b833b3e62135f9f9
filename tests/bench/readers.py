"""Each reader against a bare loop over the best library call.

Both sides hand every record to an empty loop. Times are CPU time, the best of several runs.
"""

import csv
import gzip
import json
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from asyncmr.formats.base import Reader
from asyncmr.formats.csv import Csv
from asyncmr.formats.documents import Documents
from asyncmr.formats.fixed import Fixed
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.lines import Lines
from asyncmr.formats.parquet import Parquet
from asyncmr.formats.tsv import Tsv
from asyncmr.storage.listing import expand

TARGET = 0.7
_SPLIT_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Row:
    name: str
    megabytes: float
    reader_seconds: float
    library_seconds: float

    @property
    def relative_speed(self) -> float:
        return self.library_seconds / self.reader_seconds


def measure(records: int = 200_000, runs: int = 5) -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, form, data, reader, bare in _cases(records):
            path = Path(folder, f"input{form.extension}")
            with path.open("wb") as file:
                form.write(iter(data), file)
            pairs = [(_seconds(_read(reader, path)), _seconds(bare(path))) for _ in range(runs)]
            rows.append(Row(name, path.stat().st_size / 1e6, *map(min, zip(*pairs, strict=True))))
    return rows


def _cases(count: int) -> Iterator[tuple[str, Any, list[Any], Reader, Callable[[Path], Iterable[Any]]]]:
    rng = random.Random(0)
    lines = [rng.randbytes(50).hex()[:99] for _ in range(count)] * 5
    table = [
        {"id": number, "user": line[:12], "url": f"/page/{line[12:60]}", "price": rng.randrange(9999) / 100}
        for number, line in enumerate(lines[:count])
    ]
    quoted = [{**row, "user": f'{row["user"]}, "the"\nsecond'} for row in table]
    yield "lines", Lines(), lines, Lines(), partial(_lines, open)
    yield "lines, gzip", Lines(compression="gzip"), lines[:count], Lines(), partial(_lines, gzip.open)
    yield "documents", Lines(), lines[:count], Documents(), _document
    yield "tsv", Tsv(), table, Tsv(), _tsv
    yield "csv", Csv(), table, Csv(), _csv
    yield "csv, quoted", Csv(), quoted, Csv(), _csv
    yield "jsonl", Jsonl(), table, Jsonl(), _jsonl
    yield "parquet", Parquet(), table, Parquet(), _parquet
    yield "fixed", Fixed(99), [line.encode() for line in lines], Fixed(99), _fixed


def _seconds(chunks: Iterable[Iterable[Any]]) -> float:
    start = time.process_time()
    for chunk in chunks:
        for _record in chunk:
            pass
    return time.process_time() - start


def _read(reader: Reader, path: Path) -> Iterator[Iterable[Any]]:
    for split in reader.split(expand(str(path))[0], _SPLIT_BYTES):
        yield from reader.chunks(split)


def _lines(opener: Any, path: Path) -> Iterator[Iterable[Any]]:
    with opener(path, "rt", encoding="utf-8") as file:
        yield file


def _document(path: Path) -> Iterator[Iterable[Any]]:
    yield [path.read_text("utf-8")]


def _tsv(path: Path) -> Iterator[Iterable[Any]]:
    with path.open(encoding="utf-8") as file:
        yield (line[:-1].split("\t") for line in file)


def _csv(path: Path) -> Iterator[Iterable[Any]]:
    with path.open(encoding="utf-8", newline="") as file:
        rows = csv.reader(file)
        yield map(dict, map(partial(zip, next(rows)), rows))


def _jsonl(path: Path) -> Iterator[Iterable[Any]]:
    with path.open(encoding="utf-8") as file:
        yield map(json.loads, file)


def _parquet(path: Path) -> Iterator[Iterable[Any]]:
    for batch in pq.ParquetFile(path).iter_batches(1024, use_threads=False):
        yield batch.to_pylist()


def _fixed(path: Path) -> Iterator[Iterable[Any]]:
    with path.open("rb") as file:
        yield iter(partial(file.read, 99), b"")


def run(work: Path) -> None:
    print(f"{'reader':12} {'MB/s':>7} {'library':>8} {'ratio':>6}")
    for row in measure():
        ours, theirs = row.megabytes / row.reader_seconds, row.megabytes / row.library_seconds
        verdict = "" if row.relative_speed >= TARGET else f"  under {TARGET}"
        print(f"{row.name:12} {ours:7.0f} {theirs:8.0f} {row.relative_speed:6.2f}{verdict}")
