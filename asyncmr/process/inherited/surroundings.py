"""The state that is pickled apart from a job's program, as it must be in place before the program loads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from asyncmr.process.inherited.log_setup import LogSetup
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.inherited.warning_filters import WarningFilter


@dataclass(frozen=True, slots=True)
class ClassIdentity:
    """By this a slot tells that it has built a class for `map_batches` before: see `task.lasting`.

    `strings` are the strings in the class's code and values that could be the paths of files.
    """

    name: str
    fingerprint: str
    strings: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Surroundings:
    """`seeds` are for the program's generators, in their order. `identities` go by index in its factories."""

    changes: ProcessState = field(default_factory=ProcessState)
    logging: LogSetup = field(default_factory=LogSetup)
    seeds: Sequence[int] = ()
    warnings: Sequence[WarningFilter] = ()
    identities: Mapping[int, ClassIdentity] = field(default_factory=dict)
