"""`asyncmr logs`"""

import argparse
import re
from typing import Any

from asyncmr.cli import printable
from asyncmr.cli.connection import ask_master
from asyncmr.cli.documents import add_document_flags, fetch, find_run, job_id, job_path, print_json
from asyncmr.cli.flags import Parser
from asyncmr.client.remote import Remote
from asyncmr.errors import UsageError
from asyncmr.units import duration


def main(argv: list[str]) -> int:
    parser = Parser("logs", "Show what a job's attempts printed, and the errors of those that failed.")
    add_document_flags(parser, job=True)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--failed", action="store_true", help="only the attempts that failed or were lost")
    which.add_argument("--task", metavar="NAME", type=_name, help="every attempt at one task, such as map-3")
    which.add_argument("--attempt", metavar="NAME", type=_name, help="one attempt, such as map-3-1")
    flags = parser.parse_args(argv)
    attempts = ask_master(flags, lambda remote: _attempts(remote, flags))
    if flags.json:
        print_json({"attempts": attempts})
    elif attempts:
        print("\n\n".join(printable(_text(attempt)) for attempt in attempts))
    elif flags.failed:
        print("No attempt has failed")
    else:
        print("No attempt has failed or printed anything")
    return 0


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z][0-9a-z-]*-[0-9]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name like map-3, map-3-1 or stage-2-3")
    return text


async def _attempts(remote: Remote, flags: argparse.Namespace) -> list[dict[str, Any]]:
    """For a run, those of all its steps. A task's name means the task of its latest step."""
    name = await job_id(remote, flags.job)
    run = await find_run(remote, name)
    steps = [step["id"] for step in run["steps"]] if run else [name]
    if flags.task or flags.attempt:
        if not steps:
            raise UsageError(f"the run {name} has no step yet")
        steps = steps[-1:]
    attempts = []
    for step in steps:
        prefix = {"job": step} if len(steps) > 1 else {}
        attempts += [prefix | each for each in await _attempts_of(remote, step, flags)]
    return attempts


async def _attempts_of(remote: Remote, job: str, flags: argparse.Namespace) -> list[dict[str, Any]]:
    path = f"{job_path(job)}/attempts"
    if flags.attempt:
        return [await fetch(remote, f"{path}/{flags.attempt}")]
    query = f"task={flags.task}" if flags.task else f"only={'failed' if flags.failed else 'printed'}"
    attempts, offset = [], 0
    while offset is not None:
        page = await fetch(remote, f"{path}?{query}&offset={offset}")
        attempts += page["attempts"]
        offset = page["next"]
    return attempts


def _text(attempt: dict[str, Any]) -> str:
    bad = attempt["record"]
    sections = {
        "stdout": attempt["stdout"],
        "stderr": attempt["stderr"],
        "output so far": attempt["output_tail"],
        "where it stands": attempt["stack"],
        "record": bad and f"{bad['place']}: {bad['record']}",
        "error": attempt["error"],
    }
    name = f"{attempt['name']} of {attempt['job']}" if "job" in attempt else attempt["name"]
    head = f"== {name} on {attempt['worker']}: {attempt['state']}, {duration(attempt['seconds'])}"
    return "\n".join([head, *(f"-- {title}\n{text.rstrip()}" for title, text in sections.items() if text)])
