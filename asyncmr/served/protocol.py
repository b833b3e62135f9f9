"""What a `ServedStore` asks of the file server. Every request is safe to repeat.

A frame is a length and that many bytes. A request is one frame, and so is its reply: a `DiskFailure` or
None, and a value. File contents follow as frames of their own. Messages are JSON, which unlike msgpack can
hold a file name that is not UTF-8.
"""

import json
import socket
import struct
from collections.abc import Buffer
from typing import Any, Literal

import msgspec
from msgspec import Struct

MAX_FRAME_BYTES = 2**30
_LENGTH = struct.Struct("<I")
_SMALL_BYTES = 2**14


class _Request(Struct, frozen=True, tag=True):
    pass


class OnPath(_Request, frozen=True):
    """Call the `Store` method of that name."""

    method: Literal[
        "stat", "exists", "is_writable", "entries", "walk",
        "touch", "make_folder", "delete_tree", "remove_if_empty",
    ]  # fmt: skip
    path: str


class OnPaths(_Request, frozen=True):
    method: Literal["folders_among", "sync", "delete"]
    paths: list[str]


class Move(_Request, frozen=True):
    moves: list[tuple[str, str]]


class OnLock(_Request, frozen=True):
    method: Literal["lock", "is_held", "release"]
    path: str
    owner: str


class Get(_Request, frozen=True):
    """Unless it fails, the contents follow the reply."""

    path: str


class ReadRange(_Request, frozen=True):
    """The reply is the file's size. Unless it fails, the bytes follow."""

    path: str
    version: str
    start: int
    end: int


class Put(_Request, frozen=True):
    """The contents follow, as one frame."""

    path: str


class Create(_Request, frozen=True):
    """The contents follow, up to an empty frame. If the connection ends before that, the file is deleted."""

    path: str


type FileRequest = OnPath | OnPaths | Move | OnLock | Get | ReadRange | Put | Create


class DiskFailure(Struct, frozen=True):
    """An `OSError` on the client's machine. `code` is its errno's name, since numbers differ by system."""

    code: str
    text: str


class Channel:
    """Frames on a blocking socket. It raises `ConnectionError` when the other side has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._incoming = connection, connection.makefile("rb")

    def send_bytes(self, data: Buffer) -> None:
        view = memoryview(data).cast("B")
        if len(view) < _SMALL_BYTES:
            self._socket.sendall(_LENGTH.pack(len(view)) + view)
        else:
            self._socket.sendall(_LENGTH.pack(len(view)))
            self._socket.sendall(view)

    def receive_bytes(self, limit_bytes: int = MAX_FRAME_BYTES) -> bytes:
        (size_bytes,) = _LENGTH.unpack(self._exactly(_LENGTH.size))
        if size_bytes > limit_bytes:
            raise ConnectionError(f"a frame is over the limit of {limit_bytes:,} bytes")
        return self._exactly(size_bytes)

    def send(self, message: object) -> None:
        self.send_bytes(json.dumps(msgspec.to_builtins(message)).encode())

    def receive(self, kind: Any) -> Any:
        try:
            return msgspec.convert(json.loads(self.receive_bytes()), kind)
        except ValueError as error:
            raise ConnectionError(f"a message is malformed: {error}") from None

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()

    def _exactly(self, size_bytes: int) -> bytes:
        data = self._incoming.read(size_bytes)
        if len(data) < size_bytes:
            raise ConnectionError("the connection was closed")
        return data
