"""`asyncmr status`"""

from textwrap import indent
from typing import Any

from asyncmr.cli import printable
from asyncmr.cli.connection import ask_master
from asyncmr.cli.documents import (
    add_document_flags,
    fetch,
    job_path,
    print_json,
    print_table,
    state_of,
)
from asyncmr.cli.flags import Parser
from asyncmr.client.remote import Remote
from asyncmr.units import counted, duration, number, percent, size


def main(argv: list[str]) -> int:
    parser = Parser("status", "Show how a job is going, and why it is slow, stuck or failed.")
    add_document_flags(parser, job=True)
    flags = parser.parse_args(argv)

    async def ask(remote: Remote) -> Any:
        return await fetch(remote, await job_path(remote, flags.job))

    (print_json if flags.json else _show)(ask_master(flags, ask))
    return 0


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
        "Data": [
            (flow, size(amounts["bytes"]), counted(amounts["records"], "record"))
            for flow, amounts in job["data"].items()
        ],
        "Where the time went": [
            (name, _time_shares(phase["stage_seconds"]))
            for name, phase in phases.items()
            if any(phase["stage_seconds"].values())
        ],
        "Hottest keys, after any combining": [
            (hot["key"][:60], counted(hot["records"], "record"), _partition(hot, bool(plan)))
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


def _partition(hot: dict[str, Any], names_stage: bool) -> str:
    partition = f"partition {hot['partition']}"
    return f"{hot['phase']}, {partition}" if names_stage else partition


def _time_shares(seconds_by_activity: dict[str, float]) -> str:
    """The largest share first. Those that would round to 0% are left out."""
    total = sum(seconds_by_activity.values())
    longest_first = sorted(seconds_by_activity.items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {percent(took / total)}" for name, took in longest_first if took >= total / 200)
