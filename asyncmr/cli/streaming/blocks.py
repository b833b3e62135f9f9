"""Blocks of whole lines, each ending in LF alone."""

from collections.abc import Iterable, Iterator

from asyncmr.errors import JobFailed
from asyncmr.formats.limits import MAX_RECORD_BYTES
from asyncmr.formats.text import with_lf_endings


def with_plain_endings(lines: bytes) -> bytes:
    """CRLF and a lone CR end a line too, as they do in Hadoop, and so does the end of the data."""
    lines = with_lf_endings(lines)
    return lines if lines.endswith(b"\n") else lines + b"\n"


def blocks_of_lines(pieces: Iterable[bytes], block_bytes: int) -> Iterator[bytes]:
    """A command's output in blocks that end at the first line ending past `block_bytes`.

    The cuts do not depend on how the pipe happened to deliver the bytes. Two attempts of a map must write
    the same output, or the reducers that read the first would have to run again.
    """
    held, searched = bytearray(), block_bytes
    for piece in pieces:
        held += piece
        while end := held.find(b"\n", searched) + 1:
            yield with_plain_endings(bytes(memoryview(held)[:end]))
            del held[:end]
            searched = block_bytes
        searched = max(searched, len(held))
        if len(held) > block_bytes + MAX_RECORD_BYTES:
            raise JobFailed(f"A command printed more than {MAX_RECORD_BYTES:,} bytes without a line feed")
    if held:
        yield with_plain_endings(bytes(held))
