"""A dataset's temporary result: when it is deleted, and what must be told before that."""

import json
import logging
import os
import weakref
from collections.abc import Callable
from contextlib import suppress

from asyncmr.client.terminal import printable
from asyncmr.errors import AsyncmrError
from asyncmr.output.commit_plan import SKIPPED
from asyncmr.plan.result import Result
from asyncmr.storage import store_for
from asyncmr.units import counted

log = logging.getLogger("asyncmr.client")

_SHOWN_SKIPPED = 3


def delete_with(owner: object, delete: Callable[[], object]) -> Callable[[], object]:
    """Call `delete` once: when `owner` is freed, or when the returned function is called."""
    deletion = weakref.finalize(owner, _delete, delete, os.getpid())
    deletion.atexit = False  # Closing the cluster deletes all that is left.
    return deletion


def _delete(delete: Callable[[], object], pid: int) -> None:
    if pid == os.getpid():
        with suppress(OSError, AsyncmrError):  # Closing the cluster tries again.
            delete()


def skipped_in(result: Result) -> tuple[tuple[str, str, str, str], ...]:
    """The bad records that were left out, as `EarlierWork` has them."""
    if not result.counters["skipped_records"]:
        return ()
    entries = map(json.loads, store_for(result.path).get(f"{result.path}/{SKIPPED}").splitlines())
    return tuple(
        (each["position"], each["record"], each["file"] or "", each["traceback"]) for each in entries
    )


def warn_of_skipped(result: Result) -> None:
    if skipped := skipped_in(result):
        lines = [f"Note: {counted(len(skipped), 'bad record')} skipped; write() would list all"]
        for place, _, _, traceback in skipped[:_SHOWN_SKIPPED]:
            problem = traceback.strip().rpartition("\n")[2]
            lines.append(f"  {place}: {problem:.200}")
        log.warning("%s", printable("\n".join(lines)))
