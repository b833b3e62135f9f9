"""What a command that runs a job does before its own module is imported."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from asyncmr.worker.launch import TemplateProcess

_GC_THRESHOLD = 100_000
_BOOT = "import sys; sys.path.insert(0, sys.argv.pop(1)); from asyncmr.cli import main; sys.exit(main())"


class Restart(BaseException):
    """The job's packages replace one that asyncmr has loaded, so the command starts again with them first."""

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def start_again(self, argv: list[str]) -> NoReturn:
        sys.stdout.flush()
        os.execv(sys.executable, [sys.executable, "-P", "-c", _BOOT, self.folder, *argv])


def restart_with_fixed_hash_seed(argv: list[str]) -> None:
    """For a command that runs tasks in its own process: sets of strings must iterate as they do in a slot.

    Python reads the seed only as it starts. A program that calls `main` with other arguments than its own
    is not restarted.
    """
    if argv and sys.orig_argv[-len(argv) :] == argv and os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})


@contextmanager
def prepare_run(argv: list[str]) -> Iterator[TemplateProcess | None]:
    """For a run on this machine, start the slots' template and give it; otherwise give None.

    The template then imports Arrow on another core while this process imports the rest, which saves a third
    of a small job's time. The flags cannot be parsed yet, since the job file adds its own. If the guess made
    here is wrong, the template is closed unused, or is started later.
    """
    # Collecting garbage during the imports and at exit finds none, and takes a tenth of a small job's time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    names = {word.partition("=")[0] for word in argv}
    if names & {"--sequential", "--master", "--on", "--help", "-h"} or os.environ.get("ASYNCMR_MASTER"):
        yield None
        return
    template = TemplateProcess()
    try:
        yield template
    finally:
        template.close()
