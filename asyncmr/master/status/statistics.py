"""Totals over a job's ended attempts. Its history only grows, so each attempt is added just once."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import chain

from asyncmr.master.scheduler import reuse
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage, Task
from asyncmr.master.status.attempts import has_failed
from asyncmr.master.status.rates import Rates
from asyncmr.master.status.records import RecordTotals
from asyncmr.master.status.timeline import Timeline
from asyncmr.wire.attempts import Outcome
from asyncmr.wire.profiles import Site, largest_sites

# A table that has grown to twice this is cut back to its largest entries.
_KEPT_KEYS, _KEPT_SITES = 20, 100
_UNSORTED_TIMES = 20_000


class StageStatistics:
    """The totals of one stage. Each task counts once, by its latest successful attempt, kept in `counted`.

    A task that was reused counts for the amounts of data alone.

    key_rows       the rows of its hottest keys, by partition and key
    sent_rows      the rows that it has sent to each shuffle, which goes by its first partition
    sent_key_rows  an estimate of the rows of common keys, by shuffle, partition and key
    site_seconds   the profile of its attempts
    """

    def __init__(self, stage: Stage) -> None:
        tasks = len(stage.tasks)
        partitions = tasks if stage.spec.reads_partitions else 0
        self.partition_bytes, self.partition_rows = [0] * partitions, [0] * partitions
        self.counted: list[Attempt | None] = [None] * tasks
        self.input_bytes = self.shuffle_bytes = self.written_bytes = 0
        self.input_rows = self.tasks_on_disk = self.reruns = 0
        self.activity_seconds: dict[str, float] = defaultdict(float)
        self._sorted_seconds: list[float] = []
        self._new_seconds: list[float] = []
        self.slowest: Attempt | None = None
        self.slowest_seconds = -1.0
        self.first_start, self.last_end = float("inf"), 0.0
        self.busy_from, self.busy_until = float("inf"), 0.0  # The same, with the attempts that failed.
        self.key_rows: Counter[tuple[int, str]] = Counter()
        self.sent_rows: Counter[int] = Counter()
        self.sent_key_rows: Counter[tuple[int, int, str]] = Counter()
        self.site_seconds: dict[Site, float] = {}
        self.records, self.reused_tasks = RecordTotals(stage.spec), 0
        self._reuse: str | None = None

    def count(self, attempt: Attempt, outcome: Outcome) -> Attempt | None:
        """Returns the attempt that this one replaces."""
        replaced, self.counted[attempt.task.number] = self.counted[attempt.task.number], attempt
        if replaced and replaced.outcome:
            self.reruns += not (outcome.reused or replaced.is_found)
            self._add(replaced.outcome, -1)
        self._add(outcome, 1)
        self._reuse = None
        if self.partition_bytes:
            self.partition_bytes[attempt.task.number] = outcome.input_bytes
            self.partition_rows[attempt.task.number] = outcome.input_rows
        for key, rows in outcome.hot_keys:
            self.key_rows[attempt.task.number, key] = rows
        _trim(self.key_rows)
        if not outcome.reused:
            self._time(attempt, outcome.seconds)
        return replaced

    def add_time_spent(self, outcome: Outcome, ended_at: float) -> None:
        """Of any attempt, whether it has succeeded or not."""
        if outcome.seconds:
            self.busy_from = min(self.busy_from, ended_at - outcome.seconds)
            self.busy_until = max(self.busy_until, ended_at)
        for activity, seconds in outcome.activity_seconds.items():
            self.activity_seconds[activity] += seconds
        for site, seconds in outcome.profile:
            self.site_seconds[site] = self.site_seconds.get(site, 0.0) + seconds * outcome.profile_weight
        if len(self.site_seconds) >= 2 * _KEPT_SITES:
            self.site_seconds = dict(largest_sites(self.site_seconds, _KEPT_SITES))

    def reuse(self, stage: Stage) -> str:
        """What a finished stage has reused, and why the rest ran. It is kept, as it looks at every task."""
        if self._reuse is None:
            self._reuse = reuse.account_of_stage(stage)
        return self._reuse

    def quartiles(self) -> list[float]:
        """The least time of a successful attempt, the three quartiles and the most; empty before any."""
        self._sort_times()
        times = self._sorted_seconds
        return [times[round((len(times) - 1) * quarter / 4)] for quarter in range(5)] if times else []

    def _time(self, attempt: Attempt, seconds: float) -> None:
        self._new_seconds.append(seconds)
        if len(self._new_seconds) >= _UNSORTED_TIMES:
            self._sort_times()
        if seconds > self.slowest_seconds:
            self.slowest, self.slowest_seconds = attempt, seconds
        self.first_start, self.last_end = min(self.first_start, attempt.ended_at - seconds), attempt.ended_at

    def _sort_times(self) -> None:
        if self._new_seconds:
            self._sorted_seconds += self._new_seconds
            self._sorted_seconds.sort()  # Quick, since the earlier ones are in order.
            self._new_seconds = []

    def _add(self, outcome: Outcome, sign: int) -> None:
        self.input_bytes += sign * outcome.input_bytes
        self.shuffle_bytes += sign * outcome.shuffle_bytes
        self.written_bytes += sign * outcome.written_bytes
        self.input_rows += sign * outcome.input_rows
        self.reused_tasks += sign * outcome.reused
        self.records.add(outcome, sign)
        self.tasks_on_disk += sign * (outcome.sorted_runs > 0 and not outcome.reused)
        for sent in outcome.sent:
            self.sent_rows[sent.first_partition] += sign * sent.rows
            for partition, key, rows in sent.common_keys:
                self.sent_key_rows[sent.first_partition, partition, key] += sign * rows
            _trim(self.sent_key_rows)


def _trim[K](rows: Counter[K]) -> None:
    if len(rows) >= 2 * _KEPT_KEYS:
        for key, _ in rows.most_common()[_KEPT_KEYS:]:
            del rows[key]


class Statistics:
    """Totals over the first `seen` attempts in a job's history. It must not keep the job alive."""

    def __init__(self) -> None:
        self.seen = self._seen_found = 0
        self._stages: dict[int, StageStatistics] = {}
        self.rates, self.timeline = Rates(), Timeline()
        self.verdicts: Counter[str] = Counter()
        self.backups = self.backups_won = 0
        self.failed: list[Attempt] = []
        self.printed: list[Attempt] = []
        self.skipping: dict[Task, Outcome] = {}
        # The names, by id, of the workers on which an attempt was lost, or whose result was made again.
        self.workers_of_lost: dict[str, str] = {}
        self.workers_of_rerun: dict[str, str] = {}
        self._uncounted: dict[Task, list[Attempt]] = defaultdict(list)

    def of(self, stage: Stage) -> StageStatistics:
        if stage.number not in self._stages:
            self._stages[stage.number] = StageStatistics(stage)
        return self._stages[stage.number]

    def backlog(self, job: ScheduledJob) -> int:
        return len(job.history) - self.seen + len(job.found) - self._seen_found

    def advance(self, job: ScheduledJob, most: int) -> None:
        """What the lookup has found comes first, since any attempt at those tasks is later."""
        found = job.found[self._seen_found : self._seen_found + most]
        ended = job.history[self.seen : self.seen + most - len(found)]
        self._seen_found, self.seen = self._seen_found + len(found), self.seen + len(ended)
        for attempt in (*found, *ended):
            if attempt.outcome:
                self._add(job, attempt, attempt.outcome)

    def attempts_at(self, task: Task) -> list[Attempt]:
        counted = self.of(task.stage).counted[task.number]
        known = {*self._uncounted.get(task, ()), counted, task.winner, *task.running}
        return sorted((each for each in known if each and not each.is_found), key=lambda each: each.number)

    def is_retry(self, attempt: Attempt) -> bool:
        """Not so if the earlier attempts were only withdrawn, as when a task moves to a free slot."""
        earlier = self.attempts_at(attempt.task) if attempt.number > 1 else ()
        return any(
            each.number < attempt.number and each.outcome and each.outcome.verdict != "withdrawn"
            for each in earlier
        )

    def site_seconds(self, stages: Iterable[Stage]) -> dict[Site, float]:
        """The profile of these stages' ended attempts, and of those that run now."""
        seconds: dict[Site, float] = defaultdict(float)
        for stage in stages:
            running = (each.status.profile for each in stage.running.values() if each.status)
            for site, took in chain(self.of(stage).site_seconds.items(), *running):
                seconds[site] += took
        return seconds

    def _add(self, job: ScheduledJob, attempt: Attempt, outcome: Outcome) -> None:
        task = attempt.task
        if not outcome.reused:
            self._add_work(job, attempt, outcome)
        if outcome.verdict != "done":
            self._uncounted[task].append(attempt)
            if has_failed(attempt):
                self.failed.append(attempt)
            if outcome.verdict == "lost":
                self.workers_of_lost[attempt.worker] = attempt.start.worker_name
            return
        if replaced := self.of(task.stage).count(attempt, outcome):
            self._uncounted[task].append(replaced)
            if not replaced.is_found:
                self.workers_of_rerun[replaced.worker] = replaced.start.worker_name
            self.skipping.pop(task, None)
        if outcome.bad_records:
            self.skipping[task] = outcome

    def _add_work(self, job: ScheduledJob, attempt: Attempt, outcome: Outcome) -> None:
        task = attempt.task
        # A master that restarts under a clock that was set back has times before the job's own.
        end = max(0.0, attempt.ended_at - job.submitted_at)
        start = end - outcome.seconds if 0 <= outcome.seconds < end else 0.0
        self.verdicts[outcome.verdict] += 1
        self.backups += attempt.start.backup
        self.backups_won += attempt.start.backup and outcome.verdict == "done"
        self.of(task.stage).add_time_spent(outcome, attempt.ended_at)
        if outcome.seconds or outcome.verdict != "withdrawn":
            for slot in (outcome.slot, *outcome.more_slots):
                self.timeline.add(attempt, slot, start, end, self.is_retry(attempt))
        if outcome.stdout or outcome.stderr or has_failed(attempt):
            self.printed.append(attempt)
        if outcome.verdict == "done" and task.stage.spec.counted:
            self.rates.add("input", start, end, outcome.input_bytes if task.input else 0)
            self.rates.add("shuffle", start, end, outcome.shuffle_bytes)
            self.rates.add("output", start, end, outcome.written_bytes)
