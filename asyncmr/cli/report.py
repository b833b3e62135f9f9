"""`--report FILE.html`: a run's pages as one file."""

import os
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from asyncmr.client.terminal import say
from asyncmr.errors import AsyncmrError, Reason, UsageError
from asyncmr.wire.jobs import RunSpec
from asyncmr.wire.runs import RunOutcome

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote


def check_report_path(path: str) -> None:
    """Called before the run, so that a long job does not end without its report."""
    folder = os.path.dirname(path) or "."
    if not path.lower().endswith((".html", ".htm")):  # Or `--report in.txt` would overwrite an input.
        raise UsageError(f"--report writes a web page: give it a name that ends in .html, not {path!r}")
    if os.path.isdir(path) or not os.path.isdir(folder):
        raise UsageError(f"cannot write the report {path}: name a file in a local folder that exists")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise UsageError(f"cannot write the report {path}: permission denied")


async def save_report(remote: Remote, run: RunSpec, failure: RunOutcome | None, path: str) -> None:
    """A failure to fetch or write the report is printed, and does not change the exit code."""
    from asyncmr.cli.documents import find_run  # It imports aiohttp, which --sequential does not need.

    try:
        if failure and failure.reason == Reason.DRIVER_FAILED and not await find_run(remote, run.id):
            await remote.begin_run(run)  # It failed before its first step, which would have told the master.
            await remote.end_run(run.id, failure)
        Path(path).write_bytes(await remote.get(f"/status/runs/{quote(run.id, safe='')}/report"))
        say(f"Report: {path}")
    except (AsyncmrError, OSError) as error:
        is_unknown = isinstance(error, AsyncmrError) and error.reason == Reason.UNKNOWN_RUN
        say(f"asyncmr: cannot write the report {path}: {'the run has no step' if is_unknown else error}")
