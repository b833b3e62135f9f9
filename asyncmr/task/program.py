"""What a client pickles and a slot runs."""

import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO
from typing import Any, TypeAlias

from asyncmr.formats.base import Reader, Split, Writer
from asyncmr.job import Job

TaskSplits: TypeAlias = list[tuple[int, Split]]
"""A map task's splits, each with the number of its feed."""


@dataclass(frozen=True, slots=True)
class Feed:
    """How one of the inputs is read, and the map that it has in place of the job's."""

    reader: Reader
    map: Callable[[Any], Any] | None = None


@dataclass(frozen=True, slots=True)
class Program:
    job: Job[Any, Any]
    feeds: tuple[Feed, ...]
    writer: Writer


def load_program(data: bytes) -> Program:
    """Unpickle a program, then the classes of the client's `__main__` that came with it.

    Those are given their names here too, so that the plain, fast pickler can handle their instances.
    """
    unpickler = pickle.Unpickler(BytesIO(data))
    program: Program = unpickler.load()
    for main_class in unpickler.load():
        setattr(sys.modules["__main__"], main_class.__name__, main_class)
    return program
