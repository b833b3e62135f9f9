"""Sends shuffle files from one worker to another: the server's side and the client's.

A reply is the length of a `Delivery` message, that message, and then the bytes of the segments that it lists.
Those bytes come in chunks. Each chunk starts with its plain size and its size as sent, which is smaller if it
is compressed. Checksums are checked only by the slot that reads the segments, which covers both disks and the
network at once.
"""

import asyncio
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress

import aiohttp
from aiohttp import web

from asyncmr.wire.execution import Segment
from asyncmr.wire.http.serving import receive
from asyncmr.wire.messages import LENGTH, Malformed, framed, pack, unpack
from asyncmr.wire.workers import Delivery, Fetch
from asyncmr.worker.job_store import ShuffleFiles, writing_scratch

_CHUNK = struct.Struct("<II")
_CHUNK_BYTES = 2**20
_WORTH_COMPRESSING = 0.9


async def serve_fetch(
    request: web.Request, shuffle_files_of: Callable[[str], ShuffleFiles | None]
) -> web.StreamResponse:
    fetch = await receive(request, Fetch)
    files = shuffle_files_of(fetch.job)
    found = {each: files.segments(each, fetch.partition) if files else None for each in fetch.attempts}
    segments = [segment for held in found.values() for segment in held or ()]
    delivery = Delivery(
        segments=tuple((segment.source, segment.length, segment.checksum) for segment in segments),
        missing=tuple(attempt for attempt, held in found.items() if held is None),
    )
    response = web.StreamResponse()
    total_bytes = sum(segment.length for segment in segments)
    with suppress(ConnectionError):
        await response.prepare(request)
        await response.write(framed(delivery))
        chunks = _chunks(segments, fetch.compress)
        # For a small reply, a thread would cost more than the read.
        while chunk := (
            await asyncio.to_thread(next, chunks, None) if total_bytes > 2**16 else next(chunks, None)
        ):
            await response.write(chunk)
        await response.write_eof()
    return response


def _chunks(segments: list[Segment], compress: bool) -> Iterator[bytes | memoryview]:
    left = sum(segment.length for segment in segments)
    spans = [(each.path, each.offset, each.length) for each in reversed(segments)]
    while left:
        size = min(left, _CHUNK_BYTES)
        chunk = memoryview(bytearray(_CHUNK.size + size))
        filled = _CHUNK.size
        while filled < len(chunk):
            path, offset, length = spans.pop()
            part = min(length, len(chunk) - filled)
            # What cannot be read stays zeros, and fails its checksum like any other damage.
            with suppress(OSError), open(path, "rb", 0) as file:
                os.preadv(file.fileno(), [chunk[filled : filled + part]], offset)
            if part < length:
                spans.append((path, offset + part, length - part))
            filled += part
        left -= size
        if compress and size > 4096:
            import pyarrow as pa

            packed = pa.Codec("zstd", 1).compress(chunk[_CHUNK.size :], asbytes=True)
            if compress := len(packed) < _WORTH_COMPRESSING * size:
                yield _CHUNK.pack(size, len(packed)) + packed
                continue
        _CHUNK.pack_into(chunk, 0, size, size)
        yield chunk


async def download(
    session: aiohttp.ClientSession,
    address: str,
    fetch: Fetch,
    path: str,
    timeout: aiohttp.ClientTimeout,
    proxy: str | None = None,
) -> tuple[dict[int, list[Segment]], int]:
    """Append the attempts' segments to a file. Returns them by attempt, and the bytes on the wire."""
    async with session.post(
        f"{address}/v1/shuffle", data=pack(fetch), timeout=timeout, proxy=proxy
    ) as response:
        response.raise_for_status()
        try:
            (length,) = LENGTH.unpack(await response.content.readexactly(LENGTH.size))
            delivery: Delivery = unpack(await response.content.readexactly(length), Delivery)
            with writing_scratch(path):
                file = open(path, "ab", 0)  # noqa: SIM115
            with file:
                found: dict[int, list[Segment]] = {
                    each: [] for each in {*fetch.attempts} - {*delivery.missing}
                }
                start = offset = file.tell()
                for attempt, length, checksum in delivery.segments:
                    found[attempt].append(Segment(attempt, path, offset, length, checksum))
                    offset += length
                wire_bytes = await _copy(response.content, file.fileno(), path, offset - start)
        except (asyncio.IncompleteReadError, Malformed, KeyError) as error:
            raise aiohttp.ClientPayloadError("its reply was cut short or damaged") from error
    return found, wire_bytes


async def _copy(content: aiohttp.StreamReader, descriptor: int, path: str, left: int) -> int:
    wire_bytes = 0
    while left > 0:
        size, sent = _CHUNK.unpack(await content.readexactly(_CHUNK.size))
        if not 0 < sent <= size <= min(left, _CHUNK_BYTES):
            raise Malformed
        left, wire_bytes = left - size, wire_bytes + sent
        if sent < size:
            _write(
                descriptor, path, await asyncio.to_thread(_decompress, await content.readexactly(sent), size)
            )
            continue
        while sent:  # Written as it comes, which saves joining the pieces.
            if not (data := await content.read(sent)):
                raise Malformed
            _write(descriptor, path, data)
            sent -= len(data)
    return wire_bytes


def _decompress(data: bytes, size: int) -> bytes:
    import pyarrow as pa

    return bytes(pa.Codec("zstd").decompress(data, size, asbytes=True))


def _write(descriptor: int, path: str, data: bytes) -> None:
    with writing_scratch(path):
        view = memoryview(data)
        while view:
            view = view[os.write(descriptor, view) :]
