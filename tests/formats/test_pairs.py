import io
import tracemalloc
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.errors import InputError
from asyncmr.formats import pairs
from asyncmr.formats.pairs import Pairs
from asyncmr.storage.listing import expand
from tests.columns.rows import ZONES, Plain, Slotted, spelled
from tests.oracle import exactly, runs_of

# What pairs-version-1.pairs holds: every kind of column.
STORED = [
    *[("text", 1)] * 2,
    ("text", 2**70),
    *[(b"bytes", (1.5, None, True))] * 2,
    *[(date(2020, 1, 2), value) for value in ({"a": [1]}, "mixed", 7, None)],
    "not a pair",
]

# What pairs-version-2.pairs holds besides: the kinds of column that came with it.
STORED_SINCE_2 = [
    {"price": Decimal("1.50"), "day": date(2020, 1, 2), "items": [{"n": 1}, {"n": None}], "sizes": [1.5]},
    *(Plain(time(1, 2), timedelta(3)), Slotted(np.float32(1.5), np.arange(4, dtype="i2").reshape(2, 2))),
    *(datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zone) for zone in ZONES),
    *(datetime(2024, 1, 2, tzinfo=zone) for zone in ZONES),
]


def written(records):
    Pairs().write(iter(records), file := io.BytesIO())
    return file.getvalue()


def read(path, target_bytes=2**30):
    (file,) = expand(str(path))
    return [record for split in Pairs().split(file, target_bytes) for record in Pairs().read(split)]


@given(runs_of())
def test_records_come_back_exactly(tmp_path_factory, records):
    (path := tmp_path_factory.mktemp("pairs") / "part").write_bytes(written(records))
    assert exactly(read(path)) == exactly(records)


@pytest.mark.long
@given(st.integers(1, 20_000))
def test_the_splits_add_up_to_the_file(tmp_path_factory, target_bytes):
    records = [(number, "x" * (number % 50)) for number in range(1000)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "_FRAME_BYTES", 1024)
        (path := tmp_path_factory.mktemp("pairs") / "part").write_bytes(written(records))
        assert read(path, target_bytes) == records


def test_a_file_of_format_version_1_opens():
    assert exactly(read(Path(__file__).with_name("pairs-version-1.pairs"))) == exactly(STORED)


def test_a_file_of_format_version_2_opens():
    sample = Path(__file__).with_name("pairs-version-2.pairs")
    assert sample.read_bytes()[7] == written([])[7] == 2
    assert spelled(read(sample)) == spelled([*STORED, *STORED_SINCE_2])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:8], "cut short"),
        (lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:], "damaged at byte"),
        (lambda data: data[:7] + b"\x63" + data[8:], "format version 99"),
        (lambda data: b"some\ttext\n", "not written by mr.pairs"),
    ],
)
def test_a_file_that_is_not_whole_is_refused_by_name(damage, message, tmp_path):
    (path := tmp_path / "part").write_bytes(damage(written(STORED)))
    with pytest.raises(InputError, match=f"{path}.*{message}"):
        read(path)


def test_batches_have_a_key_and_a_value_column(tmp_path):
    (path := tmp_path / "part").write_bytes(written([("a", [1]), ("b", [2, 3])]))
    (file,) = expand(str(path))
    batches = [batch for split in Pairs().split(file, 2**30) for batch in Pairs().batches(split, 2**20)]
    assert pa.Table.from_batches(batches).to_pydict() == {"key": ["a", "b"], "value": [[1], [2, 3]]}


def test_very_large_values_are_written_one_at_a_time(tmp_path):
    size = 8 * 2**20
    records = (record for number in range(4) for record in ({"text": "small"}, {"text": str(number) * size}))
    tracemalloc.start()
    try:
        with open(tmp_path / "part", "wb") as file:
            Pairs().write(records, file)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert size < peak_bytes < 2.5 * size  # The value, and its bytes.
    assert [len(record["text"]) for record in read(tmp_path / "part")] == [5, size] * 4
