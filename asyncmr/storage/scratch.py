"""A process's private folder on local disk. If the process dies, the next one to start deletes it."""

import fcntl
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from glob import escape, glob

from asyncmr.errors import UsageError
from asyncmr.process.forks import Descriptor
from asyncmr.storage import absolute

_LOCK_FILE = ".lock"


def default_scratch_dir() -> str:
    """`/var/tmp` comes before `/tmp`, which is often held in memory and emptied at a restart."""
    chosen = os.environ.get("ASYNCMR_SCRATCH_DIR") or os.environ.get("TMPDIR")
    return absolute(chosen or ("/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()))


class Scratch:
    """A folder that this process holds locked.

    Two locks are taken. One is on a file inside, since on NFS only a file's lock is seen by other machines.
    The other is on the folder itself, since version 0.1 looks for that one and may be running here too.
    """

    def __init__(self, path: str, locks: ExitStack) -> None:
        self.path, self._locks = path, locks

    @staticmethod
    def hold(path: str) -> Scratch | None:
        """Lock this user's existing folder; None if it is held, gone or somebody else's."""
        with suppress(OSError), ExitStack() as locks:
            folder = Descriptor(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            locks.callback(folder.close)
            if os.fstat(folder.fileno()).st_uid != os.geteuid():
                return None
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            file = Descriptor(f"{path}/{_LOCK_FILE}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            locks.callback(file.close)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(f"{path}/{_LOCK_FILE}")):
                return Scratch(path, locks.pop_all())
        return None

    @staticmethod
    def fresh(parent: str) -> Scratch:
        """Delete the folders that dead processes left in `parent`, and make a new one."""
        for path in glob(f"{escape(parent)}/asyncmr-scratch-*"):
            if abandoned := Scratch.hold(path):
                abandoned.delete()
        try:
            os.makedirs(parent, exist_ok=True)
            for _ in range(10):  # Another process may delete the new folder before it is locked.
                if scratch := Scratch.hold(tempfile.mkdtemp(prefix="asyncmr-scratch-", dir=parent)):
                    return scratch
            problem: str | None = "its folders cannot be locked"
        except OSError as error:
            problem = error.strerror
        raise UsageError(f"cannot write scratch files in {parent} ({problem}): give another --scratch-dir")

    def delete(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self.release()
        with suppress(OSError):  # NFS keeps the lock's file, under another name, until it is closed.
            os.rmdir(self.path)

    def release(self) -> None:
        self._locks.close()
