"""A job as a slot process holds it from one task to the next."""

import importlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any, ClassVar

from asyncmr.process.inherited import LoadedProgram, process_state, warning_filters
from asyncmr.process.inherited.randomness import Seeding
from asyncmr.process.inherited.surroundings import Surroundings
from asyncmr.task import lasting
from asyncmr.task.program import Program
from asyncmr.wire.execution import RunAttempt, program_path
from asyncmr.wire.jobs import surroundings_path
from asyncmr.worker.launch import THREAD_VARIABLES

_MORE_THREAD_VARIABLES = (
    "NUMEXPR_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


class LoadedJob:
    """A job's code, and the changes that its tasks have made to the process, which no other job sees.

    `values` are its `per_slot` values. `running` is the job whose attempt runs now, if any.
    """

    running: ClassVar[LoadedJob | None] = None

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.values: dict[object, object] = {}
        self._surroundings = Surroundings()
        if (path := Path(surroundings_path(folder))).stat().st_size:
            self._surroundings = pickle.loads(path.read_bytes())
        self._changes = self._surroundings.changes
        self._has_run = False

    @cached_property
    def code(self) -> LoadedProgram[Program]:
        importlib.invalidate_caches()
        with open(program_path(self.folder), "rb") as file:
            code: LoadedProgram[Program] = pickle.load(file)
        return code

    @cached_property
    def numbers(self) -> dict[int, int]:
        """For each class and function of the job's script, by its `id`: its index in the job's list."""
        return {id(each): number for number, each in enumerate(self.code.definitions.everything)}

    @property
    def seeding(self) -> Seeding:
        return Seeding(self.code.generators, self._surroundings.seeds, self.code.factories)

    @contextmanager
    def in_place(self, run: RunAttempt) -> Iterator[None]:
        """Set the process up for one of the job's attempts. The first call loads the job's code."""
        if run.code_dir not in sys.path:
            # Ahead of installed packages, but never in place of the standard library.
            installed = (place for place, entry in enumerate(sys.path) if entry.endswith("-packages"))
            sys.path.insert(next(installed, len(sys.path)), run.code_dir)
        # The worker's choice of threads and GPUs wins over what the client has set for itself.
        variables = {**self._changes.variables, **variables_for(run)}
        changes = replace(self._changes, variables=variables, folder=run.work_dir or self._changes.folder)
        with (
            process_state.changed(changes) as before,
            self._surroundings.logging.in_place(),
            self.code.definitions.in_place(),
            warning_filters.in_place(self._surroundings.warnings),
        ):
            if not self._has_run:
                lasting.identify(self.code.factories, self._surroundings.identities, run.code_dir)
            self._has_run, LoadedJob.running = True, self
            yield
            LoadedJob.running = None
            self._changes = process_state.ProcessState.now().changes_since(before)


def variables_for(run: RunAttempt) -> dict[str, str]:
    """The environment variables that give a task the threads and the GPUs that its stage has asked for."""
    stage = run.assignment.spec
    if not stage.is_wide:
        return {}
    variables = dict.fromkeys((*THREAD_VARIABLES, *_MORE_THREAD_VARIABLES), str(stage.cpus))
    if run.gpus:
        variables["CUDA_VISIBLE_DEVICES"] = ",".join(run.gpus)
    return variables


def allow_process_pools() -> None:
    """Let a task use `multiprocessing` with the functions and classes of the job's script.

    It would send them by name, but its processes cannot import the script. So they are sent as an index into
    the job's list of them.
    """
    ForkingPickler.reducer_override = _reduce_definition  # type: ignore[method-assign,assignment]


def _reduce_definition(_: ForkingPickler, value: object) -> Any:
    job = LoadedJob.running
    if job is None or id(value) not in job.numbers:
        return NotImplemented
    return _definition, (job.folder, job.numbers[id(value)])


def _definition(folder: str, number: int) -> Any:
    if LoadedJob.running is None:  # A spawned child has to load the job. A forked one has inherited it.
        LoadedJob.running = LoadedJob(folder)
        LoadedJob.running.code.definitions.install()
        allow_process_pools()
    return LoadedJob.running.code.definitions.everything[number]
