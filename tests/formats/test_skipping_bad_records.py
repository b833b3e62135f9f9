"""With `--skip-bad-records`, a reader hands over each malformed record and goes on."""

import random

import pytest

import asyncmr as mr
from asyncmr.formats.base import Unreadable
from tests.formats.files import WHOLE, read, splits

BAD = object()
BLANK = object()
# A header, and each kind of line with the record that it holds.
FORMATS = {
    "lines": (mr.lines(), b"", {b"a": "a", b"": "", b"\xff": BAD, b"caf\xe9 x": BAD}),
    "tsv": (mr.tsv(), b"", {b"a\tb": ("a", "b"), b"a\t\xff": BAD}),
    "jsonl": (
        mr.jsonl(),
        b"",
        {
            b'{"a":1}': {"a": 1},
            b" ": BLANK,
            b'{"a":': BAD,
            b"1}": BAD,
            b'{"a":"\xff"}': BAD,
            b'{"a":1}{"a":2}': BAD,
            b"[" * 101 + b"]" * 101: BAD,
        },
    ),
    "csv": (
        mr.csv(),
        b"k,v\n0,0\n",
        {
            b"1,x": {"k": "1", "v": "x"},
            b'2,"x\ny"': {"k": "2", "v": "x\ny"},
            b",": BLANK,
            b"3": BAD,
            b'4,"x\ny",z': BAD,
            b'5,"x"y': BAD,
            b'6,"\n\xff"': BAD,
        },
    ),
}


def found(reader, path, split_bytes, batch_bytes=None):
    """Each record with its position; a malformed one as its text."""
    reader, results = reader.skipping_bad_records(), []
    for split in splits(reader, path, split_bytes):
        records = []
        for piece in reader.batches(split, batch_bytes) if batch_bytes else reader.chunks(split):
            if isinstance(piece, Unreadable):
                assert piece.problem
                records.append((BAD, piece.text))
            else:
                records += piece.to_pylist() if batch_bytes else piece
        results += [(reader.position(split, index), record) for index, record in enumerate(records)]
    return results


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("seed", range(4))
def test_malformed_records_are_handed_over_in_place_at_any_layout(save, name, seed):
    reader, data, kinds = FORMATS[name]
    rng, expected = random.Random(seed), [("line 2", {"k": "0", "v": "0"})] if data else []
    for line in rng.sample(2 * list(kinds), 2 * len(kinds)):
        if kinds[line] is not BLANK:
            record = (BAD, line.decode(errors="backslashreplace")) if kinds[line] is BAD else kinds[line]
            expected.append((f"line {len(data.splitlines()) + 1}", record))
        data += line + (b"\r\n" if seed % 2 else b"\n")
    path = save(data)
    in_batches = [(at, {"0": "a", "1": "b"} if each == ("a", "b") else each) for at, each in expected]
    for size in (3, 17, 50, WHOLE):
        assert found(reader, path, size) == expected
        assert found(reader, path, size, 30) == found(reader, path, size, 1 << 20) == in_batches
    with pytest.raises(mr.InputError, match=r"line.*--skip-bad-records"):
        read(reader, path)


def test_a_document_with_a_bad_byte(save):
    expected = [("the whole file", (BAD, "a\n\\xff"))]
    path = save(b"a\n\xff")
    assert found(mr.documents(), path, WHOLE) == found(mr.documents(), path, WHOLE, 100) == expected


@pytest.mark.parametrize("text", ['k,v\n1,"x\n2,y\n', 'k,v\n1,"x\n2,"y"\n3,z\n'])
@pytest.mark.parametrize("size", [4, WHOLE])
def test_a_row_whose_end_is_in_doubt_is_not_forgiven(save, text, size):
    with pytest.raises(mr.InputError, match=r"line 2: .*quote=None"):
        found(mr.csv(), save(text), size)


def test_a_forgiving_reader_is_shown_as_the_user_wrote_it():
    assert repr(mr.csv(delimiter=";").skipping_bad_records()) == "mr.csv(delimiter=';')"
