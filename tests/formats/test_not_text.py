"""A text reader that is given something else reads its contents, or refuses it by name."""

import gzip
import io
import random
import sqlite3
import struct
import tarfile
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.orc
import pytest

import asyncmr as mr
from tests.formats.files import WHOLE, read, read_batches, splits, written
from tests.formats.test_compression import COMPRESS

TEXT = b"k,v\n" + b"1,x\n" * 200
TABLE = pa.table({"k": ["1"] * 200})


def made_by(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def tar(stream):
    with tarfile.open(fileobj=stream, mode="w") as archive:
        member = tarfile.TarInfo("a.csv")
        member.size = len(TEXT)
        archive.addfile(member, io.BytesIO(TEXT))


def zip_of(name):
    def write(stream):
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(name, TEXT)

    return made_by(write)


def sqlite():
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE t (k)")
        return database.serialize()


def hadoop_block(codec):
    block = pa.compress(TEXT, codec, asbytes=True)
    return struct.pack(">II", len(TEXT), len(block)) + block


def long_zstd():
    """A frame of one stored block, whose header asks for a window of 2 GiB."""
    return b"\x28\xb5\x2f\xfd\x00\xa8" + (len(TEXT) << 3 | 1).to_bytes(3, "little") + TEXT


REFUSED = {
    "a.tar": (lambda: made_by(tar), r"a tar archive.*mr\.files"),
    "old.tar": (lambda: made_by(tar).replace(b"ustar\x0000", bytes(8)), "a tar archive"),
    "a.tar.gz": (lambda: gzip.compress(made_by(tar)), "a tar archive"),
    "a.zip": (lambda: zip_of("a.csv"), r"a zip archive.*mr\.files"),
    "a.xlsx": (lambda: zip_of("[Content_Types].xml"), "xlsx.*CSV"),
    "a.parquet": (lambda: written(mr.parquet(), [{"k": 1}]), r"mr\.parquet"),
    "a.pairs": (lambda: written(mr.pairs(), [("k", 1)]), r"mr\.pairs"),
    "a.orc": (lambda: made_by(lambda stream: pa.orc.write_table(TABLE, stream)), "an ORC file"),
    "a.arrow": (lambda: made_by(lambda stream: pa.ipc.new_file(stream, TABLE.schema).close()), "an Arrow"),
    "a.avro": (lambda: b"Obj\x01\x04\x14avro.codec\x08null", "an Avro file"),
    "a.db": (sqlite, "a SQLite database"),
    "a.snappy": (lambda: hadoop_block("snappy"), "compressed with Snappy"),
    "a.lz4": (lambda: hadoop_block("lz4_raw"), "Hadoop's own kind of LZ4"),
    "a.zst": (long_zstd, "zstd --long"),
    "a.gz": (lambda: gzip.compress(gzip.compress(TEXT)), "compressed twice"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_another_format_is_refused_by_name_from_every_split(save, name):
    make, message = REFUSED[name]
    path = save(make(), name)
    file = mr.File(str(path), path.stat().st_size, str(path.stat().st_mtime_ns))
    for reader in (
        mr.lines(),
        mr.lines(errors="replace"),
        mr.csv(),
        mr.jsonl().skipping_bad_records(),
        mr.documents(),
    ):
        for split in reader.split(file, file.size_bytes // 3):
            with pytest.raises(mr.InputError, match=f"{name} .*{message}"):
                list(reader.read(split))


@pytest.mark.parametrize("codec", ["gz", "bz2", "xz", "zst", "lz4"])
@pytest.mark.parametrize("name", ["part-00000", "a.csv"])
def test_compression_is_known_without_its_extension(save, codec, name):
    path = save(COMPRESS[codec](TEXT), name)
    for size in (7, WHOLE):
        assert read(mr.lines(), path, size) == TEXT.decode().splitlines()
        assert (
            read(mr.csv(), path, size) == read_batches(mr.csv(), path, size) == [{"k": "1", "v": "x"}] * 200
        )
    assert read(mr.documents(), path) == [(str(path), TEXT.decode())]
    (sample,) = mr.csv().sample_splits(splits(mr.csv(), path)[0].file, 7)
    assert next(iter(mr.csv().read(sample))) == {"k": "1", "v": "x"}


@pytest.mark.parametrize("start", ["PAR1\tgene", "ORC", "BZh9", "Obj", "asyncmr", "SEQ"])
def test_text_that_starts_like_another_format_is_text(save, start):
    assert read(mr.lines(), save(f"{start}\nb\n"), 3) == [start, "b"]


def test_binary_records_may_start_like_anything(save):
    assert read(mr.fixed(4), save(b"\x1f\x8b\x08\0PK\x03\x04")) == [b"\x1f\x8b\x08\0", b"PK\x03\x04"]


def test_utf_16_is_not_forgiven_as_one_bad_line(save):
    with pytest.raises(mr.InputError, match=r"line 1: .*encoding="):
        read(mr.lines().skipping_bad_records(), save("a\nb\n".encode("utf-16")))


def test_gzip_members_may_start_anywhere_in_a_read(save, monkeypatch):
    def member(stream):
        with gzip.GzipFile("a name.txt", "wb", fileobj=stream) as file:
            file.write(TEXT)

    path = save(made_by(member) * 3, "a.gz")
    for input_bytes in range(1, 80):
        monkeypatch.setattr("asyncmr.formats.compression._INPUT_BYTES", input_bytes)
        assert read(mr.lines(), path) == TEXT.decode().splitlines() * 3


def test_a_wrong_gzip_checksum_is_noticed(save):
    data = bytearray(gzip.compress(random.Random(0).randbytes(500).hex().encode(), 0))
    data[100] ^= 1
    with pytest.raises(mr.InputError, match="damaged"):
        read(mr.lines(), save(bytes(data), "a.gz"))


def test_a_compressed_split_knows_its_stored_size():
    (split,) = mr.lines().split(mr.File("/a.gz", 1000, ""), 10)
    assert split.stored_bytes == 1000 < split.size_bytes
