"""Pieces for what travels by value: a script's functions and classes, and any data.

A piece's digest is that of a pickle which is never loaded. It leaves out what is chance in a real one: the
order of a set, which equal strings are one object, and the tag of a class.
"""

import os
import sys
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import PurePath
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodWrapperType, ModuleType
from typing import Any, ForwardRef, NewType, TypeAliasType, TypeVar

import cloudpickle

from asyncmr.client.deferred import meaning_of
from asyncmr.client.fingerprint.bytecode import REACH_ANY_GLOBAL, Mentions, code_digest, mentions
from asyncmr.client.fingerprint.callables import (
    INCIDENTAL,
    annotations_of,
    is_definition,
    is_fixed,
    name_of,
    named_arguments,
    reads_files,
)
from asyncmr.client.fingerprint.live import live_values
from asyncmr.client.fingerprint.modules import Modules
from asyncmr.client.fingerprint.pieces import Piece, digest_of
from asyncmr.client.fingerprint.plain import (
    ATOMS,
    CONTAINERS,
    NUMBERS,
    HashingFile,
    in_order,
    is_plain,
    plain_digest,
)
from asyncmr.client.pickling import Pickler
from asyncmr.process.inherited.definitions import attributes_of, cached_results
from asyncmr.process.inherited.module_generators import Route
from asyncmr.process.inherited.randomness import is_generator
from asyncmr.task.context import PerSlot
from asyncmr.task.origin import Origin

_MANY_MEMBERS, _LONG_TEXT, _MAX_NOTED_STRINGS = 256, 4096, 2000


