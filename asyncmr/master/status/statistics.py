"""Totals over a job's ended attempts. Its history only grows, so each attempt is added just once."""

import heapq
from collections import Counter, defaultdict

from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Attempt, Stage, Task
from asyncmr.master.status.attempts import has_failed
from asyncmr.master.status.rates import Rates
from asyncmr.master.status.timeline import Timeline
from asyncmr.wire.attempts import Outcome

_HOT_KEYS = 10
_UNSORTED_TIMES = 20_000


class StageStatistics:
    """The totals of one stage. Each task counts once, by its latest successful attempt, kept in `counted`."""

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
        self._slowest_seconds = -1.0

    def count(self, attempt: Attempt, outcome: Outcome) -> Attempt | None:
        """Returns the attempt that this one replaces."""
        replaced, self.counted[attempt.task.number] = self.counted[attempt.task.number], attempt
        if replaced and replaced.outcome:
            self.reruns += 1
            self._add(replaced.outcome, -1)
        self._add(outcome, 1)
        if self.partition_bytes:
            self.partition_bytes[attempt.task.number] = outcome.input_bytes
            self.partition_rows[attempt.task.number] = outcome.input_rows
        self._new_seconds.append(outcome.seconds)
        if len(self._new_seconds) >= _UNSORTED_TIMES:
            self._sort_times()
        if outcome.seconds > self._slowest_seconds:
            self.slowest, self._slowest_seconds = attempt, outcome.seconds
        return replaced

    def quartiles(self) -> list[float]:
        """The least time of a successful attempt, the three quartiles and the most; empty before any."""
        self._sort_times()
        times = self._sorted_seconds
        return [times[round((len(times) - 1) * quarter / 4)] for quarter in range(5)] if times else []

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
        self.tasks_on_disk += sign * (outcome.sorted_runs > 0)


class Statistics:
    """Totals over the first `seen` attempts in a job's history. It must not keep the job alive."""

    def __init__(self) -> None:
        self.seen = 0
        self._stages: dict[int, StageStatistics] = {}
        self.rates, self.timeline = Rates(), Timeline()
        self.verdicts: Counter[str] = Counter()
        self.backups = self.backups_won = 0
        self.failed: list[Attempt] = []
        self.printed: list[Attempt] = []
        self.skipping: dict[Task, Outcome] = {}
        self._hot_keys: dict[tuple[int, int, str], int] = {}
        self._uncounted: dict[Task, list[Attempt]] = defaultdict(list)

    def of(self, stage: Stage) -> StageStatistics:
        if stage.number not in self._stages:
            self._stages[stage.number] = StageStatistics(stage)
        return self._stages[stage.number]

    def advance(self, job: ScheduledJob, most: int) -> None:
        for attempt in job.history[self.seen : self.seen + most]:
            self.seen += 1
            if attempt.outcome:
                self._add(job, attempt, attempt.outcome)

    def attempts_at(self, task: Task) -> list[Attempt]:
        counted = self.of(task.stage).counted[task.number]
        found = {*self._uncounted.get(task, ()), counted, task.winner, *task.running}
        return sorted(filter(None, found), key=lambda attempt: attempt.number)

    def hot_keys(self) -> list[tuple[tuple[int, int, str], int]]:
        """The keys with the most values, each as (stage, partition, key) with its number of values."""
        return heapq.nlargest(_HOT_KEYS, self._hot_keys.items(), key=lambda item: item[1])

    def _add(self, job: ScheduledJob, attempt: Attempt, outcome: Outcome) -> None:
        task, totals = attempt.task, self.of(attempt.task.stage)
        # A master that restarts under a clock that was set back has times before the job's own.
        end = max(0.0, attempt.ended_at - job.submitted_at)
        start = end - outcome.seconds if 0 <= outcome.seconds < end else 0.0
        self.verdicts[outcome.verdict] += 1
        self.backups += attempt.start.backup
        for activity, seconds in outcome.activity_seconds.items():
            totals.activity_seconds[activity] += seconds
        if outcome.seconds or outcome.verdict != "withdrawn":
            for slot in (outcome.slot, *outcome.more_slots):
                self.timeline.add(attempt, slot, start, end)
        if outcome.stdout or outcome.stderr or has_failed(attempt):
            self.printed.append(attempt)
        if outcome.verdict != "done":
            self._uncounted[task].append(attempt)
            if has_failed(attempt):
                self.failed.append(attempt)
            return
        self.backups_won += attempt.start.backup
        if replaced := totals.count(attempt, outcome):
            self._uncounted[task].append(replaced)
            self.skipping.pop(task, None)
        if outcome.bad_records:
            self.skipping[task] = outcome
        if task.stage.spec.counted:
            self.rates.add("input", start, end, outcome.input_bytes if task.input else 0)
            self.rates.add("shuffle", start, end, outcome.shuffle_bytes)
            self.rates.add("output", start, end, outcome.written_bytes)
            self._add_hot_keys(task, outcome)

    def _add_hot_keys(self, task: Task, outcome: Outcome) -> None:
        for key, rows in outcome.hot_keys:
            self._hot_keys[task.stage.number, task.number, key] = rows
        if len(self._hot_keys) > 20 * _HOT_KEYS:
            self._hot_keys = dict(self.hot_keys())
