import gzip
import random

import pytest

from asyncmr import columns
from asyncmr.errors import ContractError, InputError, UsageError
from asyncmr.formats.fixed import Fixed
from tests.formats.files import positions, read, read_batches, written, written_batches


def test_splits_of_any_size_add_up_to_the_file(save):
    rng = random.Random(0)
    records = [bytes(rng.choices(b"\0\n\xff", k=3)) for _ in range(10)]
    path = save(written(Fixed(3), records))
    for size in range(1, 32):
        assert read(Fixed(3), path, size) == read_batches(Fixed(3), path, size, 7) == records
    assert positions(Fixed(3), path, 7)[-1] == "record 10"


def test_a_part_of_a_record_is_an_error(save):
    for path in (save(b"12345"), save(gzip.compress(b"12345"), "input.gz")):
        with pytest.raises(InputError, match=r"input.* ends with 2 bytes"):
            read(Fixed(3), path)


def test_a_key_and_a_value_are_written_end_to_end():
    records = [(b"a", b"bc"), (b"de", b"f")]
    assert (
        written(Fixed(3), records)
        == written_batches(Fixed(3), [columns.from_immutables(records)])
        == b"abcdef"
    )


@pytest.mark.parametrize("records", [[b"ab", b"cdef"], ["abc"], [(b"a", 1)]])
def test_other_records_are_refused(records):
    with pytest.raises(ContractError, match="cannot write the record"):
        written(Fixed(3), records)
    with pytest.raises(ContractError, match="cannot write the record"):
        written_batches(Fixed(3), [columns.from_immutables(records)])


def test_the_size_is_checked():
    with pytest.raises(UsageError):
        Fixed(0)
