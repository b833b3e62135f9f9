"""A stage as the scheduler keeps it: its tasks, their attempts, and the queue of those that wait."""

import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from asyncmr.master.scheduler.facts import Setbacks, Started
from asyncmr.wire.attempts import AttemptStatus, BadRecord, Outcome, sum_of_digests
from asyncmr.wire.stages import Edge, StageSpec, TaskInput

_RECENT = 64
# Retries that a worker must not take stay at the front; this keeps a decision's cost bounded.
_RETRIES_SEARCHED = 32

NO_SETBACKS = Setbacks()

type Supply = Literal["none", "some", "all"]
"""How much of what a stage reads from other stages is there to be fetched."""


@dataclass(slots=True, eq=False)
class Suspicions:
    """A task's records by position: `suspects` have failed, and `convicted` have failed twice.

    `latest` are the suspects that its last failure added.
    """

    suspects: set[int] = field(default_factory=set)
    latest: frozenset[int] = frozenset()
    convicted: dict[int, BadRecord] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Task:
    """`winner` is the last attempt that counted.

    Its result `stands` until what it read changes. The task is `done` while that result stands and its
    shuffle files are not lost. `skipped` is how many of its records are known to be bad.
    """

    stage: Stage
    number: int
    stands: bool = False
    done: bool = False
    attempts: int = 0
    skipped: int = 0
    running: tuple[Attempt, ...] = ()
    winner: Attempt | None = None
    setbacks: Setbacks = NO_SETBACKS
    suspicions: Suspicions | None = None

    def __str__(self) -> str:
        return f"{self.stage.name} task {self.number}"

    @property
    def idle(self) -> bool:
        return not self.done and not self.running

    @property
    def result(self) -> Outcome | None:
        return self.winner.outcome if self.winner else None

    @property
    def input(self) -> TaskInput | None:
        return self.stage.inputs[self.number] if self.stage.inputs else None


@dataclass(slots=True, eq=False)
class Attempt:
    """`number` counts the task's attempts from 1. `status` is the last heartbeat's, heard at `status_at`.

    `skips` are the positions of the records that it is to leave out.
    It `is_fetching` until it is known to have all its input. If it has an `entry`, it restores that from a
    cache, and gets no input. A result that a lookup has found is an attempt with the id 0.
    """

    id: int
    worker: str
    job: str
    task: Task
    number: int
    start: Started
    status: AttemptStatus | None = None
    status_at: float = 0.0
    state_since: float = 0.0
    log: str = ""
    outcome: Outcome | None = None
    ended_at: float = 0.0
    skips: tuple[int, ...] = ()
    is_fetching: bool = False
    entry: tuple[str, str] | None = None

    @property
    def is_found(self) -> bool:
        return self.id == 0

    @property
    def name(self) -> str:
        """`map-12-2` is the second attempt at map task 12."""
        return f"{self.task.stage.name}-{self.task.number}-{self.number}"


