"""A digest of all that a step's answer depends on, apart from its input. It is the same in any process.

Two different answers must never share a fingerprint. The reverse only costs a step that runs again.
"""

import locale
import os
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import CodeType
from typing import Any, TypeVar

import xxhash

from asyncmr.client.pickling import Pickler
from asyncmr.process.inherited.definitions import attributes_of
from asyncmr.process.inherited.surroundings import ClassIdentity
from asyncmr.process.tracebacks import PACKAGE_FOLDER
from asyncmr.task.functions import function_name
from asyncmr.wire.messages import PYTHON_VERSION

# A name in quotes, as Python code gives it, or after the dollar sign of a shell.
_MENTION = re.compile(rb"""["'${](\w+)""")
_LARGEST_SCRIPT_BYTES = 2**20
_POSSIBLE_PATH = re.compile(r"(?=.*\w)[^\0\n]{1,1024}")
_MAX_POSSIBLE_PATHS = 2000


def fingerprint(
    value: object,
    files: Mapping[str, bytes],
    scripts: Collection[str],
    imported: Collection[str],
    by_name: Any,
) -> str:
    """`value` holds the program, and `files` are those shipped with it. The rest is as for `Pickler`."""
    digest = _Digest()
    pickler = _Fingerprinter(digest, scripts, imported, by_name)
    pickler.write(value)
    texts = [*(text for text in files.values() if len(text) <= _LARGEST_SCRIPT_BYTES), *pickler.commands]
    names = pickler.variables | {name.decode() for text in texts for name in _MENTION.findall(text)}
    # Tasks on this machine inherit its variables. A shell sets `_` to the command that it runs.
    # Python itself reads the time zone, and takes the encoding of `open` from the locale.
    variables = sorted((name, os.environ[name]) for name in (names | {"TZ"}) - {"_"} if name in os.environ)
    digest.write(ascii((variables, locale.getencoding(), software_digest())).encode())
    return digest.hash.hexdigest()


def class_identity(
    factory: Any, context: object, scripts: Collection[str], imported: Collection[str], by_name: Any
) -> ClassIdentity | None:
    """For `task.lasting`. None if the class refers to an `mr.per_slot` value, which ends with its job."""
    digest = _Digest()
    pickler = _Fingerprinter(digest, scripts, imported, by_name)
    pickler.write((factory, context))
    if pickler.factories:
        return None
    return ClassIdentity(function_name(factory), digest.hash.hexdigest(), tuple(pickler.possible_paths))


@cache
def software_digest() -> str:
    """Changes with the version of Python, of any installed package, and of asyncmr's own files."""
    packages = set()
    for folder in sys.path:
        with suppress(OSError):
            packages |= {name for name in os.listdir(folder) if name.endswith((".dist-info", ".egg-info"))}
    own = sorted((str(path), path.stat().st_mtime_ns) for path in Path(PACKAGE_FOLDER).rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(ascii((PYTHON_VERSION, sorted(packages), own)).encode())


class _Digest:
    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()

    def write(self, data: Any) -> None:
        self.hash.update(data.raw() if hasattr(data, "raw") else data)


class _Fingerprinter(Pickler):
    """Leaves out what is chance in a pickle: the order of a set, and the tag of a class sent by value.

    Its pickle is never loaded. `variables` are the strings met that name an environment variable, and
    `commands` those that may mention one.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._known_variables = frozenset(os.environ)
        self.variables: set[str] = set()
        self.commands: list[bytes] = []
        self.possible_paths: dict[str, None] = {}

    def _reduce_code(self, code: CodeType) -> Any:
        return NotImplemented  # marshal's bytes depend on reference counts.

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str or issubclass(type(value), PurePath):
            has_room = len(self.possible_paths) < _MAX_POSSIBLE_PATHS
            if has_room and _POSSIBLE_PATH.fullmatch(str(value)):
                self.possible_paths[str(value)] = None
        if type(value) is str:
            if value in self._known_variables:
                self.variables.add(value)
            elif len(value) <= _LARGEST_SCRIPT_BYTES and "$" in value:
                self.commands.append(value.encode(errors="replace"))
        elif isinstance(value, set | frozenset):
            return type(value), sorted(value, key=repr), getattr(value, "__dict__", None)
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, TypeVar):
            return str, (value.__name__,)
        reduced = super().reducer_override(value)
        if self.is_class_by_value(value, reduced):
            # As the state, which may refer back to the class.
            return str, (value.__qualname__,), (type(value), value.__bases__, attributes_of(value))
        return reduced
