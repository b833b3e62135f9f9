"""Packs a job's code for workers that have never seen it.

Functions of the job file, a script or a notebook travel by value, with the globals that they use as
those are now. Other local modules travel as files, and installed packages not at all.
"""

import os
import pickle
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import xxhash

from asyncmr.client.local_modules import imports_of, local_files
from asyncmr.errors import UsageError
from asyncmr.job import function_name
from asyncmr.protocol.jobs import Code
from asyncmr.protocol.wire import MAX_CODE_BYTES, PYTHON_VERSION
from asyncmr.task.program import Program

_TOO_LARGE = (
    f"the job's code and files exceed the limit of {MAX_CODE_BYTES // 2**20} MB: "
    "keep large data in shared storage, and load it with mr.per_slot"
)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that the pickle leans on, and the classes of `__main__` in it."""

    def __init__(self, file: BytesIO, job_module: str | None) -> None:
        super().__init__(file)
        self._job_module = job_module
        self.modules: set[str] = set()
        self.main_classes: dict[str, type] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            if value.__name__ == self._job_module:
                return __import__, (value.__name__,)
        elif isinstance(module := getattr(value, "__module__", None), str):
            self.modules.add(module)
        if isinstance(value, type) and _is_top_level(value):
            if value.__module__ == self._job_module:
                return NotImplemented  # By name, so that its instances can be values.
            if value.__module__ == "__main__":
                self.main_classes[value.__name__] = value
        reduced = super().reducer_override(value)
        if isinstance(value, FunctionType) and reduced is not NotImplemented:
            self.modules.update(imports_of(value.__code__, value.__globals__.get("__package__") or ""))
        return reduced


def _is_top_level(kind: type) -> bool:
    return bool(getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind)


class _Fingerprinter(_Pickler):
    """Pickles alike in every process, although a set's order and a dynamic class's tag are chance."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        return value.__qualname__ if isinstance(value, type) and "<locals>" in value.__qualname__ else None


class Shipper:
    """One client's code. What an earlier step needed goes with the later ones, which read its values."""

    def __init__(self, job_module: str | None) -> None:
        self.job_module = job_module
        self.modules: set[str] = set()
        self._main_classes: dict[str, type] = {}

    def pack(self, program: Program, includes: Sequence[str]) -> Code:
        data = self._pickle(program, _Pickler)
        files = local_files(self.modules) | included_files(includes)
        code = Code(data, files, files_digest(files), PYTHON_VERSION, includes=bool(includes))
        if code.size_bytes > MAX_CODE_BYTES:
            raise UsageError(_TOO_LARGE)
        return code

    def fingerprint(self, program: Program) -> str:
        return xxhash.xxh3_128_hexdigest(self._pickle(program, _Fingerprinter))

    def _pickle(self, program: Program, kind: type[_Pickler]) -> bytes:
        try:
            with _by_value(self.job_module):
                return self._dump(program, kind)
        except Exception:
            pass  # A global such as a lock cannot travel, but importing the job file makes it anew.
        try:
            return self._dump(program, kind)
        except Exception as error:
            raise UsageError(
                f"{_unpicklable(program)} cannot be sent to the workers: {error}. "
                "Make such a thing inside the function, or once a slot with mr.per_slot"
            ) from None

    def _dump(self, program: Program, kind: type[_Pickler]) -> bytes:
        pickler = kind(file := BytesIO(), self.job_module)
        pickler.dump(program)
        if kind is _Pickler:
            self._main_classes |= pickler.main_classes
            pickler.dump(list(self._main_classes.values()))
            self.modules |= pickler.modules
        return file.getvalue()


@contextmanager
def _by_value(name: str | None) -> Iterator[None]:
    if name is None:
        yield
        return
    cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[name])


def _unpicklable(program: Program) -> str:
    roles = ("map", "map_split", "map_batches", "combine", "partition", "sort_values", "reduce")
    parts = [(f"the {role} function", getattr(program.job, role)) for role in roles]
    parts += [
        part
        for feed in program.feeds
        for part in (("the map function", feed.map), ("the reader", feed.reader))
    ]
    for label, part in [*parts, ("the writer", program.writer)]:
        try:
            cloudpickle.dumps(part, pickle.HIGHEST_PROTOCOL)
        except Exception:
            return f"{label} {function_name(part)}"
    return "the job"


def included_files(includes: Sequence[str]) -> dict[str, bytes]:
    """A path below the current folder keeps its relative name; any other goes by its last part."""
    paths: dict[str, Path] = {}
    for given in includes:
        root = Path(os.path.abspath(os.path.expanduser(given)))
        if not root.exists():
            raise UsageError(f"--include {given}: there is no such file or folder")
        base = Path.cwd() if root.is_relative_to(Path.cwd()) else root.parent
        for path in sorted(root.rglob("*")) if root.is_dir() else [root]:
            hidden = any(part.startswith((".", "__pycache__")) for part in path.relative_to(root).parts)
            if path.is_file() and not hidden and paths.setdefault(str(path.relative_to(base)), path) != path:
                raise UsageError(
                    f"--include: two files would both be called {path.relative_to(base)}: rename one"
                )
    if sum(path.stat().st_size for path in paths.values()) > MAX_CODE_BYTES:
        raise UsageError(_TOO_LARGE)
    return {name: path.read_bytes() for name, path in paths.items()}


def files_digest(files: dict[str, bytes]) -> str:
    return xxhash.xxh3_64_hexdigest(
        ascii([(name, xxhash.xxh3_128_hexdigest(files[name])) for name in sorted(files)]).encode()
    )
