"""Hadoop puts a shipped file under its last name, and `--include` under its relative one. Both work."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from asyncmr.errors import MachineError


def nested_paths(includes: Iterable[str]) -> tuple[str, ...]:
    """The included paths in subfolders of the current one, but for those that share a last name."""
    paths = {os.path.relpath(os.path.expanduser(given) or os.curdir) for given in includes}
    nested = [path for path in paths if os.sep in path and path.split(os.sep)[0] != os.pardir]
    uses = Counter(map(os.path.basename, nested))
    return tuple(sorted(path for path in nested if uses[os.path.basename(path)] == 1))


def link_by_last_names(paths: Iterable[str]) -> None:
    """In a task's folder. Through a symbolic link, Python would seek a script's modules in its subfolder."""
    for path in paths:
        try:
            with suppress(FileExistsError):  # By another task, or a shipped file has that name.
                (os.link if os.path.isfile(path) else os.symlink)(path, os.path.basename(path))
        except OSError as error:
            raise MachineError(
                f"cannot link the shipped {path} in {os.getcwd()}: {error.strerror}"
            ) from error
