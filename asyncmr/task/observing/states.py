"""The name and the state of something that was read, and whether that state still holds."""

import os
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

from xxhash import xxh3_128, xxh3_128_hexdigest

from asyncmr.process.software import packages_digest
from asyncmr.wire.execution import RunAttempt
from asyncmr.wire.fingerprints import Observation, ObservationKind

_SHIPPED = "shipped:"
# A larger file goes by its size and the time of its last change, which no program can set.
_LARGEST_HASHED_BYTES = 16 * 2**20
# A file system's clock ticks, so a file that changed just now may change again with the same time.
_SETTLED_NANOSECONDS = 2 * 10**9
# These say how a task was started, and differ between runs that are the same.
_INCIDENTAL_VARIABLES = frozenset(["_", "SHLVL", "PWD", "OLDPWD", "PYTHONHASHSEED", "CUDA_VISIBLE_DEVICES"])


def is_incidental(variable: str) -> bool:
    return (
        variable in _INCIDENTAL_VARIABLES or variable.startswith("ASYNCMR_") or variable.endswith("_THREADS")
    )


class Place:
    """Where an attempt runs. A name means the same in a later run, whose shipped files are elsewhere."""

    def __init__(self, run: RunAttempt) -> None:
        self.code_folder = (run.code_dir or f"{run.scratch}/code") + "/"
        self.folder = working_folder()

    def name_of(self, path: str) -> str:
        """A relative path stays so, since another run may have another working folder."""
        if not os.path.isabs(path):
            if (now := working_folder()) == self.folder:
                return f"./{path.removeprefix('./')}"
            path = os.path.join(now, path)
        is_shipped = f"{path}/".startswith(self.code_folder)
        return _SHIPPED + path[len(self.code_folder) :] if is_shipped else path

    def path_of(self, name: str) -> str:
        if name.startswith(_SHIPPED):
            return self.code_folder + name.removeprefix(_SHIPPED)
        return os.path.join(self.folder, name.removeprefix("./"))

    def observe(self, kind: ObservationKind, name: str) -> Observation:
        return Observation(kind, os.fsencode(name), self._state(kind, name))

    def holds(self, observation: Observation) -> bool:
        """Not for a task's number and the like, which `Checker` knows."""
        kind, name, state = observation.kind, os.fsdecode(observation.name), observation.state
        if kind != "file":
            return state == self._state(kind, name)
        content, _, version = state.partition(" ")
        with suppress(OSError, ValueError):
            if version == _version(os.stat(self.path_of(name))):
                return True
        return content == self._state(kind, name).partition(" ")[0]

    def _state(self, kind: ObservationKind, name: str) -> str:
        if kind == "variable":
            return _digest(os.environ.get(name))
        if kind == "environment":
            return _digest(sorted(each for each in os.environ.items() if not is_incidental(each[0])))
        if kind == "packages":
            return packages_digest()
        if kind == "working folder":
            return self.name_of(self.folder)
        path = self.path_of(name)
        try:
            return _OF_PATH[kind](path, path.startswith(self.code_folder))
        except (OSError, ValueError) as error:
            return type(error).__name__


def working_folder() -> str:
    with suppress(OSError):  # It was deleted.
        return os.getcwd()
    return "/deleted"


def _digest(value: object) -> str:
    return xxh3_128_hexdigest(ascii(value).encode())


def _version(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_ino}-{status.st_ctime_ns}"


def file_state(path: str, is_shipped: bool = False) -> str:
    """Its content, and after a space a version that saves reading it again while that is the same."""
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return _names(path, is_shipped)
    if not stat.S_ISREG(status.st_mode):  # A pipe gives something else each time.
        return os.urandom(8).hex()
    is_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NANOSECONDS
    if status.st_size > _LARGEST_HASHED_BYTES and not is_shipped:
        return _version(status)
    digest = xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(2**18):
            digest.update(block)
    return f"{digest.hexdigest()} {_version(status)}" if is_settled else digest.hexdigest()


def _content(path: str, is_shipped: bool) -> str:
    return file_state(path, is_shipped).partition(" ")[0]


def _presence(path: str, _: bool) -> str:
    target = os.readlink(path) if os.path.islink(path) else ""
    return _digest((target, os.path.exists(path) and stat.S_IFMT(os.stat(path).st_mode)))


def _status(path: str, is_shipped: bool) -> str:
    status = os.stat(path)
    return _digest(
        (_presence(path, is_shipped), status.st_size, status.st_mode, is_shipped or status.st_mtime_ns)
    )


def _entries(path: str) -> list[os.DirEntry[str]]:
    with os.scandir(path) as entries:
        kept = [each for each in entries if not each.name.startswith(("_asyncmr-", "__pycache__"))]
    return sorted(kept, key=lambda entry: entry.name)


def _names(path: str, _: bool) -> str:
    return _digest([(each.name, each.is_dir(), each.is_file(), each.is_symlink()) for each in _entries(path)])


def _statuses(path: str, is_shipped: bool) -> str:
    entries = _entries(path)
    return _digest([(each.name, os.path.exists(each) and _status(each.path, is_shipped)) for each in entries])


def tree_state(path: str, is_shipped: bool = False) -> str:
    """The content of a file, or of all the files below a folder."""
    if not os.path.isdir(path):
        return _content(path, is_shipped)
    entries = filter(os.path.exists, _entries(path))
    return _digest([(each.name, tree_state(each.path, is_shipped)) for each in entries])


def _database(path: str, is_shipped: bool) -> str:
    """SQLite's latest changes may be in a second file, which a mere reader creates empty."""
    has_log = os.path.isfile(log := f"{path}-wal") and os.path.getsize(log) > 0
    return _content(path, is_shipped) + (_content(log, is_shipped) if has_log else "")


_OF_PATH: dict[ObservationKind, Callable[[str, bool], str]] = {
    "file": file_state,
    "presence": _presence,
    "size": lambda path, _: str(os.path.getsize(path)),
    "status": _status,
    "folder": _names,
    "statuses": _statuses,
    "tree": tree_state,
    "database": _database,
}


class Checker:
    """Looks at each thing once in its life."""

    def __init__(self, run: RunAttempt) -> None:
        self._place = Place(run)
        self._known: dict[Observation, bool] = {}

    def first_changed(
        self, observations: Iterable[Observation], number: int, reducers: int
    ) -> Observation | None:
        """`number` and `reducers` are those of the task that would reuse the answer."""
        task = {b"number": str(number), b"reducers": str(reducers)}
        for each in observations:
            if each.kind == "task":
                if each.state != task.get(each.name):
                    return each
                continue
            if each not in self._known:
                self._known[each] = self._place.holds(each)
            if not self._known[each]:
                return each
        return None


def describe(observation: Observation) -> str:
    """As the subject of "... changed"."""
    name = observation.name.decode(errors="replace").removeprefix(_SHIPPED).removeprefix("./") or "."
    name = repr(name)[1:-1]  # It may hold control characters.
    match observation.kind:
        case "variable":
            return f"the variable `{name}`"
        case "environment":
            return "the environment"
        case "packages":
            return "the workers' packages"
        case "working folder":
            return "the working folder"
        case "task":
            return f"`mr.current_task().{name}`"
        case "folder" | "statuses":
            return f"the folder `{name}`"
    return f"the file `{name}`"
