"""An exception as its user wants to see it: their own frames, under their own file names."""

import contextlib
import os
import re
import traceback

from asyncmr.errors import AsyncmrError, ContractError

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# An error that is raised as a `with` block of ours ends passes through contextlib.
_NOT_THE_USERS = (PACKAGE_FOLDER, contextlib.__file__)
_MAX_CHARACTERS, _LINE_CHARACTERS = 8000, 300
# In a traceback, the line after a frame and its indented source. Those of an exception group have a margin.
_EXCEPTION_LINE = re.compile(r'^( *\| |)  File ".*\n(?:\1 .*\n)*\1(\w.*)', re.MULTILINE)


def has_user_frames(error: BaseException) -> bool:
    frames = traceback.extract_tb(error.__traceback__)
    return any(
        not frame.filename.startswith(_NOT_THE_USERS) and "/pyarrow/" not in f"/{frame.filename}"
        for frame in frames
    )


def user_traceback(error: BaseException, function: str, code_dir: str) -> str:
    """`function` is the one that was running, and `code_dir` where a worker keeps the user's files."""
    if isinstance(error, ContractError) and function and not has_user_frames(error):
        return f"In the {function}: {error}"
    if isinstance(error, AsyncmrError) and not has_user_frames(error):
        return str(error)
    if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
        error = error.__cause__
    text = format_user_frames(error)
    if code_dir:
        text = text.replace(f"{code_dir}/", "")
    half = _MAX_CHARACTERS // 2
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:half]}\n[...]\n{text[-half:]}"


def exception_line(error: str) -> str:
    """Of a traceback, the line that names the last exception. Of any other text, the first line."""
    found = _EXCEPTION_LINE.findall(error)
    line: str = found[-1][1] if found else error.strip().partition("\n")[0]
    return line[:_LINE_CHARACTERS]


def format_user_frames(error: BaseException) -> str:
    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    while pending:
        link = pending.pop()
        link.stack[:] = [
            frame for frame in link.stack if not frame.filename.startswith((PACKAGE_FOLDER, "<frozen "))
        ]
        pending += [cause for cause in (link.__cause__, link.__context__) if cause] + (link.exceptions or [])
    return "".join(summary.format()).rstrip()
