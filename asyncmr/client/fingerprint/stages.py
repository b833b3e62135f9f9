"""Which pieces, files, seeds and settings count for each stage of a plan."""

import os
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any

from xxhash import xxh3_128_digest

from asyncmr.client.fingerprint.callables import is_method
from asyncmr.client.fingerprint.declared import Declarations
from asyncmr.client.fingerprint.pieces import Notes, Piece, Reach, by_name, digest_of, reach
from asyncmr.client.fingerprint.values import Values
from asyncmr.client.fingerprint.work import Described, describe, without_choice
from asyncmr.formats.base import Reader
from asyncmr.plan.graph import FromFiles, Plan, PlannedStage
from asyncmr.plan.result import Result
from asyncmr.process.inherited.randomness import Seeding, shared_generators
from asyncmr.wire.fingerprints import SEQUENTIAL, Fingerprint

# With these, code can get at any class or module by a name that it finds in its data.
_FINDS_BY_NAME = re.compile(
    r"(_?pickle|cloudpickle|dill|joblib|shelve|runpy|pkgutil|pydoc|importlib|sys)\Z"
    r"|(_?pickle|cloudpickle|dill|joblib|torch)\.(load|Unpickler)|(shelve|runpy|pydoc)\.|pandas\.read_pickle"
    r"|importlib\.(import_module|util)|pkgutil\.(resolve_name|iter_|walk_)|sys\.modules|builtins\.__import__"
)
_RUNS_PROGRAMS = re.compile(
    r"subprocess|(os|posix)\.(system|popen|exec|spawn|posix_spawn)|asyncio\.(create_)?subprocess"
)
_SCRIPT_SUFFIXES = ("py", "sh", "awk", "pl", "rb", "js", "R")
_WORD = re.compile(r"[\w.+@-]+")


@dataclass(slots=True)
class History:
    """What a client's earlier steps may have put into their results.

    `carried` are definitions: each a function or a class, or a module with a name in it. They
    `may_hold_anything` if a step has read pickles from elsewhere, or had no fingerprints taken.
    """

    carried: dict[object, Any] = field(default_factory=dict)
    may_hold_anything: bool = False


@dataclass(slots=True)
class _Stage:
    """`reached` is all that counts for it, in no order. `passed_on` may be in the records that it gives."""

    reached: dict[bytes, Reach]
    feeds: list[str]
    notes: Notes
    passed_on: set[Piece]


