"""Tells from the stack whether a read is the user's, or asyncmr's or a library's own affair."""

import os
import sysconfig
from enum import Enum, auto
from functools import cache
from types import CodeType, FrameType
from typing import NamedTuple

from asyncmr.process.software import is_installed
from asyncmr.process.tracebacks import PACKAGE_FOLDER

_PYTHONS_OWN = sysconfig.get_path("stdlib") + os.sep
# The parts of asyncmr that call the user's functions, which may be a library's: `map(numpy.load)`.
_CALLING = ("task/", "columns/", "cli/streaming/process", "cli/streaming/pairs", "worker/loaded_job")
_NEVER_CALLING = ("task/caching", "task/observing", "task/lasting", "task/execute", "task/attempt")
# The parts that a task may use to read side data, as when it iterates over an earlier result.
_READING = ("storage/", "formats/", "plan/", "api/", "output/", "columns/frames")
# These keep nothing of what they read for their caller.
_FORGETFUL = frozenset(["numpy", "pandas", "pyarrow", "PIL", "scipy", "cv2", "imageio", "soundfile", "yaml"])
_REMEMBERING = ("linecache", "mimetypes", "gettext", "zoneinfo")
# What these read is never part of an answer.
_HOUSEKEEPING = ("tempfile", "traceback", "warnings", "_py_warnings", "logging", "importlib/metadata", "pdb")
_COMPARED_FRAMES = 6


class Owner(Enum):
    USER = auto()
    PYTHON = auto()
    LIBRARY = auto()
    IMPORT = auto()
    HOUSEKEEPING = auto()
    CALLING = auto()
    READING = auto()


class Caller(NamedTuple):
    """The user's side of the stack, innermost first.

    A `library` on it may keep what was read. If it `is_importing` a module of the user's, that surely will.
    """

    codes: tuple[CodeType, ...]
    library: str
    is_importing: bool


@cache
def owner_of(file: str) -> tuple[Owner, str]:
    """Whose code is in the file, and the name of its library if that may keep what it reads."""
    if file.startswith(PACKAGE_FOLDER):
        part = file.removeprefix(PACKAGE_FOLDER)
        if part.startswith(_READING):
            return Owner.READING, ""
        is_calling = part.startswith(_CALLING) and not part.startswith(_NEVER_CALLING)
        return Owner.CALLING if is_calling else Owner.HOUSEKEEPING, ""
    if file.startswith("<frozen importlib"):
        return Owner.IMPORT, ""
    if "-packages/" in file and is_installed(file):
        library = file.rpartition("-packages/")[2].partition("/")[0]
        return Owner.LIBRARY, "" if library in _FORGETFUL else library
    if file.startswith(("<frozen ", _PYTHONS_OWN)):
        module = file.removeprefix(_PYTHONS_OWN).removeprefix("<frozen ")
        if module.startswith(_HOUSEKEEPING):
            return Owner.HOUSEKEEPING, ""
        return Owner.PYTHON, module if module.startswith(_REMEMBERING) else ""
    return Owner.USER, ""


def caller_of(start: FrameType) -> Caller | None:
    """None if the read is not the user's."""
    codes: list[CodeType] = []
    frame: FrameType | None = start
    library, is_users, is_importing, is_through_asyncmr = "", False, False, False
    while frame:
        code, frame = frame.f_code, frame.f_back
        owner, name = owner_of(code.co_filename)
        if owner is Owner.USER:
            is_users = True
            is_importing |= code.co_name == "<module>"
        elif owner is Owner.CALLING:
            if is_users and code.co_qualname.startswith(("PerSlot.", "_Awaited.")):
                continue  # The function that asked for the value may keep it too.
            break
        elif owner is Owner.HOUSEKEEPING and code.co_filename.startswith(PACKAGE_FOLDER):
            if not is_users:
                return None
            break
        elif not is_users:
            if owner is Owner.HOUSEKEEPING or owner is Owner.IMPORT:
                return None
            is_through_asyncmr |= owner is Owner.READING
        library = library or name
        codes.append(code)
    return None if is_through_asyncmr and not is_users else Caller(tuple(codes), library, is_importing)


def innermost(frame: FrameType | None) -> list[int]:
    """Enough of the stack to tell one place of use from another."""
    codes: list[int] = []
    while frame and len(codes) < _COMPARED_FRAMES:
        codes.append(id(frame.f_code))
        frame = frame.f_back
    return codes


def beyond_mappings(frame: FrameType) -> CodeType:
    """The code that uses `os.environ`, through whichever of its methods."""
    while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc", "copy"):
        frame = frame.f_back
    return frame.f_code
