"""Makes a shipped file `lib/a.py` available as `a.py` too, which is where Hadoop would put it."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

from asyncmr.errors import MachineError


def nested_paths(includes: Iterable[str]) -> tuple[str, ...]:
    """The included paths that are in subfolders of the current one, unless two share a base name."""
    paths = {os.path.relpath(os.path.expanduser(given) or os.curdir) for given in includes}
    nested = [path for path in paths if os.sep in path and path.split(os.sep)[0] != os.pardir]
    uses = Counter(map(os.path.basename, nested))
    return tuple(sorted(path for path in nested if uses[os.path.basename(path)] == 1))


def link_by_base_names(paths: Iterable[str]) -> None:
    """Link each path into the current folder, which is the task's.

    Files get hard links. Python resolves a symbolic link, and would look for a script's modules in its
    subfolder.
    """
    for path in paths:
        try:
            with suppress(FileExistsError):  # Another task has linked it, or a shipped file has that name.
                (os.link if os.path.isfile(path) else os.symlink)(path, os.path.basename(path))
        except OSError as error:
            raise MachineError(
                f"cannot link the shipped {path} in {os.getcwd()}: {error.strerror}"
            ) from error
