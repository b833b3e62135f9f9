"""How a job uses a cache. `task/caching/` explains the mechanism."""

from asyncmr.wire.messages import Message


class CachePlace(Message, frozen=True):
    """A cache at `path`.

    copies   its entries hold their own data. Otherwise they point at the files where tasks left them
    by_file  tasks are cut so that adding a file leaves the other files' tasks as they were
    reads    earlier work may be reused. Otherwise work is only kept

    The others matter only if it does not copy:

    links    parts get a hard link, where that is possible
    lasts    entries outlast their job however it ends. So shuffle files get a link too, and a part that can
             have none is copied
    annex    a second cache, near the parts, in which a link is tried first. It holds no entries
    folders  for each output of the step, the folder in which its parts end up
    """

    path: str
    copies: bool = True
    by_file: bool = True
    reads: bool = True
    links: bool = False
    folders: tuple[str, ...] = ()
    lasts: bool = False
    annex: str = ""


class StageCaching(Message, frozen=True):
    """What the client knows about reusing a stage.

    code       the digest of its code; empty if it has opted out
    is_seeded  as in `Fingerprint`
    label      what a message calls it
    why        why it would run, if its tasks' inputs do not say
    """

    code: str
    is_seeded: bool = False
    label: str = ""
    why: str = ""


class InputCaching(Message, frozen=True, array_like=True):
    """`identity` is a digest of a task's splits. `files` counts those that begin in this task.

    `why` is "new" or "changed" for files that the stage has not read as they are now.
    """

    identity: str
    files: int = 0
    why: str = ""
