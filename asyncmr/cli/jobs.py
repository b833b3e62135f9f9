"""`asyncmr jobs`"""

from typing import Any

from asyncmr.cli.connection import ask_master
from asyncmr.cli.documents import add_document_flags, fetch, is_one_job, print_json, print_table, state_of
from asyncmr.cli.flags import Parser
from asyncmr.client.remote import Remote
from asyncmr.units import counted, duration


def main(argv: list[str]) -> int:
    parser = Parser("jobs", "List a master's jobs, the latest first, and the runs that they are steps of.")
    add_document_flags(parser, job=False)
    flags = parser.parse_args(argv)
    document = ask_master(flags, _jobs_and_runs)
    if flags.json:
        print_json(document)
    elif rows := _rows(document["jobs"], document["runs"]):
        print_table([("JOB", "STATE", "MAP", "REDUCE", "TIME", "NAME", ""), *rows])
    else:
        print("No jobs yet")
    return 0


async def _jobs_and_runs(remote: Remote) -> Any:
    return await fetch(remote, "/api/jobs") | await fetch(remote, "/api/runs")


def _rows(jobs: list[dict[str, Any]], runs: list[dict[str, Any]]) -> list[tuple[str, ...]]:
    """A run that is not simply one job has a row of its own, below its first step."""
    dated = [(job["submitted_at"], _row(job)) for job in jobs]
    dated += [(run["started_at"], _run_row(run)) for run in runs if not is_one_job(run)]
    return [row for _, row in sorted(dated, key=lambda each: -each[0])]


def _run_row(run: dict[str, Any]) -> tuple[str, ...]:
    steps = counted(run["step_count"], "step").split()
    return run["id"], run["state"], *steps, duration(run["seconds"]), run["name"][:60], run["reason"] or ""


def _row(job: dict[str, Any]) -> tuple[str, ...]:
    phases = (job["phases"].get(name) for name in ("map", "reduce"))
    done = [f"{phase['done']}/{phase['tasks']}" if phase else "-" for phase in phases]
    if plan := job["plan"]:
        done = [f"{plan['stages_done']}/{plan['stages']}", "stages"]
    return job["id"], state_of(job), *done, duration(job["seconds"]), job["name"][:60], job["outlook"]
