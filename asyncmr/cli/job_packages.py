"""Gets a command's packages before its job file is run, since that may import them at its top."""

import ast
import sys
from pathlib import Path

from asyncmr.cli.startup import Restart
from asyncmr.client.requirements import declared
from asyncmr.client.requirements.activating import AlreadyImported, activate
from asyncmr.client.requirements.resolving import resolve
from asyncmr.wire.packages import JobPackages

_ENTRIES = {"main", "job", "pipeline"}


def _prepare(wanted: declared.Declaration | None, argv: list[str]) -> JobPackages | None:
    """Resolve the requirements, and make them importable here."""
    if wanted is None:
        return None
    packages = resolve(wanted)
    try:
        activate(packages)
    except AlreadyImported as conflict:
        # A program that calls `main` with other arguments than its own is not restarted.
        is_command = sys.orig_argv[-len(argv) :] == argv
        if is_command and wanted.path.is_file() and conflict.folder not in sys.orig_argv:
            raise Restart(conflict.folder) from None
        raise
    return packages


def for_job_file(path: str, source: bytes, flag: str | None, argv: list[str]) -> JobPackages | None:
    """`flag` is the value of `--requirements`, which wins over the job file's block."""
    if flag is not None:
        return _prepare(declared.from_file(flag), argv)
    return _prepare(declared.from_job_file(Path(path), source), argv)


def for_commands(flag: str, is_sequential: bool, argv: list[str]) -> JobPackages | None:
    """For `asyncmr stream`, whose client needs the packages only if it runs the tasks."""
    wanted = declared.from_file(flag)
    return _prepare(wanted, argv) if is_sequential else resolve(wanted)


def may_take_requirements(source: bytes) -> bool:
    """Whether `--requirements` could be a parameter of the job's own, which only running the file tells."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError:
        return False
    for node in nodes:
        if isinstance(node, ast.arg) and node.arg == "requirements":
            return True
        if isinstance(node, ast.alias) and (node.asname or node.name) in {*_ENTRIES, "*"}:
            return True
    return False