class Values:
    """Makes each piece once. `scripts`, `imported` and `by_name` are as for `pickling.Pickler`.

    If the tasks run `in_process`, they see the globals of the user's modules as those are now.
    """

    def __init__(
        self,
        files: Mapping[str, bytes],
        scripts: Collection[str],
        imported: Collection[str],
        by_name: Mapping[int, Route],
        in_process: bool = False,
    ) -> None:
        self.modules = Modules(files, self._link_live_global)
        self.scripts, self.imported, self.by_name = scripts, imported, by_name
        self.in_process = in_process
        self._pieces: dict[int, Piece] = {}
        self._by_path: dict[tuple[tuple[str, ...], bool], Piece] = {}
        self._codes: dict[int, tuple[CodeType, bytes, Mentions]] = {}

    def root(self, value: object, name: str) -> Piece:
        """For asyncmr's own description of some work, which only calls the functions in it."""
        return Piece(lambda piece: _Hasher(self, piece, is_root=True).digest(value), name)

    def piece(self, value: Any) -> Piece:
        if type(value) in NUMBERS or (type(value) in ATOMS and len(value) < _LONG_TEXT):
            return Piece(self._fill, subject=value)
        if id(value) not in self._pieces:
            name = name_of(value) if self.is_by_value(value) else ""
            self._pieces[id(value)] = Piece(self._fill, name, value)
        return self._pieces[id(value)]

    def link(self, piece: Piece, value: Any, label: str = "", is_only_called: bool = False) -> None:
        """A class may get into a record through its instances, and a function unless it is only called."""
        if is_definition(value) and id(value) not in self.by_name and not self.is_by_value(value):
            path = [*value.__module__.split("."), *value.__qualname__.split(".")]
            piece.link(self._named(path, is_only_called), label)
            return
        piece.link(other := self.piece(value), label)
        if is_definition(value) and (isinstance(value, type) or not is_only_called):
            piece.notes.carried.add(other)

    def definition(self, subject: Any) -> Piece:
        """The piece for the subject of an earlier step's piece, as that is defined now."""
        if isinstance(subject, tuple):
            return self.modules.named(*subject)
        now = getattr(sys.modules.get(subject.__module__), subject.__qualname__, None)
        return self.piece(now if self.is_by_value(now) else subject)

    def is_by_value(self, value: Any) -> bool:
        """Whether this is a function or a class that a slot does not import."""
        if not is_definition(value):
            return False
        home = value.__module__
        if home in self.scripts and not (isinstance(value, type) and home in self.imported):
            return True
        found: Any = sys.modules.get(home)
        for name in value.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is not value:
            return home != "builtins" or not isinstance(value, type)
        return any(f"{home}.".startswith(f"{each}.") for each in cloudpickle.list_registry_pickle_by_value())

    def _named(self, path: Sequence[str], is_only_called: bool) -> Piece:
        key = tuple(path), is_only_called
        return self._by_path.setdefault(key, Piece(partial(self._fill_name, *key)))

    def _fill_name(self, path: Sequence[str], is_only_called: bool, piece: Piece) -> bytes:
        self.modules.link(piece, path, is_only_called)
        piece.notes.has_user_code |= path[0] not in ("asyncmr", "builtins")
        return digest_of(*path)

    def _fill(self, piece: Piece) -> bytes:
        value = piece.subject
        if is_generator(value):  # Each task seeds it anew, so its state does not count.
            piece.notes.generators.add(id(value))
        if route := self.by_name.get(id(value)):
            return self._fill_name([*str(route[0]).split("."), *map(str, route[1:])], False, piece)
        if issubclass(type(value), ModuleType):
            return self._fill_name(value.__name__.split("."), False, piece)
        if type(value) in CONTAINERS and len(value) >= _MANY_MEMBERS and is_plain(value):
            piece.notes.strings.update(
                each for each in islice(value, _MAX_NOTED_STRINGS) if type(each) is str
            )
            return plain_digest(value)
        try:
            return _Hasher(self, piece).digest(self._contents(piece, value))
        except Exception:
            # What cannot travel is a global that only this process has, such as a lock. Anything else is
            # nested too deeply, say, and must equal nothing.
            return os.urandom(16) if self._can_travel(value) else digest_of(type(value).__qualname__)

    def _can_travel(self, value: object) -> bool:
        try:
            Pickler(HashingFile(), self.scripts, self.imported, self.by_name).write(value)
        except RecursionError:
            return True
        except Exception:
            return False
        return True

    def _contents(self, piece: Piece, value: Any) -> object:
        if is_generator(value):
            return type(value), type(getattr(value, "_bit_generator", None)), getattr(value, "__dict__", None)
        if type(value) in (set, frozenset):
            return type(value), in_order(value)
        if type(value) is partial:
            self.link(piece, value.func, is_only_called=True)
            for label, argument in named_arguments(value):
                self.link(piece, argument, label)
            return partial, len(value.args), list(value.keywords), vars(value)
        if not is_definition(value):
            return _Itself(value)
        piece.notes.has_user_code = True
        if isinstance(value, FunctionType):
            return self._function(piece, value)
        if isinstance(value, type):
            attributes = {name: each for name, each in attributes_of(value).items() if name not in INCIDENTAL}
            return value.__qualname__, type(value), value.__bases__, attributes, annotations_of(value)
        self.link(piece, value.__wrapped__, is_only_called=True)
        return value.cache_parameters(), cached_results(value) if self.in_process else []

    def _function(self, piece: Piece, function: FunctionType) -> object:
        code, namespace = function.__code__, function.__globals__
        if id(code) not in self._codes:
            self._codes[id(code)] = code, code_digest(code), mentions(code)
        _, digest, found = self._codes[id(code)]
        piece.notes.strings |= found.strings
        self.modules.link_imports(piece, code, namespace.get("__package__") or "")
        present: list[object] = []
        for (name, *attributes), is_only_called in found.uses:
            present.append(name in namespace)
            if issubclass(type(value := namespace.get(name)), ModuleType):
                path = [*str(value and value.__name__).split("."), *attributes]
                piece.link(self._named(path, is_only_called))
            elif reads_files(value):
                piece.link(self._named([namespace[name].__module__, namespace[name].__name__], True))
            elif name in namespace:
                self.link(piece, value, f"`{name}`", is_only_called and not attributes)
            elif name == "__import__":
                piece.notes.libraries.add("builtins.__import__")
            elif name in REACH_ANY_GLOBAL:
                present += (others := sorted(each for each in namespace if not each.startswith("__")))
                for other in others:
                    self.link(piece, namespace[other], f"`{other}`")
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            present.append(is_filled := cell != CellType())
            if is_filled:
                self.link(piece, cell.cell_contents, f"`{name}`")
        defaults = function.__defaults__, function.__kwdefaults__
        about = function.__name__, function.__doc__, vars(function), annotations_of(function)
        return digest, present, defaults, about

    def _link_live_global(self, piece: Piece, module: str, name: str) -> None:
        for value in live_values(self.modules, module, name) if self.in_process else ():
            piece.notes.has_live_values = True
            self.link(piece, value, f"the present value of `{module}.{name}`", is_only_called=True)


