"""MapReduce as an asyncio-native cluster runtime.

Each public name is imported on first use, since importing them all makes a small `asyncmr run` 40% slower.
A name is therefore listed twice below: as an import for type checkers, and in a table for Python.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from asyncmr.process import at_import as at_import

if TYPE_CHECKING:
    from asyncmr import testing as testing
    from asyncmr.api import agg as agg
    from asyncmr.api.actions import write as write
    from asyncmr.api.cluster import Cluster as Cluster
    from asyncmr.api.cluster import run as run
    from asyncmr.api.current import use as use
    from asyncmr.api.dataset import Dataset as Dataset
    from asyncmr.api.job import Input as Input
    from asyncmr.api.job import Job as Job
    from asyncmr.api.job import by_range as by_range
    from asyncmr.api.joins import join as join
    from asyncmr.api.reading import items as items
    from asyncmr.api.reading import read as read
    from asyncmr.errors import AsyncmrError as AsyncmrError
    from asyncmr.errors import InputError as InputError
    from asyncmr.errors import JobFailed as JobFailed
    from asyncmr.errors import UsageError as UsageError
    from asyncmr.formats import csv as _csv
    from asyncmr.formats import documents as _documents
    from asyncmr.formats import files as _files
    from asyncmr.formats import fixed as _fixed
    from asyncmr.formats import jsonl as _jsonl
    from asyncmr.formats import lines as _lines
    from asyncmr.formats import pairs as _pairs
    from asyncmr.formats import parquet as _parquet
    from asyncmr.formats import tsv as _tsv
    from asyncmr.formats.base import Reader as Reader
    from asyncmr.formats.base import Split as Split
    from asyncmr.formats.base import Writer as Writer
    from asyncmr.plan.result import Result as Result
    from asyncmr.shuffle.reducers import count as count
    from asyncmr.shuffle.reducers import max as max
    from asyncmr.shuffle.reducers import min as min
    from asyncmr.shuffle.reducers import sum as sum
    from asyncmr.shuffle.reducers import values as values
    from asyncmr.storage import File as File
    from asyncmr.task.context import current_task as current_task
    from asyncmr.task.context import increment as increment
    from asyncmr.task.context import per_slot as per_slot

    __version__: str
    csv = _csv.Csv
    documents = _documents.Documents
    files = _files.Files
    fixed = _fixed.Fixed
    jsonl = _jsonl.Jsonl
    lines = _lines.Lines
    pairs = _pairs.Pairs
    parquet = _parquet.Parquet
    tsv = _tsv.Tsv
else:
    _FORMATS = ("csv", "documents", "files", "fixed", "jsonl", "lines", "pairs", "parquet", "tsv")
    _MODULES = {
        "api.cluster": ("Cluster", "run"),
        "plan.result": ("Result",),
        "task.context": ("current_task", "increment", "per_slot"),
        "errors": ("AsyncmrError", "InputError", "JobFailed", "UsageError"),
        "formats.base": ("Reader", "Split", "Writer"),
        "api.job": ("Input", "Job", "by_range"),
        "api.dataset": ("Dataset",),
        "api.reading": ("items", "read"),
        "api.actions": ("write",),
        "api.current": ("use",),
        "api.joins": ("join",),
        "shuffle.reducers": ("count", "max", "min", "sum", "values"),
        "storage": ("File",),
    }
    _SUBMODULES = {"agg": "api.agg", "testing": "testing"}
    _LOCATIONS = {name: (module, name) for module, names in _MODULES.items() for name in names}
    _LOCATIONS |= {name: (f"formats.{name}", name.capitalize()) for name in _FORMATS}

    def __getattr__(name: str) -> Any:
        if name in _SUBMODULES:
            return import_module(f"asyncmr.{_SUBMODULES[name]}")
        if name == "__version__":
            return import_module("importlib.metadata").version("asyncmr")
        if name not in _LOCATIONS:
            raise AttributeError(f"module 'asyncmr' has no attribute {name!r}")
        module, attribute = _LOCATIONS[name]
        value = globals()[name] = getattr(import_module(f"asyncmr.{module}"), attribute)
        return value

    def __dir__() -> list[str]:
        return sorted([*_LOCATIONS, *_SUBMODULES])
