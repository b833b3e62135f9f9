"""An object as a seekable stream of range requests, each pinned to the object's ETag."""

import io
from collections import deque
from collections.abc import Buffer
from concurrent.futures import Executor, Future
from typing import Any, Protocol

from asyncmr.process import progress
from asyncmr.storage.base import READ_BUFFER_BYTES, Conflict, File, changed

_MIN_WINDOW_BYTES = 64 << 10
_MAX_WINDOW_BYTES = 4 << 20
_WINDOWS_AHEAD = 2


class RangeSource(Protocol):
    @property
    def threads(self) -> Executor: ...

    def get_range(self, path: str, start: int, end: int, version: str, /) -> tuple[Buffer, int]:
        """Those bytes, and the size of the whole file. Raises `Conflict` if it is another version."""


class ObjectReader(io.BufferedReader):
    def __init__(self, source: RangeSource, file: File, read_ahead: bool = True) -> None:
        self._ranges = _RangeReader(source, file, _WINDOWS_AHEAD if read_ahead else 0)
        super().__init__(self._ranges, READ_BUFFER_BYTES)

    def expect(self, count_bytes: int) -> None:
        """The caller will read this much from here, and perhaps the rest of a line."""
        self._ranges.expected_end = self.tell() + count_bytes + _MIN_WINDOW_BYTES


class _RangeReader(io.RawIOBase):
    """Fetches an object one range, or *window*, at a time, with the next few requested in the background.

    It reads ahead up to `expected_end` if the caller has set that. Otherwise it reads ahead by as much as has
    been read since the last seek, so a long scan gets large requests and a short read stays cheap.
    """

    def __init__(self, source: RangeSource, file: File, windows_ahead: int) -> None:
        self.expected_end = 0
        self._source = source
        self._file = file
        self._windows_ahead = windows_ahead
        self._position = 0
        self._last_seek = 0
        self._start = 0
        self._window = memoryview(b"")
        self._ahead: deque[Future[memoryview]] = deque()
        self._requested_end = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._file.size_bytes)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size_bytes:
            return 0
        if not 0 <= self._position - self._start < len(self._window):
            self._advance(len(buffer))
        data = self._window[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        progress.current.read_bytes += len(data)
        return len(data)

    def close(self) -> None:
        self._drop_windows()
        super().close()

    def _drop_windows(self) -> None:
        self._window = memoryview(b"")
        while self._ahead:
            self._ahead.pop().cancel()

    def _advance(self, wanted_bytes: int) -> None:
        """Make the window start at the current position, and request the windows after it."""
        start = self._position
        if start != self._start + len(self._window) or not self._ahead:
            if start != self._start + len(self._window):
                self._last_seek = start
            self._drop_windows()
            self._requested_end = start
        fetch_end = self.expected_end if self.expected_end > start else 2 * start - self._last_seek
        fetch_end = max(fetch_end, start + wanted_bytes, start + _MIN_WINDOW_BYTES)
        fetch_end = min(fetch_end, self._file.size_bytes)
        prefetched = self._ahead.popleft() if self._ahead else None
        span = None if prefetched else self._next_range(fetch_end)
        while len(self._ahead) < self._windows_ahead and self._requested_end < fetch_end:
            self._ahead.append(self._source.threads.submit(self._fetch, self._next_range(fetch_end)))
        try:
            self._window = prefetched.result() if prefetched else self._fetch(span)
        except BaseException:
            self._drop_windows()
            raise
        self._start = start

    def _next_range(self, fetch_end: int) -> tuple[int, int]:
        start = self._requested_end
        self._requested_end = min(fetch_end, start + _MAX_WINDOW_BYTES)
        return start, self._requested_end

    def _fetch(self, span: Any) -> memoryview:
        file = self._file
        try:
            data, size_bytes = self._source.get_range(file.path, span[0], span[1], file.version)
        except Conflict:
            raise changed(file) from None
        if size_bytes != file.size_bytes:
            raise changed(file)
        return memoryview(data)
