"""A stream to a new object: one request if it is small, else a multipart upload as it is written."""

import io
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Full, Queue
from typing import Any

from asyncmr.storage.bucket import Bucket

PART_BYTES = 8 << 20
_PIECE_BYTES = 1 << 20
_PARTS_IN_FLIGHT = 2


class Upload(io.RawIOBase):
    """The object appears on `finish`. Closing without it abandons the upload."""

    def __init__(self, bucket: Bucket, path: str) -> None:
        self._bucket = bucket
        self._path = path
        self._buffer = bytearray()
        self._written_bytes = 0
        self._pieces: Queue[bytearray | None] = Queue(2)
        self._sender: threading.Thread | None = None
        self._error: Exception | None = None
        self._finished = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written_bytes

    def write(self, data: Any) -> int:
        view = memoryview(data).cast("B")
        for start in range(0, len(view), _PIECE_BYTES):
            self._buffer += view[start : start + _PIECE_BYTES]
            if len(self._buffer) >= (_PIECE_BYTES if self._sender else PART_BYTES):
                self._send_buffer()
        self._written_bytes += len(view)
        return len(view)

    def finish(self) -> None:
        if self._sender is None:
            with self._bucket.request(self._path) as key:
                self._bucket.client.put(key, self._buffer, use_multipart=False)
            return
        self._send_buffer()
        self._finished = True
        self.close()
        if self._error:
            raise self._error

    def close(self) -> None:
        if self._sender:
            self._offer(None)
            self._sender.join()
        super().close()

    def _send_buffer(self) -> None:
        if self._sender is None:
            self._sender = threading.Thread(target=self._send, name="asyncmr-upload", daemon=True)
            self._sender.start()
        self._offer(self._buffer)
        self._buffer = bytearray()
        if self._error:
            raise self._error

    def _offer(self, piece: bytearray | None) -> None:
        """Queue a piece, or None for the end. Waits for room, unless the sending thread has stopped."""
        while self._sender and self._sender.is_alive():
            with suppress(Full):
                return self._pieces.put(piece, timeout=0.1)
        return None

    def _send(self) -> None:
        """obstore's own writer cannot be told to abort, but `put` aborts when its iterator fails."""
        try:
            with self._bucket.request(self._path) as key:
                self._bucket.client.put(
                    key, self._queued_pieces(), chunk_size=PART_BYTES, max_concurrency=_PARTS_IN_FLIGHT
                )
        except Exception as error:
            self._error = error

    def _queued_pieces(self) -> Iterator[bytearray]:
        yield from iter(self._pieces.get, None)
        if not self._finished:
            raise OSError("the upload was abandoned")
