"""Reads a slot's stack as its user would: their own functions, and the library that those have called."""

import gc
import linecache
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import AsyncGeneratorType, CoroutineType, FrameType
from typing import Literal, NamedTuple

from msgspec.structs import replace

from asyncmr.process.tracebacks import PACKAGE_FOLDER
from asyncmr.wire.profiles import Site

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
# What we call between the calls of a job's functions. Any other library that we call is such a function.
_OUR_LIBRARIES = ("numpy", "pyarrow")
_DEEPEST_FRAMES = 200
_SHOWN_FRAMES = 20
_SOURCE_CHARACTERS = 120


class StackFrame(NamedTuple):
    """A stack is a list of these, the innermost first."""

    file: str
    line: int
    function: str
    module: str = ""

    @staticmethod
    def of(frame: FrameType) -> StackFrame:
        code, module = frame.f_code, frame.f_globals.get("__name__", "")
        function = code.co_qualname.rpartition("<locals>.")[2]
        return StackFrame(code.co_filename, frame.f_lineno or code.co_firstlineno, function, module)

    @property
    def owner(self) -> Literal["user", "library", "asyncmr"]:
        return _owner(self.file)


@lru_cache(maxsize=1024)
def _owner(file: str) -> Literal["user", "library", "asyncmr"]:
    if file.startswith((PACKAGE_FOLDER, "<string>")):  # The latter is the command that starts the template.
        return "asyncmr"
    return "library" if file.startswith((_STANDARD_LIBRARY, "<frozen ")) or "-packages/" in file else "user"


def thread_stack(frame: FrameType | None) -> list[StackFrame]:
    stack: list[StackFrame] = []
    while frame and len(stack) < _DEEPEST_FRAMES:
        stack.append(StackFrame.of(frame))
        frame = frame.f_back
    return stack


def awaiting_stack(coroutine: object) -> list[StackFrame]:
    """The stack of a suspended coroutine, down to what it awaits."""
    return [StackFrame.of(frame) for frame in _awaiting_frames(coroutine) if frame][::-1]


def _awaiting_frames(awaitable: object) -> Iterator[FrameType | None]:
    while awaitable is not None:
        if isinstance(awaitable, CoroutineType):
            yield awaitable.cr_frame
            awaitable = awaitable.cr_await
        elif isinstance(awaitable, AsyncGeneratorType):
            yield awaitable.ag_frame
            awaitable = awaitable.ag_await
        else:  # What `async for` awaits has no attribute for its generator.
            held = gc.get_referents(awaitable)
            awaitable = next((each for each in held if isinstance(each, AsyncGeneratorType)), None)


def dumped_stack(dump: str) -> list[StackFrame]:
    """The main thread's stack in what `faulthandler` has written. It comes last."""
    dump = dump.rpartition("(most recent call first):")[2]
    return [StackFrame(file, int(line), function) for file, line, function in _DUMPED_FRAME.findall(dump)]


def site_of(stack: Sequence[StackFrame], activity: str) -> Site:
    """`activity` is the attempt's."""
    depth = next((depth for depth, frame in enumerate(stack) if frame.owner == "user"), None)
    if depth is None:
        ours = next((depth for depth, frame in enumerate(stack) if frame.owner == "asyncmr"), 0)
        is_our_call = not ours or stack[ours - 1].module.startswith(_OUR_LIBRARIES)
        return Site(_beneath([] if is_our_call else stack[:ours], activity) or "passing records on")
    frame = stack[depth]
    beneath = _beneath(stack[:depth], activity) if depth else ""
    return Site(beneath, frame.function, frame.file, frame.line)


def with_source(site: Site, code_dir: str) -> Site:
    """`code_dir` is where the worker keeps the user's files."""
    return replace(site, file=site.file.removeprefix(f"{code_dir}/"), source=_source(site.file, site.line))


def _source(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()[:_SOURCE_CHARACTERS]


def _beneath(callees: Sequence[StackFrame], activity: str) -> str:
    if activity != "user code":
        return activity
    if not callees:
        return ""
    return "asyncmr" if callees[-1].owner == "asyncmr" else f"{callees[-1].module}.{callees[-1].function}"


def stack_text(stack: Sequence[StackFrame], code_dir: str, has_sources: bool = True) -> str:
    """As in a traceback, from the user's outermost frame on. If they have none, it has our own frames.

    Only the slot `has_sources` as they were when the job was sent.
    """
    outermost = max((depth for depth, frame in enumerate(stack) if frame.owner == "user"), default=len(stack))
    lines = []
    for frame in reversed(stack[: min(outermost + 1, _SHOWN_FRAMES)]):
        file = frame.file.removeprefix(f"{code_dir}/")
        lines.append(f'  File "{file}", line {frame.line}, in {frame.function}')
        if has_sources and (source := _source(frame.file, frame.line)):
            lines.append(f"    {source}")
    return "\n".join(lines)
