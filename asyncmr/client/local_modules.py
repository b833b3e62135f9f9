"""Finds the user's own modules behind a job: those that are not installed, and so not on a worker."""

import dis
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from traceback import walk_stack
from types import CodeType

from asyncmr.errors import UsageError
from asyncmr.process.software import is_installed

# A package's data travels with it up to this size a file; `--include` takes any.
_DATA_FILE_BYTES = 2**20


def imports_of(code: CodeType, package: str = "") -> Iterator[str]:
    """Every module that the code may import, at any depth, and each name that it takes from one."""
    for module, names in imported_names(code, package):
        yield from (module, *(f"{module}.{name}" for name in names))


def imported_names(code: CodeType, package: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """For each `import` statement, at any depth: its module, and the names after `from module import`."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError, TypeError):
                    module = resolve_name("." * level.argval + step.argval, package)
                    yield module, tuple(names.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from imported_names(constant, package)


def local_files(modules: Iterable[str]) -> dict[str, bytes]:
    """The files of these modules, and of all that they import, as far as they are the user's own."""
    files: dict[str, bytes] = {}
    waiting, seen = list(modules), set()
    while waiting:
        spec = _local_spec(waiting.pop())
        if spec is None or spec.name in seen:
            continue
        seen.add(spec.name)
        if spec.name.partition(".")[0] in sys.stdlib_module_names:
            raise UsageError(
                f"the job uses {spec.origin}, but on a worker `import {spec.name}` finds Python's own "
                "module of that name: rename yours"
            )
        for name, path in _files_of(spec):
            files[name] = path.read_bytes()
            if name.endswith(".py"):
                files[name] = as_shipped(files[name])
                waiting += _imports_in(files[name], name.rpartition("/")[0].replace("/", "."))
    return files


def as_shipped(source: bytes) -> bytes:
    """A PEP 723 block may name an index with its password."""
    if b"# /// script" not in source:
        return source
    from asyncmr.client.requirements.declared import without_block_logins

    return without_block_logins(source)


def modules_being_imported() -> set[str]:
    """The user's own modules whose top level is running now, on any thread."""
    # A variable that held this very frame would be a cycle, and keep all the callers' variables alive.
    names = {
        str(frame.f_globals.get("__name__"))
        for top in sys._current_frames().values()
        for frame, _ in walk_stack(top)
        if frame.f_code.co_name == "<module>"
    }
    return {name for name in names if name in sys.modules and _local_spec(name)}


def _local_spec(name: str) -> ModuleSpec | None:
    """The outermost package or module of that name that has a file, if it is not installed."""
    first, *rest = name.split(".")
    if first in ("asyncmr", "__main__", ""):
        return None
    try:
        spec = find_spec(first)
    except ImportError, ValueError:
        return None
    while spec and not spec.has_location and spec.submodule_search_locations and rest:
        inner = PathFinder.find_spec(rest[0], list(spec.submodule_search_locations))
        if inner:
            inner.name = f"{spec.name}.{rest.pop(0)}"
        spec = inner
    if spec and spec.has_location and spec.origin and os.path.isfile(spec.origin):
        return None if is_installed(os.path.realpath(spec.origin)) else spec
    return None


def _files_of(spec: ModuleSpec) -> Iterator[tuple[str, Path]]:
    origin, base = Path(spec.origin or ""), spec.name.replace(".", "/")
    code = (".py", *EXTENSION_SUFFIXES)
    if spec.submodule_search_locations is None:
        yield base + next((suffix for suffix in code if origin.name.endswith(suffix)), ".py"), origin
        return
    for path in files_below(origin.parent):
        if path.name.endswith(code) or path.stat().st_size <= _DATA_FILE_BYTES:
            yield f"{base}/{path.relative_to(origin.parent)}", path


def files_below(root: Path) -> Iterator[Path]:
    """All but hidden files, caches, virtual environments and what jobs have written."""
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if not _is_clutter(Path(folder, name))]
        yield from filter(Path.is_file, (Path(folder, name) for name in names if not name.startswith(".")))


def _is_clutter(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "_SUCCESS", "_temporary")
    return folder.name.startswith((".", "__pycache__", "_asyncmr-")) or any(
        (folder / mark).exists() for mark in marks
    )


@lru_cache(maxsize=4096)
def _imports_in(source: bytes, package: str) -> tuple[str, ...]:
    try:
        return tuple(imports_of(compile(source, "", "exec", dont_inherit=True), package))
    except SyntaxError, ValueError:
        return ()
