"""`asyncmr status`"""

from textwrap import indent
from typing import Any

from asyncmr.cli import printable
from asyncmr.cli.connection import ask_master
from asyncmr.cli.documents import (
    add_document_flags,
    fetch,
    find_run,
    is_one_job,
    job_id,
    job_path,
    print_json,
    print_table,
    state_of,
)
from asyncmr.cli.flags import Parser
from asyncmr.client.remote import Remote
from asyncmr.units import counted, duration, number, percent, roughly, size


def main(argv: list[str]) -> int:
    parser = Parser("status", "Show how a job is going, and why it is slow, stuck or failed.")
    add_document_flags(parser, job=True)
    flags = parser.parse_args(argv)

    run, job = ask_master(flags, lambda remote: _run_and_job(remote, flags.job))
    if flags.json:
        print_json(run if run["id"] == flags.job and not is_one_job(run) else job)
        return 0
    if not is_one_job(run):
        _show_run(run, is_followed=job is not None)
    if job:
        _show(job)
    return 0


async def _run_and_job(remote: Remote, given: str | None) -> tuple[Any, Any]:
    """A job with its run, or a run with its latest step, if it has one."""
    name = await job_id(remote, given)
    if run := await find_run(remote, name):
        return run, run["latest_step"] and await fetch(remote, job_path(run["latest_step"]))
    job = await fetch(remote, job_path(name))
    return await fetch(remote, f"/api/runs/{job['run']}"), job


def _show_run(run: dict[str, Any], is_followed: bool) -> None:
    head = f"{run['state']}, {duration(run['seconds'])}, {counted(run['step_count'], 'step')}"
    print(printable(f"Run of {run['name']} ({run['id']}): {head}"))
    if run["step_count"] > 1 and (step := run["slowest_step"]):
        print(printable(f"  Slowest step: {step['step']}. {step['name']}, {duration(step['seconds'])}"))
    if run["error"]:
        print(printable(indent(run["error"].rstrip(), "  ")))
    if is_followed:
        print()


def _show(job: dict[str, Any]) -> None:
    plan, phases = job["plan"], {name: job["phases"][name] for name in job["notable_phases"]}
    progress = f"{plan['stages_done']:,} of {counted(plan['stages'], 'stage')} done" if plan else ""
    head = filter(None, [state_of(job), duration(job["seconds"]), progress, job["outlook"]])
    print(printable(f"{job['name']} ({job['id']}): {', '.join(head)}"))
    for finding in job["findings"]:
        pointer = finding["attempt"] and f"See: asyncmr logs {job['id']} --attempt {finding['attempt']}"
        body = "\n".join(filter(None, [finding["advice"], finding["record"], finding["detail"], pointer]))
        print(printable(f"\n{finding['level']}: {finding['title']}\n{indent(body, '  ')}".rstrip()))
    sections: dict[str, list[tuple[str, ...]]] = {
        "Tasks": [_phase(name, phase) for name, phase in phases.items()],
        "Records": [row for name, phase in phases.items() for row in _record_rows(name, phase)],
        "Cache": [(name, phase["reuse"]) for name, phase in phases.items() if phase["reuse"]],
        "Data": [
            (flow, size(amounts["bytes"]), counted(amounts["records"], "record"))
            for flow, amounts in job["data"].items()
        ],
        "Where the time went": [
            (name, _time_shares(phase["stage_seconds"]))
            for name, phase in phases.items()
            if any(phase["stage_seconds"].values())
        ],
        "Functions and lines, estimated from samples": [_site(site) for site in job["profile"][:5]],
        "Hottest keys, after any combining": [
            (hot["key"][:60], _records(hot), _partition(hot, bool(plan)))
            for hot in job["hot_keys"][:5]
            if hot["records"] > 1
        ],
        "Counters": [(name, number(value)) for name, value in job["counters"].items()],
        "Steps of this driver": [
            (f"{step['step']}.", step["id"], state_of(step), duration(step["seconds"]), step["name"][:60])
            for step in job["steps"]
            if len(job["steps"]) > 1
        ],
    }
    for title, rows in sections.items():
        if rows:
            print(f"\n{title}")
            print_table(rows, "  ")


def _phase(name: str, phase: dict[str, Any]) -> tuple[str, ...]:
    times = phase["quartile_seconds"]
    return (
        name,
        percent(phase["fraction"]),
        ", ".join(f"{phase[state]:,} {state}" for state in ("done", "running", "idle")),
        f"median {duration(times[2])}, slowest {duration(times[4])}" if times else "",
        phase["operators"][:100],
    )


def _record_rows(name: str, phase: dict[str, Any]) -> list[tuple[str, ...]]:
    if phase["records_in"] is None:
        return []
    filters = [("", f"{each['call']} {each['account']}") for each in phase["filters"]]
    return [(name, f"{phase['records_in']:,} in, {phase['records_out']:,} out"), *filters]


def _site(site: dict[str, Any]) -> tuple[str, ...]:
    place = site["function"] and f"{site['function']}, {site['file'].rpartition('/')[2]}:{site['line']}"
    return percent(site["share"]), ", in ".join(filter(None, [place, site["beneath"]])), site["source"][:60]


def _records(hot: dict[str, Any]) -> str:
    return (
        f"about {roughly(hot['records'])} records" if hot["estimated"] else counted(hot["records"], "record")
    )


def _partition(hot: dict[str, Any], names_stage: bool) -> str:
    partition = f"partition {hot['partition']}"
    return f"{hot['phase']}, {partition}" if names_stage else partition


def _time_shares(seconds_by_activity: dict[str, float]) -> str:
    """The largest share first. Those that would round to 0% are left out."""
    total = sum(seconds_by_activity.values())
    longest_first = sorted(seconds_by_activity.items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {percent(took / total)}" for name, took in longest_first if took >= total / 200)
