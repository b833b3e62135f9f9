"""An attempt as the API and the pages show it. `map-12-2` is the second attempt at map task 12."""

from typing import Any

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage, Task
from asyncmr.wire.attempts import BadRecord

_SHADES = 3
_STATES = {"done": "succeeded", "withdrawn": "withdrawn", "lost": "lost"}
_CAUSES = {
    "user": "the job's code raised an error",
    "crash": "its process died or timed out",
    "input": "the input is malformed or has changed",
    "machine": "this worker could not run it",
    "bug": "a fault in asyncmr",
    "bad-records": "it found records to skip",
    "damaged": "a shuffle file that it read was damaged",
    "stale": "its input changed when an earlier task ran again",
    "lost": "its worker was lost",
}


def colour(stage: Stage) -> str:
    """The CSS class in which a stage is drawn. Numbered stages take a few colours in turn."""
    return f"shade-{stage.number % _SHADES}" if stage.spec.operators else stage.name


def task_name(task: Task) -> str:
    return f"{task.stage.name}-{task.number}"


def attempt_name(attempt: Attempt) -> str:
    return f"{task_name(attempt.task)}-{attempt.number}"


def find_task(job: ScheduledJob, name: str) -> Task | None:
    stage, _, number = name.rpartition("-")
    tasks = job.stage_named[stage].tasks if stage in job.stage_named else []
    is_number = number.isascii() and number.isdigit() and len(number) < 10
    return tasks[int(number)] if is_number and int(number) < len(tasks) else None


def has_failed(attempt: Attempt) -> bool:
    return attempt.outcome is not None and attempt.outcome.verdict not in ("done", "withdrawn")


def is_in_slot(attempt: Attempt) -> bool:
    return attempt.status is not None and attempt.status.state == "running"


def attempt_summary(job: ScheduledJob, attempt: Attempt, now: float) -> dict[str, Any]:
    task, outcome, status = attempt.task, attempt.outcome, attempt.status
    if outcome:
        state = _STATES.get(outcome.verdict, "failed")
        seconds, fraction = outcome.seconds, float(outcome.verdict == "done")
    else:
        state = status.state if status else "starting"
        seconds, fraction = now - attempt.state_since, status.fraction if status else 0.0
    return {
        "name": attempt_name(attempt),
        "phase": task.stage.name,
        "operators": task.stage.spec.operators,
        "colour": colour(task.stage),
        "task": task.number,
        "attempt": attempt.number,
        "state": state,
        "ended": outcome is not None,
        "cause": _CAUSES.get(outcome.verdict, "") if outcome else "",
        "reason": last_line(outcome.error) if outcome else "",
        "backup": attempt.start.backup,
        "worker": attempt.start.worker_name,
        "started_at": attempt.start.at,
        "seconds": seconds,
        "fraction": fraction,
        "input": task.input.path if task.input and task.stage.spec.counted else None,
    }


def attempt_document(job: ScheduledJob, attempt: Attempt, now: float) -> dict[str, Any]:
    """While an attempt runs the master has only `output_tail`, the end of both streams."""
    outcome = attempt.outcome
    measured = outcome or attempt.status
    return attempt_summary(job, attempt, now) | {
        "error": outcome.error if outcome else "",
        "record": record_document(outcome.culprit) if outcome and outcome.culprit else None,
        "input_bytes": measured.input_bytes if measured else 0,
        "output_bytes": outcome.shuffle_bytes + outcome.written_bytes if outcome else 0,
        "stage_seconds": outcome.activity_seconds if outcome else {},
        "counters": measured.counters if measured else {},
        "stdout": outcome.stdout if outcome else "",
        "stderr": outcome.stderr if outcome else "",
        "output_tail": attempt.log,
    }


def record_document(bad: BadRecord) -> dict[str, str]:
    return {"place": bad.place, "record": bad.record, "reason": last_line(bad.traceback)}


def last_line(error: str) -> str:
    """Of a traceback, the exception."""
    return error.strip().rpartition("\n")[2].strip()[:300]
