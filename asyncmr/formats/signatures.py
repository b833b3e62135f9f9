"""Recognizes common binary formats by their first bytes, so that a text reader can say what it was given."""

import re

from asyncmr.errors import InputError

HEAD_BYTES = 512

_UNPACK = "Read its members with mr.files(), or unpack it."
_DECOMPRESS = "Decompress it, or compress it with gzip or zstd."
_CONVERT = "Convert it to Parquet or CSV, or write an mr.Reader for it."
_EXPORT = "Save it as CSV."
# How a file starts, what it is then, and what to do. The first that matches counts.
_FORMATS = (
    (rb"PAR[1E][\x00-\x1f]", "a Parquet file", "Read it with mr.parquet()."),
    (rb"asyncmr[\x01-\x08]", "a .pairs file", "Read it with mr.pairs()."),
    (rb"PK\x03\x04.*(?:xl/|opendocument\.spreadsheet)", "a spreadsheet (xlsx or ods)", _EXPORT),
    (rb"PK\x03\x04.*(?:\[Content_Types\]|docProps/|_rels/)", "an Office file (xlsx, docx or pptx)", _EXPORT),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", "an Office file (xls or doc)", _EXPORT),
    (rb"PK(?:\x03\x04|\x05\x06)", "a zip archive", _UNPACK),
    (rb".{257}ustar(?:\x00|  \x00)", "a tar archive", _UNPACK),
    # A V7 tar has no magic number, so match its octal fields.
    (rb".{99}\x00[ 0-7]{6}[ 0-7\x00]{42}[ 0-7]{6}", "a tar archive", _UNPACK),
    (rb"7z\xbc\xaf\x27\x1c", "a 7z archive", "Unpack it."),
    (rb"Rar!\x1a\x07", "a RAR archive", "Unpack it."),
    (rb"ORC", "an ORC file", _CONVERT),
    (rb"Obj\x01", "an Avro file", _CONVERT),
    (rb"ARROW1\x00|FEA1\x00", "an Arrow (Feather) file", _CONVERT),
    (rb"SQLite format 3\x00", "a SQLite database", _CONVERT),
    (rb".{8}DUCK.\x00", "a DuckDB database", _CONVERT),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", _CONVERT),
    (rb"\x89HDF\r\n", "an HDF5 file", _CONVERT),
    (rb"\x93NUMPY", "a NumPy file", _CONVERT),
    (rb"\xff\x06\x00\x00sNaPpY|\x82SNAPPY\x00", "compressed with Snappy", _DECOMPRESS),
    (rb"\x89LZO\x00", "compressed with LZO", _DECOMPRESS),
    (rb"\x1f\x9d", "compressed with Unix compress (.Z)", _DECOMPRESS),
    (rb"\x1f\x8b\x08", "compressed twice, first with gzip", "Decompress it once."),
)
# Files with these extensions have no fixed first bytes, as Hadoop and others write them.
_EXTENSIONS = {"snappy": "Snappy", "br": "Brotli", "lzo_deflate": "LZO", "lzma": "LZMA"}
_CONTROL_BYTE = re.compile(rb"[\x00-\x08]")


def refuse_other_than_text(path: str, head: bytes) -> None:
    """`head` is the start of the file, after any decompression."""
    head = head[:HEAD_BYTES]
    if _CONTROL_BYTE.search(head):  # Text may well start with "ORC" or "PAR1".
        for start, what, advice in _FORMATS:
            if re.match(start, head, re.DOTALL):
                raise InputError(f"{path} is {what}, not text. {advice}")
    codec = _EXTENSIONS.get(path.rpartition(".")[2].lower())
    if codec and (_CONTROL_BYTE.search(head) or "\ufffd" in head.decode(errors="replace")[:-1]):
        raise InputError(f"{path} is compressed with {codec}, not text. {_DECOMPRESS}")
