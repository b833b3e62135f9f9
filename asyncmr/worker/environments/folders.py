"""The environments on this machine's disk, which several processes share.

`NAME/` is an environment. It is whole exactly when it holds the file `ready`, which gives its size and is
touched at each use. Whoever builds or uses it holds a shared lock on `NAME.users`. It is deleted only under
an exclusive one, so never while it is in use. The kernel drops the locks of a process that dies.
"""

import asyncio
import fcntl
import os
import shutil
import sysconfig
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asyncmr.process.forks import Descriptor
from asyncmr.storage import store_for

MAX_ENVIRONMENTS = 16
MAX_TOTAL_BYTES = 20 << 30
# A glob for the digests that name what is ours. The user may keep other files in the same folder.
OWN_NAME = "[0-9a-f]" * 32
_RETRY_SECONDS = 0.05


def root() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(os.environ.get("ASYNCMR_ENVIRONMENTS_DIR") or f"{cache}/asyncmr/environments").absolute()


@dataclass(frozen=True, slots=True)
class Environment:
    """Its folder stays for as long as something refers to this object, which holds the lock."""

    folder: Path
    _lock: Descriptor

    @staticmethod
    async def hold(name: str) -> Environment:
        root().mkdir(0o700, parents=True, exist_ok=True)
        return Environment(root() / name, await _wait_for_lock(root() / f"{name}.users", fcntl.LOCK_SH))

    @property
    def python(self) -> str:
        return f"{self.folder}/venv/bin/python"

    @property
    def site_packages(self) -> str:
        return sysconfig.get_path("purelib", "venv", {"base": f"{self.folder}/venv"})

    @property
    def variables(self) -> dict[str, str]:
        """For a process that should find its commands and its packages before any others."""
        variables = {"PATH": f"{os.path.dirname(self.python)}:{os.environ.get('PATH', os.defpath)}"}
        if given := os.environ.get("PYTHONPATH"):  # Python looks there first.
            variables["PYTHONPATH"] = f"{self.site_packages}:{given}"
        return variables

    def use(self) -> bool:
        """Whether it is whole. If so, it now counts as the most recently used."""
        try:
            os.utime(self.folder / "ready")
        except FileNotFoundError:
            return False
        return True

    async def lock_for_building(self) -> Descriptor:
        self.folder.mkdir(exist_ok=True)
        return await _wait_for_lock(self.folder / "builder", fcntl.LOCK_EX)

    def mark_whole(self) -> None:
        """Its files are synced first, so that not even a power cut leaves the mark on a part of them."""
        files = [
            path
            for folder, _, names in self.folder.joinpath("venv").walk()
            for name in names
            if not (path := folder / name).is_symlink()
        ]
        store = store_for(str(self.folder))
        store.sync(list(map(str, files)))
        store.put(f"{self.folder}/ready", b"%d" % sum(path.stat().st_size for path in files))


def trim() -> None:
    """Delete what unfinished builds have left, and the least recently used environments past the limits."""
    whole: list[tuple[int, int, Path]] = []
    for lock in root().glob(f"{OWN_NAME}.users"):
        ready = lock.with_suffix("") / "ready"
        try:
            whole.append((ready.stat().st_mtime_ns, int(ready.read_bytes()), lock))
        except FileNotFoundError, ValueError:
            _delete_if_unused(lock)
    count, total_bytes = len(whole), sum(size_bytes for _, size_bytes, _ in whole)
    for _, size_bytes, lock in sorted(whole):
        if (count > MAX_ENVIRONMENTS or total_bytes > MAX_TOTAL_BYTES) and _delete_if_unused(lock):
            count, total_bytes = count - 1, total_bytes - size_bytes


def _delete_if_unused(users: Path) -> bool:
    folder = users.with_suffix("")
    with suppress(OSError):
        if lock := _try_lock(users, fcntl.LOCK_EX):
            store_for(str(folder)).delete([f"{folder}/ready"])
            # A uv may have outlived the process that started it. It holds this lock until it ends.
            if not folder.exists() or _try_lock(folder / "builder", fcntl.LOCK_EX):
                shutil.rmtree(folder, ignore_errors=True)
                users.unlink()
            lock.close()
            return True
    return False


async def _wait_for_lock(path: Path, kind: int) -> Descriptor:
    while not (lock := _try_lock(path, kind)):
        await asyncio.sleep(_RETRY_SECONDS)
    return lock


def _try_lock(path: Path, kind: int) -> Descriptor | None:
    """None if another holds it, or has just deleted the file."""
    lock = Descriptor(str(path), os.O_RDWR | os.O_CREAT, 0o600)
    with suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(lock, kind | fcntl.LOCK_NB)
        if os.path.samestat(os.fstat(lock.fileno()), path.stat()):
            return lock
    lock.close()
    return None
