"""Stands in for the functions through which Python reads files, folders and variables.

An audit hook would need no stand-ins. But it sees neither `os.stat` nor the environment, cannot be removed,
and is called for each `id()`, which slows `copy.deepcopy` by a third.
"""

import functools
import io
import os
import subprocess
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from asyncmr.process.reads import Access, listeners, tell

type _Accesses = Iterator[tuple[Access, Any]]


def _path(given: Any, folder: int | None = None) -> str | None:
    """None for anything else, which the real function will deal with."""
    with suppress(TypeError, OSError):
        path = os.fsdecode(given)
        return path if folder is None else os.path.join(os.readlink(f"/proc/self/fd/{folder}"), path)
    return None


def _open(file: Any, mode: Any = "r", *_: Any, opener: Any = None, **__: Any) -> _Accesses:
    if "w" in mode or "x" in mode:
        yield "write", None if opener else _path(file)  # An opener may take a folder's name.
    elif "r" in mode or "+" in mode:
        yield "read", _path(file)


def _os_open(path: Any, flags: int, *_: Any, dir_fd: int | None = None, **__: Any) -> _Accesses:
    if flags & (os.O_TRUNC | os.O_EXCL) and not flags & os.O_DIRECTORY:
        yield "write", _path(path, dir_fd)
    elif not flags & os.O_WRONLY:
        yield "read", _path(path, dir_fd)


def _on_path(access: Access) -> Callable[..., _Accesses]:
    def accesses(path: Any = None, *_: Any, dir_fd: int | None = None, **__: Any) -> _Accesses:
        yield access, _path("." if path is None else path, dir_fd)

    return accesses


def _mkdir(path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> _Accesses:
    yield "make", _path(path, dir_fd)


def _connect(database: Any, *_: Any, **__: Any) -> _Accesses:
    path = _path(database)
    if path and path.startswith("file:"):
        path = unquote(urlsplit(path).path)
    yield "database", None if path == ":memory:" else path


class _StandIn:
    """It is no function, since that would bind as a method where a built-in function does not."""

    def __init__(self, real: Callable[..., Any], accesses: Callable[..., _Accesses]) -> None:
        functools.update_wrapper(self, real)
        self._real, self._accesses, self._name = real, accesses, real.__name__

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        try:
            accesses = [*self._accesses(*arguments, **keywords)]
        except TypeError:  # The real function says better what is wrong with the arguments.
            accesses = []
        for access, subject in accesses:
            if subject:
                tell(access, subject)
        return self._real(*arguments, **keywords)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return repr(self._real)

    # For `os.stat in os.supports_fd`.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self._real

    def __hash__(self) -> int:
        return hash(self._real)


_FileIO = io.FileIO


class _LikeFileIO(ABCMeta):
    def __instancecheck__(cls, instance: object) -> bool:
        return type.__instancecheck__(_FileIO if cls is _WatchedFileIO else cls, instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(_FileIO if cls is _WatchedFileIO else cls, subclass)


class _WatchedFileIO(_FileIO, metaclass=_LikeFileIO):
    def __init__(self, file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> None:
        for access, subject in _open(file, mode):
            if subject:
                tell(access, subject)
        super().__init__(file, mode, *arguments, **keywords)


def _method(real: Any, access: Access, subject: Callable[..., Any]) -> Any:
    @functools.wraps(real)
    def watched(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if listeners and (found := subject(*arguments, **keywords)):
            tell(access, found)
        return real(self, *arguments, **keywords)

    return watched


def _variable(key: Any, *_: Any) -> str | None:
    return os.fsdecode(key) if isinstance(key, str | bytes) else None


@functools.cache
def _functions() -> list[tuple[Any, Any]]:
    """Each function with its stand-in."""
    import sqlite3

    from pyarrow.util import _stringify_path

    accesses: dict[Any, Callable[..., _Accesses]] = {
        open: _open,
        os.open: _os_open,
        **dict.fromkeys([os.stat, os.lstat, os.access, os.readlink], _on_path("stat")),
        os.mkdir: _mkdir,
        os.listdir: _on_path("list"),
        os.scandir: _on_path("scan"),
        os.getcwd: lambda: iter([("task", "folder")]),
        os.system: lambda command: iter([("command", command)]),
        sqlite3.connect: _connect,
        _stringify_path: _on_path("table"),  # Arrow opens files in C++, but each path comes through here.
    }
    return [(real, _StandIn(real, each)) for real, each in accesses.items()]


@functools.cache
def _members() -> list[tuple[Any, str, Any, Any]]:
    """Stand-ins that go in one place each: the holder, the name, the real thing and its stand-in."""
    environment, popen = type(os.environ), subprocess.Popen
    methods: list[tuple[Any, str, Access, Callable[..., Any]]] = [
        (environment, "__getitem__", "get", _variable),
        (environment, "__setitem__", "set", _variable),
        (environment, "__iter__", "environment", lambda: "*"),
        (popen, "__init__", "command", lambda args=None, *_, **__: args),
    ]
    return [
        (io, "FileIO", _FileIO, _WatchedFileIO),
        *(
            (kind, name, real := getattr(kind, name), _method(real, access, subject))
            for kind, name, access, subject in methods
        ),
    ]


def is_watching() -> bool:
    return type(os.stat) is _StandIn


def watch() -> None:
    """Put the stand-ins in place, also where a module has taken a function under a name of its own."""
    _replace({id(real): stand_in for real, stand_in in _functions()})
    for holder, name, _, stand_in in _members():
        setattr(holder, name, stand_in)


@contextmanager
def watched() -> Iterator[None]:
    """A slot watches all its life. A client's process does so only while a task runs in it."""
    if is_watching():
        yield
        return
    watch()
    try:
        yield
    finally:
        _replace({id(stand_in): real for real, stand_in in _functions()})
        for holder, name, real, _ in _members():
            setattr(holder, name, real)


def _replace(replacements: dict[int, Any]) -> None:
    for module in list(sys.modules.values()):
        # Not `vars`, which would make a lazy module load.
        namespace = (
            object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        )
        if not replacements.keys().isdisjoint(map(id, list(namespace.values()))):
            found = [
                (name, id(value)) for name, value in list(namespace.items()) if id(value) in replacements
            ]
            namespace.update((name, replacements[key]) for name, key in found)
