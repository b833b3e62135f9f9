"""The cluster's workers as the API and the pages show them."""

from typing import Any

from asyncmr.master.scheduler.core import Scheduler
from asyncmr.master.scheduler.members import KnownWorker, LostWorker
from asyncmr.master.status.forecast import waiting_tasks


def workers_document(scheduler: Scheduler, now: float) -> dict[str, Any]:
    """`slots` and `busy_slots` leave out workers that are draining, which take no more tasks."""
    by_name = sorted(scheduler.workers.values(), key=lambda worker: worker.join.name)
    workers = [_worker(scheduler, worker, now) for worker in by_name]
    return {
        "slots": scheduler.placement.slots,
        "busy_slots": sum(worker["busy_slots"] for worker in workers if not worker["draining"]),
        "waiting_tasks": sum(map(waiting_tasks, scheduler.running_jobs.values())),
        "worker_timeout_seconds": scheduler.worker_timeout_seconds,
        "workers": workers,
        "lost_workers": [_lost(worker) for worker in reversed(scheduler.lost_workers)],
    }


def _worker(scheduler: Scheduler, worker: KnownWorker, now: float) -> dict[str, Any]:
    beat = worker.heartbeat
    return {
        "name": worker.join.name,
        "address": worker.join.address,
        "draining": worker.draining,
        "slots": worker.slots,
        "busy_slots": min(worker.slots, scheduler.placement.busy(worker)),
        "gpus": worker.gpus,
        "busy_gpus": min(worker.gpus, scheduler.placement.busy_gpus(worker)),
        "memory_bytes": worker.join.memory_bytes,
        "memory_used_bytes": beat.memory_used_bytes if beat else 0,
        "scratch_bytes": beat.scratch_bytes if beat else 0,
        "scratch_free_bytes": beat.scratch_free_bytes if beat else 0,
        "silent_seconds": now - worker.seen_at,
    }


def _lost(worker: LostWorker) -> dict[str, Any]:
    return {
        "name": worker.join.name,
        "address": worker.join.address,
        "at": worker.at,
        "left": worker.left,
        "why": worker.why,
        "map_outputs": worker.map_outputs,
        "attempt_count": worker.attempt_count,
        "attempts": [{"job": job, "name": name} for job, name in worker.attempts],
    }
