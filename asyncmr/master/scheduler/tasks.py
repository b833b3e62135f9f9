"""Tasks, their attempts, and the queue of those that wait."""

import posixpath
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from asyncmr.master.scheduler.facts import Started
from asyncmr.wire.attempts import AttemptStatus, BadRecord, Outcome
from asyncmr.wire.jobs import MapInput, Phase

_RECENT = 64
# Retries that a worker must not take stay at the front; this keeps a decision's cost bounded.
_RETRIES_SEARCHED = 32


@dataclass(slots=True, eq=False)
class Trouble:
    """What has gone wrong for a task. `failures` are its own; `losses` are the machines'.

    `suspects` are the positions of records that have failed, `new_suspects` those that the last
    failure added. Attempts up to the number `uninformed` began before the last thing was learned.
    `crashed_in` has the range of positions in which each of the last crashes came, and `unexplained` says
    that one named no record and none has been convicted since. `unable` counts failures by the workers
    that could not do the task, and have done nothing since.
    """

    failures: int = 0
    losses: int = 0
    changed_outputs: int = 0
    crashed_in: tuple[tuple[int, int], ...] = ()
    unexplained: bool = False
    unable: Counter[str] = field(default_factory=Counter)
    failed_on: Counter[str] = field(default_factory=Counter)
    suspects: set[int] = field(default_factory=set)
    new_suspects: set[int] = field(default_factory=set)
    skips: dict[int, BadRecord] = field(default_factory=dict)
    uninformed: int = 0


@dataclass(slots=True, eq=False)
class Task:
    """`winner` is the last attempt that counted. It stays when a map's output is lost and `done` is unset.

    `skipped` is how many of its records are known to be bad.
    """

    phase: Phase
    number: int
    done: bool = False
    attempts: int = 0
    skipped: int = 0
    running: tuple["Attempt", ...] = ()
    winner: "Attempt | None" = None
    trouble: Trouble | None = None

    @property
    def idle(self) -> bool:
        return not self.done and not self.running

    def skipped_records(self) -> list[BadRecord]:
        outcome = self.winner.outcome if self.winner else None
        return outcome.skipped(self.trouble.skips if self.trouble else {}) if outcome else []

    def troubled(self) -> Trouble:
        if self.trouble is None:
            self.trouble = Trouble()
        return self.trouble


@dataclass(slots=True, eq=False)
class Attempt:
    """`number` counts the task's attempts from 1. `progress` is the last heartbeat's, at `progress_at`.

    `skips` are the positions of the records that it is to leave out.
    """

    job: str
    task: Task
    number: int
    start: Started
    progress: AttemptStatus | None = None
    progress_at: float = 0.0
    stage_since: float = 0.0
    log: str = ""
    outcome: Outcome | None = None
    ended_at: float = 0.0
    skips: tuple[int, ...] = ()

    @property
    def id(self) -> int:
        return self.start.attempt

    @property
    def worker(self) -> str:
        return self.start.worker


class TaskSet:
    """The tasks of one phase. Queues may hold tasks that are no longer idle; taking passes over those."""

    def __init__(self, phase: Phase, count: int, inputs: Sequence[MapInput] = ()) -> None:
        self.tasks = [Task(phase, number) for number in range(count)]
        self.done = 0
        self.idle = count
        self.running: dict[int, Attempt] = {}
        self.recent: deque[Outcome] = deque(maxlen=_RECENT)
        self._inputs = inputs
        self._queue = deque(self.tasks)
        self._retries: dict[int, Task] = {}
        self._by_place: dict[str, deque[Task]] | None = None
        self._names_hosts = any(each.hosts for each in inputs)

    @property
    def complete(self) -> bool:
        return self.done == len(self.tasks)

    def requeue(self, task: Task) -> None:
        self.idle += 1
        if task.trouble and task.trouble.failed_on:
            self._retries[task.number] = task
            return
        self._queue.appendleft(task)
        if self._by_place is not None:
            for place in places(self._inputs[task.number]):
                self._by_place[place].appendleft(task)

    def put_first(self, numbers: Sequence[int]) -> None:
        self._queue.extendleft(self.tasks[number] for number in reversed(numbers) if number < len(self.tasks))

    def take(self, task: Task) -> None:
        self.idle -= 1
        self._retries.pop(task.number, None)

    def next_idle(self, may_retry: Callable[[Task], bool]) -> Task | None:
        for searched, task in enumerate(self._retries.values()):
            if may_retry(task):
                return task
            if searched == _RETRIES_SEARCHED:
                break
        return self._front(self._queue)

    def next_local(self, hosts: Iterable[str], paths: Sequence[str]) -> Task | None:
        """An idle task whose input is on one of these hosts, or below one of these paths."""
        if not self._inputs or not (paths or self._names_hosts):
            return None
        if self._by_place is None:
            self._by_place = defaultdict(deque)
            for task, source in zip(self.tasks, self._inputs, strict=True):
                for place in places(source):
                    self._by_place[place].append(task)
        queues = (self._by_place.get(place) for place in (*hosts, *paths))
        return next(filter(None, map(self._front, filter(None, queues))), None)

    def _front(self, queue: deque[Task]) -> Task | None:
        while queue and (not queue[0].idle or queue[0].number in self._retries):
            queue.popleft()
        return queue[0] if queue else None


def places(source: MapInput) -> list[str]:
    """The hosts that a task's input names, its file, and the folders above that."""
    return [*source.hosts, *_with_folders(source.path)]


@lru_cache(maxsize=1024)
def _with_folders(path: str) -> tuple[str, ...]:
    parent = posixpath.dirname(path)
    return (path,) if parent == path else (path, *_with_folders(parent))