class PlanFingerprinter:
    """For one plan, just packed.

    `files` were shipped with it, and `included` are those among them that the user named. `classes` are the
    script's classes that a slot finds by name. `common` counts for every stage, by the name of each part.
    """

    def __init__(
        self,
        plan: Plan,
        values: Values,
        files: Mapping[str, bytes],
        included: Iterable[str],
        classes: Iterable[type],
        seeding: Seeding,
        history: History,
        common: Mapping[str, object],
    ) -> None:
        self._plan, self._values, self._files, self._included = plan, values, files, set(included)
        self._classes, self._seeding, self._history = list(classes), seeding, history
        self._common = {(name, reach(values.root(value, name)).digest) for name, value in common.items()}
        self._declarations = Declarations(plan.declared, values)
        self._reaches: dict[Piece, Reach] = {}
        self._feeds: dict[object, Reach] = {}
        self._file_digests: dict[str, bytes] = {}
        self._stages: list[_Stage] = []

    def fingerprints(self) -> list[Fingerprint]:
        described = describe(self._plan)
        for planned, work in zip(self._plan.stages, described, strict=True):
            self._stages.append(self._stage(planned, work))
        for piece in set[Piece]().union(*(stage.passed_on for stage in self._stages)):
            self._history.carried[_key(piece.subject)] = piece.subject
        self._history.carried.pop(None, None)
        named = [self._named_files(stage.notes) for stage in self._stages]
        # Nothing says who reads these, and a C library's reads cannot be observed.
        unnamed = self._files.keys() - set[str]().union(*named)
        modules = self._values.modules
        unnamed -= (set(modules.paths.values()) - self._included) | modules.reached_paths()
        return [self._finish(stage, own, unnamed) for stage, own in zip(self._stages, named, strict=True)]

    def _stage(self, planned: PlannedStage, work: Described) -> _Stage:
        roots = [reach(self._values.root((name, value), name)) for name, value in work.parts.items()]
        feeds = [self._feed(each) for each in work.feeds]
        stage = _Stage({}, [each.digest.hex() for each in feeds], Notes(), set())
        for each in (*roots, *feeds):
            self._count(stage, each)
        received = set[Piece]().union(*(self._stages[edge.source].passed_on for edge in planned.edges))
        if work.unpickles and isinstance(planned.tasks, FromFiles):
            received |= self._from_earlier_steps()
            origins = (each.origin for each in planned.tasks.inputs)
            self._history.may_hold_anything |= not all(isinstance(each, Result) for each in origins)
            if self._history.may_hold_anything:
                received |= self._anything()
        for piece in received:
            self._count(stage, self._reach(piece))
        if any(map(_FINDS_BY_NAME.match, stage.notes.libraries)):
            received |= self._anything()
        received |= self._named_modules(stage.notes)
        for piece in received:
            self._count(stage, self._reach(piece))
        stage.passed_on = received | stage.notes.carried
        return stage

    @staticmethod
    def _count(stage: _Stage, reached: Reach) -> None:
        if stage.reached.setdefault(reached.digest, reached) is reached:
            stage.notes.add(reached.notes)
        else:  # Equal code may hold other generators, or come from other operators.
            stage.notes.add(replace(reached.notes, strings=set()))

    def _reach(self, piece: Piece) -> Reach:
        if piece not in self._reaches:
            self._reaches[piece] = reach(piece)
        return self._reaches[piece]

    def _feed(self, feed: tuple[Reader, object]) -> Reach:
        """A shell may give thousands of inputs, each with its own copy of one reader."""
        key = _identity(feed)
        if key not in self._feeds:
            reader, operators = feed
            self._feeds[key] = reach(self._values.root((without_choice(reader), operators), "the reader"))
        return self._feeds[key]

    def _from_earlier_steps(self) -> set[Piece]:
        return set(map(self._values.definition, self._history.carried.values()))

    def _anything(self) -> set[Piece]:
        return {self._values.modules.everything(), *map(self._values.piece, self._classes)}

    def _named_modules(self, notes: Notes) -> set[Piece]:
        """A library may import what a string such as "plugins.tidy:run" names."""
        modules = self._values.modules
        dotted = (text.partition(":")[0] for text in notes.strings if "." in text or ":" in text)
        names = {name for text in dotted for name in (text, text.rpartition(".")[0]) if name in modules.paths}
        return {self._values.definition((name, "*")) for name in names}

    def _named_files(self, notes: Notes) -> set[str]:
        """The shipped files that a stage has a name for, or for a folder of theirs. Its modules aside."""
        if not self._files:
            return set()
        words = notes.strings | set(_WORD.findall(" ".join(notes.strings)))
        modules = set(self._values.modules.paths.values())
        return {
            path
            for path in self._files
            if not words.isdisjoint(path.split("/")[-1:] if path in modules else path.split("/"))
        }

    def _finish(self, stage: _Stage, named: set[str], unnamed: set[str]) -> Fingerprint:
        notes = stage.notes
        extra = set(self._common)
        if any(map(_RUNS_PROGRAMS.match, notes.libraries)):  # A program may use any file, by any name.
            named = named | self._included
        elif _is_streaming(notes):  # Its command is known, so the other stage's script can be left out.
            named = named | {path for path in self._included if not self._is_lone_script(path, notes)}
        for path in named | {path for path in unnamed if self._may_read(notes, path)}:
            if path not in self._file_digests:
                self._file_digests[path] = xxh3_128_digest(self._files[path])
            extra.add((f"the file `{path}`", self._file_digests[path]))
        if seeds := self._seeds(notes):
            factories = [
                index for index, each in enumerate(self._seeding.factories) if id(each) in notes.factories
            ]
            # A module's `mr.per_slot` value gets its numbers by the line that its factory is on.
            lines = self._values.modules.reached_paths() if "asyncmr.per_slot" in notes.libraries else ()
            sources = [xxh3_128_digest(self._files[path]) for path in sorted(lines)]
            extra.add(("the random seed", digest_of(seeds, factories, sources)))
        if self._values.in_process and ((homes := self._scripts_named(stage)) or notes.has_live_values):
            extra.add((SEQUENTIAL, digest_of(homes)))
        extra |= self._declarations.parts(notes.origins)
        return Fingerprint(
            digest_of(sorted(stage.reached), sorted(extra)).hex(),
            by_name(extra.union(*(each.parts for each in stage.reached.values()))),
            bool(seeds),
            self._declarations.opted_out(notes.origins),
            tuple(stage.feeds),
        )

    def _scripts_named(self, stage: _Stage) -> list[str]:
        """Those whose functions may be in the stage's records.

        A sequential run pickles such a function by its name, which no slot could find. A method goes by its
        class, which a slot does find.
        """
        functions = (
            each
            for piece in stage.passed_on
            if self._values.is_by_value(each := piece.subject) and not isinstance(each, type)
        )
        return sorted({str(each.__module__) for each in functions if not is_method(each)})

    def _is_lone_script(self, path: str, notes: Notes) -> bool:
        """Whether it is a script that neither the stage nor any other shipped file has a word for.

        It then counts for the stages that name it, as a streaming job's reducer does, or else for all.
        """
        stem, _, suffix = path.rpartition(".")
        if "/" in path or not (suffix in _SCRIPT_SUFFIXES or self._files[path].startswith(b"#!")):
            return False
        word = re.compile(rb"(?<!\w)%b(?!\w)" % re.escape(os.fsencode(stem or path)))
        others = (data for other, data in self._files.items() if other != path)
        texts = " ".join(notes.strings).encode(errors="replace")
        return b"*" not in texts and not any(map(word.search, [texts, *others]))

    def _may_read(self, notes: Notes, path: str) -> bool:
        if path not in self._included:  # The data of a package.
            return path.partition("/")[0] in notes.packages
        return notes.has_user_code or _is_streaming(notes)

    def _seeds(self, notes: Notes) -> Sequence[int]:
        """The chosen seeds of the generators that a stage may draw from."""
        chosen = self._seeding.chosen_seeds()
        if not chosen:
            return ()
        tops = {name.partition(".")[0] for name in notes.libraries} - {"asyncmr"}
        may_use_random = bool(tops & {"random", "_random"} or tops - sys.stdlib_module_names)
        reached = set(notes.generators)
        for route, generator in shared_generators().items():
            # A method of a record, such as a DataFrame's `sample`, may draw from NumPy's.
            if may_use_random or (notes.has_user_code and route[0] != "random"):
                reached.add(id(generator))
        for key, route in self._values.by_name.items():
            if str(route[0]).partition(".")[0] in notes.packages:
                reached.add(key)
        return [seed for key, seed in chosen.items() if key in reached]


def _is_streaming(notes: Notes) -> bool:
    return any(name.startswith("asyncmr.cli.stream") for name in notes.libraries)


def _key(subject: Any) -> object:
    """A notebook's new definition takes the place of its old one."""
    if subject is None or isinstance(subject, tuple):
        return subject
    return subject.__module__, subject.__qualname__, id(subject) if "<" in subject.__qualname__ else 0


def _identity(value: Any) -> object:
    """Equal only for asyncmr's objects that are made of the very same things."""
    if type(value) is tuple and len(value) <= 2:
        return tuple(map(_identity, value))
    if is_dataclass(value) and type(value).__module__.startswith("asyncmr."):
        return type(value), *(_identity(getattr(value, each.name)) for each in fields(value))
    return id(value)
