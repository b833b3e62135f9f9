"""An exception as its user wants to see it: their own frames, under their own file names."""

import contextlib
import os
import traceback

from asyncmr.errors import AsyncmrError, ContractError

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# An error that is raised as a `with` block of ours ends passes through contextlib.
_NOT_THE_USERS = (PACKAGE_FOLDER, contextlib.__file__)
_MAX_CHARACTERS = 8000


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
