"""What an answer depends on, besides the records that go in.

The client sees the code, and takes its `Fingerprint`. Only a slot sees what that code then reads, and notes
each such thing as an `Observation`.
"""

from typing import Literal

from asyncmr.wire.messages import Message

SEQUENTIAL = "the use of --sequential"
"""The name of a part that only a sequential run has, and only if its answer may differ from a slot's."""


class Fingerprint(Message, frozen=True):
    """Of one stage's code, and of all the values that it reaches.

    parts      the digests that make up `digest`, by what a message would call each, such as "`tidy`"
    is_seeded  its tasks may draw from a generator that the program has seeded, so each task's answer depends
               on its name
    opted_out  the operator or job that has asked never to be reused, if any
    feeds      for each feed of a stage that reads files, a digest of its reader and its own map. A feed's
               index shifts as inputs come and go, so `digest` does not say which file has which
    """

    digest: str
    parts: dict[str, str] = {}
    is_seeded: bool = False
    opted_out: str = ""
    feeds: tuple[str, ...] = ()


type ObservationKind = Literal[
    "file",  # Its content.
    "presence",  # Whether a path exists, and as what.
    "size",
    "status",  # Its size and the time of its last change.
    "folder",  # The names in it.
    "statuses",  # The status of each entry of a folder.
    "tree",  # The content of a file, or of all below a folder.
    "database",  # The content of SQLite's files.
    "variable",
    "environment",  # All variables.
    "working folder",
    "packages",  # The versions of those installed where the task ran.
    "task",
]


class Observation(Message, frozen=True, array_like=True):
    """Something that a task has read. Only `task.observing` can tell whether its `state` still holds.

    A "task" observation is an attribute of `mr.current_task()`, such as its number. `name` is bytes,
    since a path may be in no encoding.
    """

    kind: ObservationKind
    name: bytes
    state: str
