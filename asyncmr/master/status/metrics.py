"""The cluster and its jobs in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from asyncmr.master.scheduler import views
from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.status.encoding import utf8
from asyncmr.master.status.jobs import data_document, job_summary
from asyncmr.master.status.occupancy import attempts_in_slots
from asyncmr.master.status.stages import shown_stages, stage_summary
from asyncmr.master.status.statistics import Statistics
from asyncmr.master.status.workers import workers_document
from asyncmr.wire.jobs import JobState

_COUNTERS_PER_JOB = _STAGES_PER_JOB = 100
_HELP = {
    "workers": "Workers that have joined",
    "workers_in_use": "All the workers while a job runs, and otherwise 0",
    "lost_workers": "Workers that died or fell silent, of the last 100 that went",
    "slots": "Slots that take tasks",
    "busy_slots": "Slots that have a task",
    "waiting_tasks": "Tasks that could run now, but have no slot",
    "jobs": "Jobs that the master remembers",
    "job_seconds": "Time from a job's submission until now, or until its end",
    "job_tasks": "A job's tasks",
    "job_progress_ratio": "How much of a phase is done",
    "job_failed_attempts": "Attempts that failed or were lost",
    "job_bytes": "Bytes read, shuffled and written",
    "job_records": "Records read, shuffled and written",
    "job_stage_seconds": "Where the time of a job's ended attempts went",
    "job_counter": "A job's counters",
    "worker_slots": "A worker's slots",
    "worker_busy_slots": "A worker's slots that have a task",
    "worker_gpus": "A worker's GPUs",
    "worker_busy_gpus": "A worker's GPUs that have a task",
    "worker_memory_bytes": "The memory of a worker's machine or container",
    "worker_memory_used_bytes": "How much of that is in use",
    "worker_scratch_bytes": "What a worker keeps in its scratch folder",
    "worker_scratch_free_bytes": "The room left there",
    "worker_silent_seconds": "Time since a worker was last heard",
}


class _Gauges:
    def __init__(self) -> None:
        self._families = {name: GaugeMetricFamily(f"asyncmr_{name}", text) for name, text in _HELP.items()}

    def set(self, gauge: str, value: float, **labels: str) -> None:
        plain = {label: utf8(text).decode() for label, text in labels.items()}
        self._families[gauge].add_sample(f"asyncmr_{gauge}", plain, value)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self._families.values()


def exposition(scheduler: Scheduler, jobs: Mapping[ScheduledJob, Statistics], now: float) -> bytes:
    """Only the given jobs get series of their own."""
    gauges, cluster = _Gauges(), workers_document(scheduler, now)
    gauges.set("workers", len(cluster["workers"]))
    gauges.set("workers_in_use", len(cluster["workers"]) if scheduler.running_jobs else 0)
    gauges.set("lost_workers", sum(not worker["left"] for worker in cluster["lost_workers"]))
    for name in ("slots", "busy_slots", "waiting_tasks"):
        gauges.set(name, cluster[name])
    states = Counter(job.state for job in scheduler.jobs.values())
    for state in get_args(JobState.__value__):
        gauges.set("jobs", states[state], state=state)
    for worker in cluster["workers"]:
        for name, value in worker.items():
            if f"worker_{name}" in _HELP:
                gauges.set(f"worker_{name}", value, worker=worker["name"], address=worker["address"])
    for job, statistics in jobs.items():
        _set_job(gauges, scheduler, job, statistics, now)
    return generate_latest(gauges)


def _set_job(
    gauges: _Gauges, scheduler: Scheduler, job: ScheduledJob, statistics: Statistics, now: float
) -> None:
    summary, in_slots = job_summary(scheduler, job, now), attempts_in_slots(scheduler, job)
    # Prometheus keeps the label `job` for its own use.
    labels, counters = {"job_id": job.id, "job_name": job.spec.name[:200]}, views.counters(job)
    gauges.set("job_seconds", summary["seconds"], **labels)
    gauges.set("job_failed_attempts", len(statistics.failed), **labels)
    for stage in shown_stages(job)[:_STAGES_PER_JOB]:
        phase, tasks = stage.name, stage_summary(stage, in_slots)
        gauges.set("job_progress_ratio", tasks["fraction"], phase=phase, **labels)
        for state in ("idle", "running", "done"):
            gauges.set("job_tasks", tasks[state], phase=phase, state=state, **labels)
        for activity, seconds in statistics.of(stage).activity_seconds.items():
            gauges.set("job_stage_seconds", seconds, phase=phase, stage=activity, **labels)
    for flow, amounts in data_document(job, statistics, counters).items():
        gauges.set("job_bytes", amounts["bytes"], flow=flow, **labels)
        gauges.set("job_records", amounts["records"], flow=flow, **labels)
    for name, value in islice(counters.items(), _COUNTERS_PER_JOB):
        gauges.set("job_counter", value, counter=name, **labels)