class _Itself:
    """Marks the object that a piece stands for, which is hashed in place and not as a link."""

    def __init__(self, value: object) -> None:
        self.value = value


class _Hasher(cloudpickle.Pickler):  # type: ignore[misc]
    """Hashes one piece, and links it to the definitions and the large values in it."""

    def __init__(self, values: Values, piece: Piece, is_root: bool = False) -> None:
        self._sink = HashingFile()
        super().__init__(self._sink)
        self._values, self._piece, self._is_root = values, piece, is_root
        self._texts: dict[object, object] = {}
        self._itself: object = None
        self._aliases: set[int] = set()

    def digest(self, value: object) -> bytes:
        if type(value) is _Itself:
            value = self._itself = value.value
        self.dump(value)
        return self._sink.hash.digest()

    def persistent_id(self, value: Any) -> Any:
        """None has the value pickled as usual. Anything else is pickled in its place."""
        kind = type(value)
        if kind in NUMBERS:
            return None
        if kind in ATOMS and len(value) < _LONG_TEXT:
            if kind is str and len(self._piece.notes.strings) < _MAX_NOTED_STRINGS:
                self._piece.notes.strings.add(value)
            return self._texts.setdefault(value, value) if kind is str else value.hex().encode()
        if kind is Origin:
            self._piece.notes.origins.add(value)
            return -1
        if value is self._itself or not self._is_apart(value):
            return None
        self._values.link(self._piece, value, is_only_called=self._is_root)
        return len(self._piece.links)

    def _is_apart(self, value: Any) -> bool:
        kind = type(value)
        if kind in CONTAINERS:
            return len(value) >= _MANY_MEMBERS
        if kind in (str, bytes, set, frozenset, partial) or issubclass(kind, ModuleType):
            return True
        if is_definition(value):
            return not is_fixed(value) or self._values.is_by_value(value)
        if id(value) in self._values.by_name or is_generator(value):
            return True
        # One object of the user's may serve many stages, and one array many objects.
        is_large = kind.__module__ == "numpy" and getattr(value, "size", 0) >= _LONG_TEXT
        # A method such as `HANDLERS.get` gives out the functions that its object holds.
        is_users = not is_fixed(kind) or kind in (BuiltinFunctionType, MethodWrapperType)
        return is_large or (self._is_root and is_users)

    def reducer_override(self, value: Any) -> Any:
        kind, notes = type(value), self._piece.notes
        if self._values.in_process and reads_files(value):
            return bytes, (os.urandom(16),)  # No stand-in takes its place here, so its reads go unseen.
        if hasattr(kind, "for_fingerprint") and is_fixed(kind):
            self._values.link(self._piece, value.for_fingerprint())
            return kind, ()
        if issubclass(kind, PurePath):
            notes.strings.add(str(value))
            # Its own pickle has the pieces that it was joined from, which would pass for other paths.
            if kind.__module__ == "pathlib":
                return kind, (str(value),)
        elif issubclass(kind, PerSlot):
            notes.factories.add(id(value))
            self._values.link(self._piece, value.factory, is_only_called=True)
            return kind, ()
        elif issubclass(kind, set | frozenset):
            return kind, (in_order(value), getattr(value, "__dict__", None))
        elif kind is CodeType:
            return bytes, (code_digest(value),)
        elif kind is TypeVar:
            return str, (value.__name__,)
        elif kind is ForwardRef:
            return str, (value.__forward_arg__,)
        elif kind is NewType:
            return str, (value.__name__, value.__supertype__)
        elif kind is TypeAliasType:
            is_first = id(value) not in self._aliases  # It may mention itself.
            self._aliases.add(id(value))
            return str, (value.__name__, meaning_of(value) if is_first else None)
        elif not is_definition(value) and isinstance(home := getattr(value, "__module__", None), str):
            if home not in self._values.modules and home not in self._values.scripts:
                is_built_in = kind is BuiltinFunctionType
                notes.libraries.add(f"{home}.{value.__name__}" if is_built_in else f"{home}.{kind.__name__}")
            elif home in self._values.modules and isinstance(name := value.__reduce_ex__(self.proto), str):
                self._values.modules.link(self._piece, [*home.split("."), *name.split(".")])
        return super().reducer_override(value)
