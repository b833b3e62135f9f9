"""What a command that runs a job does before its heavy imports."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from asyncmr.worker.launch import TemplateProcess

_GC_THRESHOLD = 100_000


def fix_hash_seed(argv: list[str]) -> None:
    """Start this command again with the slots' hash seed, so that one process gives the same bytes."""
    if argv and sys.orig_argv[-len(argv) :] == argv and os.environ.get("PYTHONHASHSEED") != "0":
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONHASHSEED": "0"})


@contextmanager
def head_start(argv: list[str]) -> Iterator[TemplateProcess | None]:
    """For a run on this machine, start the slots' template, so that it loads on another core."""
    # Imports make no garbage, and an exit need not look for any: a tenth of a small job's time.
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)
    names = {word.partition("=")[0] for word in argv}
    if "--sequential" in names:
        fix_hash_seed(argv)
    if names & {"--sequential", "--master", "--help", "-h"} or os.environ.get("ASYNCMR_MASTER"):
        yield None
        return
    template = TemplateProcess()
    try:
        yield template
    finally:
        template.close()
