"""Chooses the reader for an input that was given none.

A part of an asyncmr output gets the reader that the output's receipt describes. Any other file gets one by
its extension, and is read as lines if that says nothing.
"""

import json
import os
from dataclasses import fields
from importlib import import_module
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.formats import compression
from asyncmr.formats.base import BuiltInFormat, Reader
from asyncmr.plan.partitions import Outputs, list_input, listing_errors
from asyncmr.plan.result import Result

_Description = dict[str, Any]
"""A reader as plain data: its `format`, and each option that is not the default."""

_BUILT_IN = ("csv", "documents", "files", "fixed", "jsonl", "lines", "pairs", "parquet", "tsv")
_KNOWN_BY_EXTENSION = ("csv", "jsonl", "pairs", "parquet", "tsv")
# Files that differ only in these options can share a reader. Compression is recognised file by file.
_ONLY_FOR_WRITING = ("compression", "max_file_bytes", "partition_by", "escape_formulas")


def describe_reader(reader: Reader | None) -> str:
    """JSON for an output's receipt, or "" for no reader. Options that JSON cannot hold are left out."""
    if reader is None:
        return ""
    kind = type(reader)
    if not (isinstance(reader, BuiltInFormat) and kind.__module__.startswith("asyncmr.formats.")):
        return json.dumps({"format": "custom", "class": kind.__qualname__})
    description: _Description = {"format": kind.__name__.lower()}
    for option in fields(reader):
        value = getattr(reader, option.name)
        if option.repr and _is_plain(value) and value != option.default:
            description[option.name] = value
    return json.dumps(description)


def _is_plain(value: object) -> bool:
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, str | int | float)


def default_reader(*sources: str | os.PathLike[str] | Result, outputs: Outputs | None = None) -> Reader:
    """The one reader for all of these paths, globs and results. Raises `UsageError` if there is none.

    It unpickles only for results: anyone who can write a folder can also write a receipt in it.
    """
    outputs = outputs or Outputs()
    # Each distinct reader, with the first path that needs it.
    needed: list[tuple[_Description, str]] = []
    result_readers: list[Reader] = []

    def need(description: _Description, path: str) -> None:
        if all(_for_reading(description) != _for_reading(other) for other, _ in needed):
            needed.append((description, path))
        if len(needed) > 1:
            raise _mixed(*needed)

    for source in sources:
        if isinstance(source, Result):
            result_readers.append(source.own_reader())
            need(json.loads(describe_reader(result_readers[-1])), source.path)
            continue
        with listing_errors(os.fspath(source)):
            listing, files = list_input(os.fspath(source), outputs)
        for file in files:
            owner = outputs.owner_of(file.path, listing.listed)
            description = owner.reader if owner and owner.reader else _by_extension(file.path)
            if description.get("format") == "pairs":
                raise UsageError(
                    f"{file.path} holds pickled records, and reading those can run code. "
                    "If you trust the file, pass mr.pairs() as the reader"
                )
            need(description, file.path)
    if result_readers:
        return result_readers[0]
    return _reader(*needed[0]) if needed else _reader({"format": "lines"}, "")


def _by_extension(path: str) -> _Description:
    stem = os.path.splitext(path)[0] if compression.of_path(path) else path
    extension = os.path.splitext(stem)[1][1:].lower()
    return {"format": extension if extension in _KNOWN_BY_EXTENSION else "lines"}


def _for_reading(description: _Description) -> _Description:
    return {name: value for name, value in description.items() if name not in _ONLY_FOR_WRITING}


def _reader(description: _Description, path: str) -> Reader:
    options = dict(description)
    name = options.pop("format", None)
    if name not in _BUILT_IN:
        raise UsageError(f"{path} is read by {_shown(description)}, which is not built in: pass that reader")
    try:
        reader: Reader = getattr(import_module(f"asyncmr.formats.{name}"), name.capitalize())(**options)
    except TypeError, UsageError:
        raise UsageError(
            f"the receipt of {path} asks for {_shown(description)}, which this version of asyncmr "
            "cannot make: upgrade it, or pass a reader"
        ) from None
    return reader


def _shown(description: _Description) -> str:
    options = _for_reading(description)
    name = options.pop("format", None)
    if name == "custom":
        return f"a {options.get('class')}"
    return f"mr.{name}({', '.join(f'{option}={value!r}' for option, value in options.items())})"


def _mixed(*needed: tuple[_Description, str]) -> UsageError:
    needs = ", but ".join(f"{path} needs {_shown(description)}" for description, path in needed)
    return UsageError(
        f"the input mixes kinds of files: {needs}. Choose one kind with a glob, or pass a reader for all"
    )
