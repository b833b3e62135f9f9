"""An attempt as the API and the pages show it. `map-12-2` is the second attempt at map task 12."""

from typing import Any

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage, Task
from asyncmr.master.status.profiles import profile_document
from asyncmr.process.tracebacks import exception_line
from asyncmr.wire.attempts import BadRecord, Outcome
from asyncmr.wire.stages import LOOKUP

_SHADES = 3
_STUCK_SECONDS = 30.0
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
    is_numbered = stage.spec.operators and stage.name != LOOKUP
    return f"shade-{stage.number % _SHADES}" if is_numbered else stage.name


def find_task(job: ScheduledJob, name: str) -> Task | None:
    stage, _, number = name.rpartition("-")
    tasks = job.stage_named[stage].tasks if stage in job.stage_named else []
    is_number = number.isascii() and number.isdigit() and len(number) < 10
    return tasks[int(number)] if is_number and int(number) < len(tasks) else None


def has_failed(attempt: Attempt) -> bool:
    return attempt.outcome is not None and attempt.outcome.verdict not in ("done", "withdrawn")


def is_in_slot(attempt: Attempt) -> bool:
    return attempt.status is not None and attempt.status.state == "running"


def stalled_seconds(job: ScheduledJob, attempt: Attempt) -> float:
    """How long it has made no progress, if that is long enough to call it stuck. Otherwise 0."""
    quiet = attempt.status.quiet_seconds if attempt.status else 0.0
    return quiet if quiet >= min(_STUCK_SECONDS, job.settings.task_timeout_seconds / 4) else 0.0


def seconds_to_timeout(job: ScheduledJob, attempt: Attempt) -> float:
    return max(0.0, job.settings.task_timeout_seconds - stalled_seconds(job, attempt))


def attempt_summary(job: ScheduledJob, attempt: Attempt, now: float) -> dict[str, Any]:
    task, outcome, status = attempt.task, attempt.outcome, attempt.status
    if outcome:
        state = _STATES.get(outcome.verdict, "failed")
        seconds, fraction = outcome.seconds, float(outcome.verdict == "done")
    else:
        state = status.state if status else "starting"
        seconds, fraction = (
            now - attempt.state_since,
            min(status.fraction, views.UNFINISHED) if status else 0.0,
        )
    stalled = stalled_seconds(job, attempt)
    return {
        "name": attempt.name,
        "phase": task.stage.name,
        "operators": task.stage.spec.operators,
        "colour": colour(task.stage),
        "task": task.number,
        "attempt": attempt.number,
        "state": state,
        "ended": outcome is not None,
        "cause": _CAUSES.get(outcome.verdict, "") if outcome else "",
        "reason": reason_of(outcome) if outcome else "",
        "backup": attempt.start.backup,
        "reused": bool(outcome and outcome.reused),
        "worker": attempt.start.worker_name,
        "started_at": attempt.start.at,
        "seconds": seconds,
        "fraction": fraction,
        "stalled_seconds": stalled or None,
        "seconds_to_timeout": seconds_to_timeout(job, attempt) if stalled else None,
        "input": _file_of(attempt) if task.stage.spec.counted else None,
        "input_files": task.input.files if task.input and task.stage.spec.counted else 0,
    }


def _file_of(attempt: Attempt) -> str | None:
    """The file on which it failed, or that it is reading, or else its only one."""
    given, outcome, status = attempt.task.input, attempt.outcome, attempt.status
    if outcome and outcome.culprit and outcome.culprit.path:
        return outcome.culprit.path
    if status and status.path:
        return status.path
    return given.path if given and given.files == 1 else None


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
        "stack": attempt.status.stack if attempt.status else "",
        "profile": profile_document(dict(measured.profile)) if measured else [],
    }


def record_document(bad: BadRecord) -> dict[str, str]:
    return {"place": bad.place, "record": bad.record, "reason": exception_line(bad.traceback)}


def reason_of(outcome: Outcome) -> str:
    """Its error in one line. A crash's begins with how the slot died, and goes on with what it printed."""
    return exception_line(outcome.error.partition("\n")[0] if outcome.verdict == "crash" else outcome.error)
