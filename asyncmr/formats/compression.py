"""Decompresses input, whose codec is told by its first bytes or its extension, and compresses output."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, BinaryIO, Literal

from asyncmr.errors import InputError, UsageError

type Codec = Literal["gzip", "bzip2", "xz", "zstd"]
type Write = Callable[[Any], object]

TYPICAL_RATIO = 4
_EXTENSIONS: dict[Codec, str] = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_CODECS: dict[str, str] = {
    **{ending[1:]: codec for codec, extension in _EXTENSIONS.items() for ending in (extension, f".{codec}")},
    "tgz": "gzip",
    "tbz2": "bzip2",
    "txz": "xz",
    "tzst": "zstd",
    "deflate": "deflate",
    "lz4": "lz4",
}
_STARTS = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)|(?P<lz4>\x04\x22\x4d\x18)"
)
_INPUT_BYTES = 64 << 10
_GZIP_LEVEL = 2
_GZIP_PIECE_BYTES = 256 << 10


def of_path(path: str) -> str | None:
    return _CODECS.get(path.rpartition(".")[2].lower())


def of_head(head: bytes) -> str | None:
    """The codec of a file that starts with these bytes, or None. No text file starts like one of these."""
    start = _STARTS.match(head)
    return start.lastgroup if start else None


def extension(codec: Codec | None) -> str:
    if codec is not None and codec not in _EXTENSIONS:
        raise UsageError(f"compression={codec!r} is not one of {', '.join(map(repr, _EXTENSIONS))} or None.")
    return _EXTENSIONS[codec] if codec else ""


def decompress(stream: BinaryIO, codec: str, path: str, piece_bytes: int) -> Iterator[bytes]:
    """The decompressed bytes, in pieces of at most `piece_bytes` however well the data was compressed."""
    import bz2
    import lzma

    from isal import igzip_lib

    decompressors: dict[str, Callable[[], Any]] = {
        "gzip": partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
        "deflate": partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_ZLIB),
        "bzip2": bz2.BZ2Decompressor,
        "xz": lzma.LZMADecompressor,
    }
    isal_error: Any = igzip_lib.IsalError
    try:
        if codec in decompressors:
            yield from _members(stream, decompressors[codec], piece_bytes)
        else:
            import pyarrow as pa

            with pa.CompressedInputStream(stream, codec) as frames:
                yield from iter(partial(frames.read, piece_bytes), b"")
    except (EOFError, OSError, lzma.LZMAError, isal_error) as error:
        if getattr(error, "errno", None):  # An errno means that reading failed, not that the data is bad.
            raise
        raise _undecodable(path, codec, error) from None


def _zstd_message_says_window_too_large(error: Exception) -> bool:
    """Arrow passes on zstd's message but not its error code, so the text is all there is to go by."""
    return "too much memory" in str(error)


def _undecodable(path: str, codec: str, error: Exception) -> InputError:
    if codec == "zstd" and _zstd_message_says_window_too_large(error):
        return InputError(
            f"{path} was made by zstd --long, with a window over the limit of 128 MiB. "
            "Compress it again without --long, or with --long=27."
        )
    other_kind = " Hadoop's own kind of LZ4 and lz4 -l cannot be read." if codec == "lz4" else ""
    return InputError(
        f"{path} is cut short, damaged or not {codec} at all ({error}). "
        f"Copy it again, or rename it if its extension is wrong.{other_kind}"
    )


def _members(stream: BinaryIO, new_decompressor: Callable[[], Any], piece_bytes: int) -> Iterator[bytes]:
    """Decompress one *member* after another: files that were compressed apart and then concatenated.

    `BZ2File` and `LZMAFile` would take a damaged later member for the end of the file.
    """
    data = b""
    while data := data or stream.read(_INPUT_BYTES):
        if not (data := data.lstrip(b"\0")):  # padding between members
            continue
        member = new_decompressor()
        while not member.eof:
            if member.needs_input and not (data := data or stream.read(_INPUT_BYTES)):
                raise EOFError("it ends in the middle of a member")
            if piece := member.decompress(data, piece_bytes):
                yield piece
            data = b""
        data = member.unused_data


@contextmanager
def compressing(file: BinaryIO, codec: Codec | None) -> Iterator[Write]:
    """A function that writes to `file` through the codec. Leaves `file` open."""
    if codec is None:
        yield file.write
        return
    sink = UnclosableFile(file)
    with _compressor(sink, codec) as stream, sink.discarding_after_error():
        yield stream.write


def _compressor(sink: Any, codec: Codec) -> Any:
    if codec == "gzip":
        return _Gzip(sink)
    if codec == "bzip2":
        import bz2

        return bz2.BZ2File(sink, "wb")
    if codec == "xz":
        import lzma

        return lzma.LZMAFile(sink, "wb", preset=1)  # the default preset takes 94 MB
    import pyarrow as pa

    return pa.CompressedOutputStream(sink, "zstd")


class _Gzip(AbstractContextManager["_Gzip"]):
    """Writes gzip with the ISA-L library, in pieces of one size.

    Its output depends on how its input is cut, and every attempt of a task should write the same bytes.
    """

    def __init__(self, sink: Any) -> None:
        from isal import isal_zlib

        self._sink = sink
        self._compressor = isal_zlib.compressobj(_GZIP_LEVEL, wbits=16 + isal_zlib.MAX_WBITS)  # 16: as gzip
        self._held = bytearray()

    def write(self, data: Any) -> None:
        rest = memoryview(data)
        while len(rest) >= (room := _GZIP_PIECE_BYTES - len(self._held)):
            self._held += rest[:room]
            self._sink.write(self._compressor.compress(self._held))
            self._held.clear()
            rest = rest[room:]
        self._held += rest

    def __exit__(self, *_: object) -> None:
        self._sink.write(self._compressor.compress(self._held) + self._compressor.flush())


class UnclosableFile(io.RawIOBase):
    """Wraps an output file for a library that would close it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._is_discarding = False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._is_discarding:
            self._file.write(data)
        return memoryview(data).nbytes

    def tell(self) -> int:
        return self._file.tell()

    @contextmanager
    def discarding_after_error(self) -> Iterator[None]:
        """After an error, drop what the library still writes as it closes.

        If that write failed too, its error would hide the first.
        """
        try:
            yield
        except BaseException:
            self._is_discarding = True
            raise
