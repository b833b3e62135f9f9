"""gzip, bzip2, xz and zstd, known by a file's extension."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, Literal, TypeAlias

from asyncmr.errors import InputError, UsageError

Codec: TypeAlias = Literal["gzip", "bzip2", "xz", "zstd"]
Write: TypeAlias = Callable[[Any], object]

TYPICAL_RATIO = 4
_EXTENSIONS: dict[Codec, str] = {"gzip": ".gz", "bzip2": ".bz2", "xz": ".xz", "zstd": ".zst"}
_CODECS = {
    ending[1:]: codec for codec, extension in _EXTENSIONS.items() for ending in (extension, f".{codec}")
}
_INPUT_BYTES = 64 << 10


def of_path(path: str) -> Codec | None:
    return _CODECS.get(path.rpartition(".")[2].lower())


def extension(codec: Codec | None) -> str:
    if codec is not None and codec not in _EXTENSIONS:
        raise UsageError(f"compression={codec!r} is not one of {', '.join(map(repr, _EXTENSIONS))} or None.")
    return _EXTENSIONS[codec] if codec else ""


def decompress(stream: BinaryIO, codec: Codec, path: str, piece_bytes: int) -> Iterator[bytes]:
    """The bytes of every member, in pieces that stay within `piece_bytes` at any compression ratio."""
    import bz2
    import gzip
    import lzma
    import zlib

    try:
        if codec == "gzip":
            with gzip.GzipFile(fileobj=stream) as members:
                yield from iter(partial(members.read, piece_bytes), b"")
        elif codec == "zstd":
            import pyarrow as pa

            with pa.CompressedInputStream(stream, "zstd") as frames:
                yield from iter(partial(frames.read, piece_bytes), b"")
        else:
            yield from _members(
                stream, lzma.LZMADecompressor if codec == "xz" else bz2.BZ2Decompressor, piece_bytes
            )
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        if getattr(error, "errno", None):  # the store's fault, not the data's
            raise
        raise InputError(
            f"{path} is cut short, damaged or not {codec} at all ({error}). "
            "Copy it again, or rename it if its extension is wrong."
        ) from None


def _members(stream: BinaryIO, new_decompressor: Callable[[], Any], piece_bytes: int) -> Iterator[bytes]:
    """`BZ2File` and `LZMAFile` would take a damaged later member for the end of the file."""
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
    sink = Borrowed(file)
    with _compressor(sink, codec) as stream, sink.muted_on_error():
        yield stream.write


def _compressor(sink: Any, codec: Codec) -> Any:
    if codec == "gzip":
        import gzip

        return gzip.GzipFile("", "wb", 6, sink, mtime=0)
    if codec == "bzip2":
        import bz2

        return bz2.BZ2File(sink, "wb")
    if codec == "xz":
        import lzma

        return lzma.LZMAFile(sink, "wb", preset=1)  # the default preset takes 94 MB
    import pyarrow as pa

    return pa.CompressedOutputStream(sink, "zstd")


class Borrowed(io.RawIOBase):
    """An output file lent to a library that would close it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._muted = False

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if not self._muted:
            self._file.write(data)
        return memoryview(data).nbytes

    def tell(self) -> int:
        return self._file.tell()

    @contextmanager
    def muted_on_error(self) -> Iterator[None]:
        """Drop the trailer that the library writes as it closes: a failure there would hide the first."""
        try:
            yield
        except BaseException:
            self._muted = True
            raise
