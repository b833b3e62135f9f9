"""The files and variables that a subprocess's command line mentions. What it really reads cannot be seen."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from asyncmr.wire.fingerprints import ObservationKind

_LARGEST_SCRIPT_BYTES = 2**20
_WORD = re.compile(r"""[^\s"'`=<>|;&()\0]{1,1024}""")
# A name in quotes, as a program gives it, or after the dollar sign of a shell.
_VARIABLE = re.compile(r"""["'${]([A-Za-z_]\w*)""")
# `asyncmr stream` gives its commands these.
_TASK_VARIABLE = re.compile(r"mapred(uce)?_(task_(id|attempt|partition)|tip_id|job_reduces|reduce_tasks)")
_SCRIPT_SUFFIXES = (".py", ".sh", ".awk", ".pl", ".rb", ".js", ".R")


def mentioned_in(command: Any) -> Iterator[tuple[ObservationKind, str]]:
    """`command` is a shell's line, or a list of arguments."""
    given = command if isinstance(command, list | tuple) else [command]
    texts = [os.fsdecode(each) for each in given if isinstance(each, str | bytes | os.PathLike)]
    words = dict.fromkeys([*texts, *_WORD.findall(" ".join(texts))])
    for path in filter(os.path.isfile, words):
        yield "file", path
        texts.append(_script_at(path))
    for name in dict.fromkeys(_VARIABLE.findall(" ".join(texts))):
        if _TASK_VARIABLE.match(name):
            yield from (("task", "number"), ("task", "reducers"))
        elif name.isupper() or name in os.environ:
            yield "variable", name


def _script_at(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        if path.endswith(_SCRIPT_SUFFIXES) or file.peek(2).startswith(b"#!"):
            return file.read(_LARGEST_SCRIPT_BYTES).decode(errors="replace")
    return ""
