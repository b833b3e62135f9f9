import random
import subprocess
import sys
import tracemalloc

import pytest

from asyncmr.errors import InputError, UsageError
from asyncmr.formats.documents import Documents
from asyncmr.formats.jsonl import Jsonl
from asyncmr.formats.lines import Lines
from asyncmr.process import progress
from asyncmr.storage import File
from tests.formats.files import WHOLE, positions, read, read_batches, splits


@pytest.mark.parametrize("seed", range(25))
def test_splits_of_any_size_add_up_to_the_file(save, seed):
    rng = random.Random(seed)
    data = "".join(rng.choices(["a", "é", "語", "😀", "\n", "\r", "\r\n"], k=rng.randrange(20))).encode()
    path, expected = save(data), [line.decode() for line in data.splitlines()]
    for size in range(1, len(data) + 2):
        assert read(Lines(), path, size) == expected
        assert read_batches(Lines(), path, WHOLE, size) == expected
    assert positions(Lines(), path, 3) == [f"line {number + 1}" for number in range(len(expected))]


@pytest.mark.parametrize("size", [2047, 2048, 2049, 32768, 100_000, WHOLE])
def test_long_lines_with_crlf_on_the_edges_of_reads(save, size):
    lines = ["x" * length for length in (2047, 2046, 32767, 200_000, 0, 2048, 5)]
    assert read(Lines(), save("\r\n".join(lines)), size) == lines


def test_only_lf_crlf_and_cr_end_a_line(save):
    line = "a\u2028b\x0c\x0b\x1c\x85c"
    assert read(Lines(), save(line)) == read_batches(Lines(), save(line)) == [line]


@pytest.mark.parametrize("size", range(1, 8))
def test_a_byte_order_mark_is_dropped_only_at_the_start(save, size):
    assert read(Lines(), save("\ufeffa\na\n\ufeffb"), size) == ["a", "a", "\ufeffb"]
    assert read(Lines(), save("\ufeff"), size) == read(Lines(), save(""), size) == []


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1", "shift_jis"])
@pytest.mark.parametrize("size", [3, WHOLE])
def test_another_encoding_is_an_error_until_it_is_given(save, encoding, size):
    path = save("a\n±b\n".encode(encoding))
    for reader, reading in ((Lines(), read), (Lines(), read_batches), (Documents(), read)):
        with pytest.raises(InputError, match=r"input.txt, line [12]: .*encoding="):
            reading(reader, path, size)
    assert read(Lines(encoding=encoding), path, size) == ["a", "±b"]
    assert read(Documents(encoding=encoding), path) == [(str(path), "a\n±b\n")]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("size", [50_000, WHOLE])
def test_a_stray_byte_is_found_by_its_line_or_replaced(save, encoding, size):
    path = save(b"good\r\n" * 30_000 + b"b\x81d\n")
    with pytest.raises(InputError, match="line 30001: "):
        read(Lines(encoding=encoding), path, size)
    assert read(Lines(encoding=encoding, errors="replace"), path, size)[-1] == "b\ufffdd"


def test_a_record_over_the_limit_is_refused_before_it_is_read(save):
    path = save("a\n" + "x" * 3_000_000)
    for reader, where in ((Lines(max_record_bytes=1000), "line 2"), (Documents(max_record_bytes=1000), "")):
        before = progress.current.read_bytes
        with pytest.raises(InputError, match=f"input.txt.*{where}.*max_record_bytes="):
            read(reader, path)
        assert progress.current.read_bytes - before < 1_500_000


def test_a_tiny_split_of_a_huge_file_is_cheap(save):
    assert Lines().split(File("/huge", 10**15, ""), 10)[-1].start == 10**15 - 10
    split = splits(Lines(), save("0123456789\n" * 200_000), 16_000)[100]
    before = progress.current.read_bytes
    assert len(list(Lines().read(split))) in (1454, 1455)
    assert progress.current.read_bytes - before < 40_000


def test_a_document_keeps_its_line_endings(save):
    path, empty = save("\ufeffa\r\nb"), save("")
    assert read(Documents(), path, 1) == [(str(path), "a\r\nb")]
    assert read_batches(Documents(), empty) == [{"path": str(empty), "text": ""}]


@pytest.mark.parametrize("options", [{"encoding": "utf-9"}, {"errors": "guess"}, {"compression": "zip"}])
def test_a_bad_option_is_refused_at_once(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))}="):
        Lines(**options)


def test_planning_loads_neither_arrow_nor_numpy():
    code = """if True:
        import sys
        from asyncmr.formats import csv, documents, files, fixed, jsonl, lines, parquet, tsv
        from asyncmr.storage import File, listing
        texts = csv.Csv(), documents.Documents(), jsonl.Jsonl(), lines.Lines(), tsv.Tsv()
        for form in (*texts, files.Files(), fixed.Fixed(10)):
            list(form.split(File("/f", 100, ""), 10))
        parquet.Parquet()
        assert not {"pyarrow", "numpy", "obstore"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", range(10))
def test_long_lines_are_read_as_short_ones_are(save, monkeypatch, seed):
    monkeypatch.setattr("asyncmr.formats.text._LONG_LINE_BYTES", 2)
    data = "".join(random.Random(seed).choices(["abc", "é", "\n", "\r", "\r\n"], k=30)).encode()
    (split,) = splits(Lines(), save(data))
    for size in range(1, 12):
        lines = [line for block in Lines().blocks(split, size) for line in block.lines()]
        assert lines == [line.decode() for line in data.splitlines()]


@pytest.mark.parametrize("reader", [Lines(), Jsonl()], ids=repr)
def test_a_long_line_is_copied_once_on_its_way_to_a_record(save, reader):
    size_bytes = 6_000_000
    (split,) = splits(reader, save(f'"{"x" * size_bytes}"\n1\n' * 3))
    tracemalloc.start()
    try:
        assert sum(map(len, reader.chunks(split))) == 6
        assert tracemalloc.get_traced_memory()[1] < 2.2 * size_bytes
    finally:
        tracemalloc.stop()
