"""What an answer depends on, besides the records that go in.

The client sees the code, and takes its `Fingerprint`. Only a slot sees what that code then reads, and notes
each such thing as an `Observation`.
"""

from typing import Literal

from asyncmr.wire.messages import Message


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


class Observation(Message, frozen=True, array_like=True):
    """Something that a task has read. `state` is equal later only if reading it would give the same.

    A "task" observation is an attribute of `mr.current_task()`, such as its number.
    """

    kind: Literal["file", "folder", "variable", "task"]
    name: str
    state: str
