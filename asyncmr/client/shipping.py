"""Packs a job's code for workers that have never seen it.

Scripts travel by value, other local modules as files, and installed packages not at all.
"""

import locale
import os
import pickle
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path
from typing import Any, Protocol

import xxhash

from asyncmr.client.fingerprint.pieces import reach
from asyncmr.client.fingerprint.stages import History, PlanFingerprinter
from asyncmr.client.fingerprint.values import Values
from asyncmr.client.local_modules import files_below, local_files, modules_being_imported
from asyncmr.client.pickling import Pickler
from asyncmr.errors import UsageError
from asyncmr.formats.limits import MAX_CSV_ROW_BYTES
from asyncmr.plan.graph import Plan
from asyncmr.process.inherited import load_program, warning_filters
from asyncmr.process.inherited.definitions import Classes
from asyncmr.process.inherited.log_setup import LogSetup
from asyncmr.process.inherited.module_generators import Route, generators_in
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.process.inherited.randomness import Seeding, draw_seed, shared_generators
from asyncmr.process.inherited.surroundings import ClassIdentity, Surroundings
from asyncmr.process.software import own_digest, packages_digest
from asyncmr.storage import absolute
from asyncmr.task.functions import function_name
from asyncmr.task.lasting import LastingInstance
from asyncmr.task.program import UserParts
from asyncmr.wire.fingerprints import Fingerprint
from asyncmr.wire.jobs import Code
from asyncmr.wire.messages import MAX_CODE_BYTES, PYTHON_VERSION
from asyncmr.wire.packages import JobPackages

_TOO_LARGE = (
    f"the job's code and files exceed the limit of {MAX_CODE_BYTES // 2**20} MB: "
    "keep large data in shared storage, and load it with mr.per_slot"
)
_POSSIBLE_PATH = re.compile(r"(?=.*\w)[^\0\n]{1,1024}")

# Each machine has its own of these: asyncmr's settings and token, and the stores' credentials.
_OWN_VARIABLES = ("ASYNCMR_", "AWS_", "AZURE_STORAGE_", "GOOGLE_SERVICE_ACCOUNT", "GOOGLE_APPLICATION_CRED")


class Shippable(Protocol):
    def user_parts(self) -> UserParts:
        """What to look through, if the whole cannot be pickled."""


@dataclass(frozen=True, slots=True)
class _Parcel:
    """Unpickles as a `LoadedProgram`.

    The program is pickled first. So the pickler's notes on it are complete by the time that they are pickled.
    """

    program: Shippable
    earlier: Classes
    pickler: Pickler

    def __reduce__(self) -> tuple[Any, ...]:
        met = self.pickler
        definitions = (self.earlier, met.classes, met.sources, met.attributes, met.functions)
        return load_program, (self.program, *definitions, met.generators, met.factories)


