"""The state that is pickled apart from a job's program, as it must be in place before the program loads."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from asyncmr.process.inherited.log_setup import LogSetup
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.inherited.warning_filters import Filter


@dataclass(frozen=True, slots=True)
class Surroundings:
    """`seeds` are for the program's generators, in their order."""

    changes: ProcessState = field(default_factory=ProcessState)
    logging: LogSetup = field(default_factory=LogSetup)
    seeds: Sequence[int] = ()
    warnings: Sequence[Filter] = ()
