"""Pieces for the user's own modules. A slot imports those anew, so their source is what counts."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from types import CodeType

from xxhash import xxh3_128_digest

from asyncmr.client.fingerprint.bytecode import REACH_ANY_GLOBAL, code_digest, mentions
from asyncmr.client.fingerprint.outline import Outline, outline_of
from asyncmr.client.fingerprint.pieces import Piece, digest_of
from asyncmr.client.local_modules import imported_names

_SUFFIXES = (*EXTENSION_SUFFIXES, ".py")


class Modules:
    """The modules among the shipped `files`. `on_global` is told of each global that a piece uses."""

    def __init__(self, files: Mapping[str, bytes], on_global: Callable[[Piece, str, str], None]) -> None:
        self._files, self._on_global = files, on_global
        self.paths = {name: path for path in sorted(files) if (name := module_name(path))}
        self._packages = {
            name.rsplit(".", up)[0] for name in self.paths for up in range(1, name.count(".") + 1)
        }
        self._pieces: dict[tuple[str, str], Piece] = {}
        self._named: dict[tuple[str, str], Piece] = {}

    def __contains__(self, module: str) -> bool:
        return module in self.paths or module in self._packages

    def link(self, piece: Piece, path: Sequence[str], is_only_called: bool = False) -> None:
        """Link a piece to what it uses, given as a dotted name that starts with a module's."""
        followed = set[tuple[str, str]]()
        module, *rest = path
        while module in self:
            piece.link(self._piece(module, "", self._fill_rest))
            if not rest or rest[0] == "*" or rest[0] in ("__dict__", "__getattribute__"):
                piece.link(whole := self._piece(module, "*", self._fill_whole))
                piece.notes.carried.add(whole)
                return
            name, outline = rest.pop(0), self.outline(module)
            self._on_global(piece, module, name)
            if name in outline.definitions:
                piece.link(definition := self._piece(module, name, self._fill_definition))
                if name in outline.classes or (name in outline.functions and (rest or not is_only_called)):
                    piece.notes.carried.add(definition)
            if name in outline.aliases and (module, name) not in followed:
                followed.add((module, name))
                piece.link(self._piece(module, name, self._fill_alias))
                module, *rest = *outline.aliases[name].split("."), *rest
            elif f"{module}.{name}" in self:
                module = f"{module}.{name}"
            else:
                return
        piece.notes.libraries.add(".".join([module, *rest]))

    def link_imports(self, piece: Piece, code: CodeType, package: str) -> None:
        """For the `import` statements in some code, whose names are not followed any further."""
        for module, names in imported_names(code, package):
            self._link_import(piece, module)
            for path in [[*module.split("."), name] for name in names] or [module.split(".")[:1]]:
                self.link(piece, path)

    def named(self, module: str, name: str) -> Piece:
        """One name in a module. "*" stands for all of them, and "" for what importing it does."""

        def fill(piece: Piece) -> bytes:
            self.link(piece, [*module.split("."), name])
            return digest_of(module, name)

        return self._named.setdefault((module, name), Piece(fill, f"the module `{module}`", (module, name)))

    def source(self, module: str) -> bytes:
        return self._files[self.paths[module]]

    def reached_paths(self) -> set[str]:
        return {self.paths[module] for module, name in self._pieces if not name and module in self.paths}

    def everything(self) -> Piece:
        def fill(piece: Piece) -> bytes:
            for module in self.paths:
                self.link(piece, module.split("."))
            return digest_of(list(self.paths))

        return self._pieces.setdefault(("", "*"), Piece(fill, "the job's modules"))

    def _link_import(self, piece: Piece, dotted: str) -> None:
        """Importing runs the module, and each package around it."""
        parts = dotted.split(".")
        for length in range(1, len(parts) + 1):
            if (module := ".".join(parts[:length])) in self:
                piece.link(self._piece(module, "", self._fill_rest))

    def _piece(self, module: str, name: str, fill: Callable[[str, str, Piece], bytes]) -> Piece:
        if (module, name) not in self._pieces:
            label = f"the module `{module}`" if name in ("", "*") else f"`{module}.{name}`"
            piece = self._pieces[module, name] = Piece(partial(fill, module, name), label, (module, name))
            piece.notes.has_user_code = True
        return self._pieces[module, name]

    def _package(self, module: str) -> str:
        return self.paths.get(module, "").rpartition("/")[0].replace("/", ".")

    def _parsed(self, module: str) -> Outline | None:
        path = self.paths.get(module, "")
        return outline_of(self._files[path], self._package(module)) if path.endswith(".py") else None

    def outline(self, module: str) -> Outline:
        return self._parsed(module) or Outline()

    def _fill_rest(self, module: str, _: str, piece: Piece) -> bytes:
        piece.notes.packages.add(module.partition(".")[0])
        if (outline := self._parsed(module)) is None:  # An extension, or a folder with no `__init__.py`.
            piece.notes.carried.add(piece)
            return digest_of(module, xxh3_128_digest(self._files.get(self.paths.get(module, ""), b"")))
        for name in outline.imported:
            self._link_import(piece, name)
        if outline.rest_defines_code:
            piece.notes.carried.add(piece)
        # Importing a library may register something, such as a codec.
        libraries = {
            name for name in outline.imported if name.partition(".")[0] not in sys.stdlib_module_names
        }
        foreign = sorted(name for name in libraries if name.partition(".")[0] not in self)
        return digest_of(module, foreign, [self._follow(piece, module, code) for code in outline.rest])

    def _fill_definition(self, module: str, name: str, piece: Piece) -> bytes:
        piece.link(self._piece(module, "", self._fill_rest))
        return digest_of(module, self._follow(piece, module, self.outline(module).definitions[name]))

    def _fill_alias(self, module: str, name: str, _: Piece) -> bytes:
        return digest_of(name, self.outline(module).aliases[name])

    def _fill_whole(self, module: str, _: str, piece: Piece) -> bytes:
        outline = self.outline(module)
        inner = {
            name.rpartition(".")[2] for name in (*self.paths, *self._packages) if _is_child(name, module)
        }
        names = sorted({*outline.definitions, *outline.aliases, *inner})
        for name in names:
            self.link(piece, [*module.split("."), name])
        for name in sorted({name for code in outline.rest for name in mentions(code).bound}):
            self._on_global(piece, module, name)
        return digest_of(names)

    def _follow(self, piece: Piece, module: str, code: CodeType) -> bytes:
        """Link the piece to all that the code uses. Returns the code's digest."""
        found, home = mentions(code), module.split(".")
        piece.notes.strings |= found.strings
        for path, is_only_called in found.uses:
            self.link(piece, home if path[0] in REACH_ANY_GLOBAL else [*home, *path], is_only_called)
            if path[0] == "__import__":
                piece.notes.libraries.add("builtins.__import__")
        self.link_imports(piece, code, self._package(module))
        return code_digest(code)


def module_name(path: str) -> str:
    """Empty if the file is no module."""
    for suffix in _SUFFIXES:
        if path.endswith(suffix):
            return path.removesuffix(suffix).removesuffix("/__init__").replace("/", ".")
    return ""


def _is_child(name: str, package: str) -> bool:
    return name.rpartition(".")[0] == package