class Shipper:
    """One client's code. What an earlier step needed goes with the later ones, which read its values.

    What this process has changed since `baseline` goes along. `seeding` is that of the last step packed.
    """

    def __init__(self, job_module: str | None, baseline: ProcessState | None = None) -> None:
        self.modules: set[str] = set()
        self.seeding = Seeding()
        self._job_module = job_module or ""
        self._baseline = baseline or ProcessState.now()
        self._scripts = {"__main__", *filter(None, [job_module]), *modules_being_imported()}
        self._first_globals = dict(vars(sys.modules[job_module])) if job_module else {}
        self._classes: Classes = {}
        self._by_name: dict[int, Route] = {}
        self._files: dict[str, bytes] = {}
        self._included: set[str] = set()
        self._history = History()
        self._is_fingerprinted = True

    def pack(self, program: Shippable, includes: Sequence[str], packages: JobPackages | None = None) -> Code:
        self._history.may_hold_anything |= not self._is_fingerprinted  # Nobody has looked at the last step.
        self._is_fingerprinted = False
        # One cluster may serve a whole process, in which imports come and go.
        self._scripts = (self._scripts & sys.modules.keys()) | modules_being_imported()
        data, met = self._pickle(program)
        self.seeding = Seeding(met.generators, list(map(draw_seed, met.generators)), met.factories)
        changes = self._changes()
        around = Surroundings(
            changes,
            LogSetup.now(),
            self.seeding.seeds,
            warning_filters.current(),
            self._identities(met, changes),
        )
        surroundings = pickle.dumps(around)
        included = included_files(includes)
        files, self._included = self._files | included, set(included)
        digest, sets_variables = files_digest(files), bool(changes.variables)
        code = Code(
            data,
            files,
            digest,
            PYTHON_VERSION,
            bool(includes),
            surroundings,
            sets_variables,
            packages=packages,
        )
        if code.size_bytes > MAX_CODE_BYTES:
            raise UsageError(_TOO_LARGE)
        return code

    def fingerprints(self, plan: Plan, code: Code, in_process: bool = False) -> list[Fingerprint]:
        """One for each stage of the plan that was just packed as `code`. A sequential run is `in_process`."""
        self._is_fingerprinted = True
        values = Values(code.files, self._scripts, self._imported(), self._places(), in_process)
        changes = self._changes()
        # Filters change an answer only by making a warning an error, and importing a library adds some.
        filters = warning_filters.current()
        strict = max((place + 1 for place, each in enumerate(filters) if each.action == "error"), default=0)
        folder = changes.folder and os.path.relpath(changes.folder, self._baseline.folder or "/")
        # Reading a CSV file's header raises this limit, as a task that reads one does.
        settings = dict(changes.settings)
        if settings.get("CSV field limit", 0) >= MAX_CSV_ROW_BYTES:
            del settings["CSV field limit"]
        common = {
            "the version of Python": (sys.implementation.name, *sys.version_info, sys.flags.optimize),
            "the version of asyncmr": own_digest(),
            "the installed packages": packages_digest(),
            "the job's requirements": code.packages.digest if code.packages else "",
            "the variables that the program sets": changes.variables,
            "the process's settings": (settings, folder, filters[:strict]),
            "the time zone or the locale": (
                os.environ.get("TZ"),
                time.tzname,
                locale.getpreferredencoding(False),
            ),
        }
        classes = [_as_defined_now(key, kind) for key, kind in self._classes.items()]
        return PlanFingerprinter(
            plan, values, code.files, self._included, classes, self.seeding, self._history, common
        ).fingerprints()

    def _identities(self, met: Pickler, changes: ProcessState) -> dict[int, ClassIdentity]:
        """Of the classes whose instances slots may keep. Two operators with one class have one each."""
        identities: dict[int, ClassIdentity] = {}
        # A slot runs only one version of the files, so those need not count.
        values = Values({}, self._scripts, self._imported(), self._places())
        for index, each in enumerate(met.factories):
            if isinstance(each, LastingInstance):
                name = function_name(each.factory)
                earlier_uses = sum(other.name == name for other in identities.values())
                reached = reach(values.root((each.factory, earlier_uses, changes), name))
                if not reached.notes.factories:  # An `mr.per_slot` value ends with its job.
                    paths = sorted(filter(_POSSIBLE_PATH.fullmatch, reached.notes.strings))
                    identities[index] = ClassIdentity(name, reached.digest.hex(), tuple(paths))
        return identities

    def _changes(self) -> ProcessState:
        # A setting travels unless it is Python's default, which is what a slot starts with.
        changes = ProcessState.now().changes_since(replace(self._baseline, settings={}))
        kept = {
            name: value for name, value in changes.variables.items() if not name.startswith(_OWN_VARIABLES)
        }
        return replace(changes, variables=kept)

    def _global_generators(self) -> dict[Route, Any]:
        """The random generators that a slot has too: the libraries', and those of local modules."""
        names = {file.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for file in self._files}
        return {**shared_generators(), **generators_in((names & sys.modules.keys()) - self._scripts)}

    def _places(self) -> dict[int, Route]:
        """The objects that go by name, by their ids. A library's own name for a generator comes first."""
        generators = reversed(self._global_generators().items())
        return self._by_name | {id(value): route for route, value in generators}

    def _imported(self) -> set[str]:
        """The scripts that workers import after all: another module or an unpicklable global needs them."""
        return {name for name in self._scripts if f"{name}.py" in self._files}

    def _pickle(self, program: Shippable) -> tuple[bytes, Pickler]:
        """The pickle, and the pickler with its notes of what is in it."""
        imported, places, file = self._imported(), self._places(), BytesIO()
        pickler = Pickler(file, self._scripts, imported, places)
        earlier = {
            key: _as_defined_now(key, kind) for key, kind in self._classes.items() if key[0] not in imported
        }
        pickler.generators += {id(value): value for value in self._global_generators().values()}.values()
        try:
            pickler.write(_Parcel(program, earlier, pickler))
        except UsageError:  # An object has said why it cannot travel.
            raise
        except Exception as error:
            if not self._by_name and self._find_unpicklable_globals():
                return self._pickle(program)
            raise UsageError(
                f"{self._unpicklable_part(program)} cannot be sent to the workers: {error}. "
                "Make such a thing inside the function, or once a slot with mr.per_slot"
            ) from None
        self._classes |= pickler.classes
        self._add_modules(pickler.modules)
        if (self._imported(), self._places()) != (imported, places):
            return self._pickle(program)
        return file.getvalue(), pickler

    def _add_modules(self, modules: set[str]) -> None:
        if not self._job_module:
            self._files = local_files(self.modules | modules)
        elif not modules <= self.modules:
            # A command goes on with the code that it began with, whatever is edited between its steps.
            self._files = local_files(modules - self.modules) | self._files
        self.modules |= modules

    def _find_unpicklable_globals(self) -> bool:
        """A global such as a lock cannot travel, but importing the job file on a worker makes it anew."""
        home, found = self._job_module, self._first_globals
        names = {id(found[name]): (home, name) for name in found if not self._can_pickle(found[name], {})}
        # A function that only uses such a global still travels by value, with its other globals.
        self._by_name = {
            key: (home, name)
            for key, (_, name) in names.items()
            if not self._can_pickle(found[name], {other: names[other] for other in names.keys() - {key}})
        }
        return bool(self._by_name)

    def _can_pickle(self, value: object, by_name: Mapping[int, Route]) -> bool:
        try:
            Pickler(BytesIO(), self._scripts, self._imported(), by_name).write(value)
        except Exception:
            return False
        return True

    def _unpicklable_part(self, program: Shippable) -> str:
        for label, part in program.user_parts():
            if not self._can_pickle(part, self._by_name):
                return f"{label} {function_name(part)}"
        return "the job"


