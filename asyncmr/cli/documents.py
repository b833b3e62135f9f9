"""Shared by `asyncmr jobs`, `status` and `logs`: fetches JSON from the master's API, and prints it."""

import argparse
import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from asyncmr.cli import printable
from asyncmr.cli.connection import add_connection_flags
from asyncmr.client.remote import Remote
from asyncmr.errors import Reason, UsageError


def add_document_flags(parser: argparse.ArgumentParser, job: bool) -> None:
    if job:
        text = "the id of a job or a run, as `asyncmr jobs` lists it (default: the latest job)"
        parser.add_argument("job", metavar="JOB", nargs="?", help=text)
    parser.add_argument("--json", action="store_true", help="print JSON, as the master's API gives it")
    add_connection_flags(parser)


async def fetch(remote: Remote, path: str) -> Any:
    return json.loads(await remote.get(path))


async def job_id(remote: Remote, given: str | None) -> str:
    """The id that was given, by default the latest job's."""
    if given is None:
        jobs = (await fetch(remote, "/api/jobs"))["jobs"]
        if not jobs:
            raise UsageError(f"the master at {remote.url} has no jobs yet")
        given = str(jobs[0]["id"])
    if not given.strip(".") or not given.isascii():
        raise UsageError(f"{given!r} is not a job's id: `asyncmr jobs` lists them")
    return given


def job_path(job: str) -> str:
    return f"/api/jobs/{quote(job, safe='')}"


async def find_run(remote: Remote, name: str) -> Any:
    """The run with this id, or None."""
    try:
        return await fetch(remote, f"/api/runs/{quote(name, safe='')}")
    except UsageError as error:
        if error.reason != Reason.UNKNOWN_RUN:
            raise
    return None


def is_one_job(run: dict[str, Any]) -> bool:
    """Whether the run shares its id with its last step, which then says all that there is to say."""
    return bool(run["id"] == run["latest_step"])


def state_of(job: dict[str, Any]) -> str:
    return "queued" if job["queued"] else str(job["state"])


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """One line a row at any width of terminal, so that scripts can read it."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())
