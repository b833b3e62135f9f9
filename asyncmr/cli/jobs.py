"""`asyncmr jobs`"""

from typing import Any

from asyncmr.cli.connection import ask_master
from asyncmr.cli.documents import add_document_flags, fetch, print_json, print_table, state_of
from asyncmr.cli.flags import Parser
from asyncmr.units import duration


def main(argv: list[str]) -> int:
    parser = Parser("jobs", "List a master's jobs, the latest first.")
    add_document_flags(parser, job=False)
    flags = parser.parse_args(argv)
    document = ask_master(flags, lambda remote: fetch(remote, "/api/jobs"))
    if flags.json:
        print_json(document)
    elif document["jobs"]:
        print_table([("JOB", "STATE", "MAP", "REDUCE", "TIME", "NAME", ""), *map(_row, document["jobs"])])
    else:
        print("No jobs yet")
    return 0


def _row(job: dict[str, Any]) -> tuple[str, ...]:
    phases = (job["phases"].get(name) for name in ("map", "reduce"))
    done = [f"{phase['done']}/{phase['tasks']}" if phase else "-" for phase in phases]
    if plan := job["plan"]:
        done = [f"{plan['stages_done']}/{plan['stages']}", "stages"]
    return job["id"], state_of(job), *done, duration(job["seconds"]), job["name"][:60], job["outlook"]