def _as_defined_now(key: tuple[str, str], kind: type) -> type:
    """A notebook may have defined an earlier step's class anew."""
    now = getattr(sys.modules.get(key[0]), key[1], None)
    return now if isinstance(now, type) and (now.__module__, now.__name__) == key else kind


def included_files(includes: Sequence[str]) -> dict[str, bytes]:
    """A path below the current folder keeps its relative name; any other goes by its last part."""
    paths: dict[str, Path] = {}
    for given in includes:
        root = Path(absolute(given))
        if not (root.is_file() or root.is_dir()):
            raise UsageError(f"--include {given}: there is no such file or folder")
        base = Path.cwd() if root.is_relative_to(Path.cwd()) else root.parent
        for path in files_below(root) if root.is_dir() else [root]:
            if paths.setdefault(str(path.relative_to(base)), path) != path:
                raise UsageError(
                    f"--include: two files would both be called {path.relative_to(base)}: rename one"
                )
    if sum(path.stat().st_size for path in paths.values()) > MAX_CODE_BYTES:
        raise UsageError(_TOO_LARGE)
    return {name: path.read_bytes() for name, path in paths.items()}


def files_digest(files: dict[str, bytes]) -> str:
    return xxhash.xxh3_64_hexdigest(
        ascii([(name, xxhash.xxh3_128_hexdigest(files[name])) for name in sorted(files)]).encode()
    )