class Stage:
    """Its queues may hold tasks that are no longer idle, which are dropped as they reach the front.

    `sources` has the stage at the other end of each edge. `dependents` are the stages that read anything of
    this one's. Of those, `readers` read its shuffle files, and `summary_readers` its summaries.
    """

    def __init__(
        self, number: int, spec: StageSpec, inputs: Sequence[TaskInput], earlier: Sequence[Stage], at: float
    ) -> None:
        self.number, self.spec, self.name, self.inputs = number, spec, spec.name, inputs
        self.sources = [earlier[edge.source] for edge in spec.edges]
        self.followed = None if spec.follows is None else earlier[spec.follows]
        self.dependents: dict[Stage, None] = {}
        self.readers: dict[Stage, list[Edge]] = {}
        self.summary_readers: set[Stage] = set()
        for edge, source in zip(spec.edges, self.sources, strict=True):
            source.dependents[self] = None
            if edge.kind == "summary":
                source.summary_readers.add(self)
            else:
                source.readers.setdefault(self, []).append(edge)
        self.fetches = spec.fetches
        self.is_restoring = False  # Whether its tasks take their files from a cache: see `reuse`.
        self.tasks = [Task(self, each) for each in range(spec.tasks)]
        self.done = self.standing = 0
        self.idle = spec.tasks
        self.running: dict[int, Attempt] = {}
        self.fetching: set[int] = set()
        self.recent: deque[Outcome] = deque(maxlen=_RECENT)
        self.digest = 0  # Of all that its winners have left for later stages.
        self.completed_at = at
        self.workers: set[str] = set()  # Those that may have shuffle files of it.
        self.is_released = self.was_reopened = False
        self.has_suspicions = False  # Whether any of its tasks has `suspicions`.

        # `lineage` keeps these up to date.
        self.needed_by: set[Stage] = set()  # Readers that have yet to fetch.
        self.used_by: set[Stage] = set()  # Those, and readers that have an attempt running.
        self.unfinished_sources: set[Stage] = set()
        self.empty_sources: set[Stage] = set()  # Those of them that have nothing for it yet.
        self.supply: Supply = "none"
        self.can_start = self.was_midway = False
        self.told_sources = False, False  # Whether it needs their files, and whether it uses them.
        self.told_dependents: tuple[Supply, bool] = "all", True  # Its files, and whether its summaries stand.

        self._queue = deque(self.tasks)
        self._retries: dict[int, Task] = {}
        self._by_place: dict[str, deque[Task]] | None = None
        self._names_hosts = any(each.hosts for each in inputs)

    @property
    def complete(self) -> bool:
        return self.done == len(self.tasks)

    @property
    def stands(self) -> bool:
        return self.standing == len(self.tasks)

    @property
    def is_needed(self) -> bool:
        return bool(self.needed_by)

    @property
    def should_run(self) -> bool:
        """Whether its idle tasks are worth a slot. Not so if they only lost files that nobody will read."""
        return bool(self.needed_by) or not self.stands

    @property
    def lacks_input(self) -> bool:
        """Whether some task of it has yet to fetch."""
        return not self.is_restoring and bool(self.fetching or (self.idle and self.should_run))

    @property
    def input_digest(self) -> int:
        """The digest that an attempt reports if it has read the present results of the stage's sources."""
        return sum_of_digests(enumerate(source.digest for source in self.sources))

    @property
    def supplied_at(self) -> float:
        return max((source.completed_at for source in self.sources), default=0.0)

    def set_restoring(self, is_restoring: bool) -> None:
        self.is_restoring, self.fetches = is_restoring, self.spec.fetches and not is_restoring
        self.was_midway = False  # So that `lineage` looks at it again.

    def results(self) -> list[Outcome]:
        return [result for task in self.tasks if (result := task.result)]

    def requeue(self, task: Task) -> None:
        self.idle += 1
        if task.setbacks.failed_on:
            self.queue_as_retry(task)
            return
        self._queue.appendleft(task)
        if self._by_place is not None:
            for place in places(self.inputs[task.number]):
                self._by_place[place].appendleft(task)

    def queue_as_retry(self, task: Task) -> None:
        """For an idle task that some workers should not take."""
        self._retries[task.number] = task

    def put_first(self, numbers: Sequence[int]) -> None:
        self._queue.extendleft(self.tasks[each] for each in reversed(numbers) if 0 <= each < len(self.tasks))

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
        if not self.inputs or not (paths or self._names_hosts):
            return None
        if self._by_place is None:
            self._by_place = defaultdict(deque)
            for task, source in zip(self.tasks, self.inputs, strict=True):
                for place in places(source):
                    self._by_place[place].append(task)
        for place in (*hosts, *paths):
            if (queue := self._by_place.get(place)) and (local := self._front(queue)):
                return local
        return None

    def _front(self, queue: deque[Task]) -> Task | None:
        while queue and (not queue[0].idle or queue[0].number in self._retries):
            queue.popleft()
        return queue[0] if queue else None


def places(source: TaskInput) -> list[str]:
    """The hosts that a task's input names, its file, and the folders above that."""
    return [*source.hosts, *_with_folders(source.path)]


@lru_cache(maxsize=1024)
def _with_folders(path: str) -> tuple[str, ...]:
    parent = posixpath.dirname(path)
    return (path,) if parent == path else (path, *_with_folders(parent))
