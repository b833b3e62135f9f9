"""What to try after the commonest mistakes, where Python's own error does not point to the cure."""

import dis
import os
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from asyncmr.errors import InputError

_TABLES = ("csv", "jsonl", "parquet")


def advice_for(error: BaseException, file_read_as_lines: str, is_reducer: bool) -> str:
    if isinstance(error, MemoryError):
        return "The slot ran out of memory: hold less in the job's functions, or run fewer --slots"
    if isinstance(error, FileNotFoundError) and not os.path.isabs(str(error.filename or "/")):
        return f"If that is a file of yours, ship it with the job: --include {error.filename}"
    misused = _taken_for_containers(error) if isinstance(error, TypeError) else []
    if is_reducer and any(isinstance(value, Iterator) for value in misused):
        return "A reducer's values are an iterator: if they fit in memory, take list(values)"
    if isinstance(error, AttributeError):
        misused = [error.obj]
    if isinstance(error, InputError) or any(type(value) is str for value in misused):
        for suffix in PurePath(file_read_as_lines).suffixes[-2:]:
            if suffix[1:] in _TABLES:
                return f"If the file should not be read as lines of text, give the job read=mr{suffix}()"
    return ""


def _taken_for_containers(error: TypeError) -> list[Any]:
    """The local variables in the expression that failed, if that was `x[...]` or `len(x)`."""
    *_, last = _links(error)
    frame = last.tb_frame
    instructions = list(dis.get_instructions(frame.f_code))
    failed = next((each for each in reversed(instructions) if each.offset <= last.tb_lasti), None)
    if failed is None:
        return []
    inside = [each for each in instructions if _is_within(each.positions, failed.positions)]
    names = [name for each in inside if each.opname.startswith("LOAD_") for name in _names_loaded(each)]
    is_indexing = failed.opname == "BINARY_SLICE" or (failed.opname, failed.argrepr) == ("BINARY_OP", "[]")
    if not is_indexing and "len" not in names:
        return []
    return [frame.f_locals[name] for name in names if name in frame.f_locals]


def _links(error: BaseException) -> Iterator[Any]:
    link = error.__traceback__
    while link:
        yield link
        link = link.tb_next


def _names_loaded(instruction: dis.Instruction) -> tuple[Any, ...]:
    """One instruction can load two variables."""
    if instruction.opcode in dis.hasconst:
        return ()
    return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)


def _is_within(inner: Any, outer: Any) -> bool:
    if None in (*inner, *outer):
        return False
    starts_inside = (inner.lineno, inner.col_offset) >= (outer.lineno, outer.col_offset)
    return bool(
        starts_inside and (inner.end_lineno, inner.end_col_offset) <= (outer.end_lineno, outer.end_col_offset)
    )
