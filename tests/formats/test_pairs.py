import io
from datetime import date
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncmr.errors import InputError
from asyncmr.formats import pairs
from asyncmr.formats.pairs import Pairs
from asyncmr.storage.listing import expand
from tests.oracle import exactly, runs_of

# What pairs-version-1.pairs holds: every kind of column.
STORED = [
    *[("text", 1)] * 2,
    ("text", 2**70),
    *[(b"bytes", (1.5, None, True))] * 2,
    *[(date(2020, 1, 2), value) for value in ({"a": [1]}, "mixed", 7, None)],
    "not a pair",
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


@given(st.integers(1, 20_000))
def test_the_splits_add_up_to_the_file(tmp_path_factory, target_bytes):
    records = [(number, "x" * (number % 50)) for number in range(1000)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pairs, "_FRAME_BYTES", 1024)
        (path := tmp_path_factory.mktemp("pairs") / "part").write_bytes(written(records))
        assert read(path, target_bytes) == records


def test_a_file_of_format_version_1_opens():
    assert exactly(read(Path(__file__).with_name("pairs-version-1.pairs"))) == exactly(STORED)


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
