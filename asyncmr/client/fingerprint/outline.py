"""Divides a module's source into definitions that stand alone, and the rest.

A statement stands alone if running it only gives a value to a name that nothing else sets: a plain function
or class, a constant, an import. It matters only to code that uses that name. Any other statement may do
anything when the module is imported, and so matters to all who import it.
"""

import ast
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.util import resolve_name
from types import CodeType

from asyncmr.client.fingerprint.bytecode import mentions

# Calling these, or deriving from them, changes nothing else.
_HARMLESS = frozenset(
    """
    builtins.classmethod builtins.dict builtins.Exception builtins.frozenset builtins.object builtins.property
    builtins.staticmethod builtins.ValueError abc.ABC abc.abstractmethod asyncmr.per_slot
    contextlib.contextmanager dataclasses.dataclass dataclasses.field decimal.Decimal enum.auto enum.Enum
    enum.IntEnum enum.StrEnum functools.cache functools.cached_property functools.lru_cache
    functools.total_ordering pathlib.Path re.compile typing.NamedTuple typing.Protocol typing.TypedDict
    """.split()  # noqa: SIM905
)
_IS_MAIN = ast.dump(ast.parse("__name__ == '__main__'", mode="eval").body)


@dataclass(slots=True)
class Outline:
    """`aliases` has the dotted name behind each imported name, and `imported` all that is imported."""

    definitions: dict[str, CodeType] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    imported: list[str] = field(default_factory=list)
    rest: list[CodeType] = field(default_factory=list)
    classes: set[str] = field(default_factory=set)
    functions: set[str] = field(default_factory=set)
    rest_defines_code: bool = False


@lru_cache(maxsize=4096)
def outline_of(source: bytes, package: str) -> Outline | None:
    """None if it is not valid Python."""
    with (
        suppress(SyntaxError, ValueError, ImportError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        return _outline(ast.parse(source), package)
    return None


def _outline(tree: ast.Module, package: str) -> Outline:
    statements = [each for each in tree.body if not _is_only_for_a_script(each)]
    futures: list[ast.stmt] = [
        each for each in statements if isinstance(each, ast.ImportFrom) and each.module == "__future__"
    ]
    codes = [
        compile(
            ast.Module([each] if each in futures else [*futures, each], []), "", "exec", dont_inherit=True
        )
        for each in statements
    ]
    # The compiler adds names of its own, and each statement repeats the imports from `__future__`.
    added = {"__annotate__", "__conditional_annotations__", "__annotations__"}
    added |= {name for each in futures for name in _aliases(each, package)}
    bound = [mentions(code).bound - added for code in codes]
    aliases = [_aliases(each, package) for each in statements]
    meanings = {pair for each in aliases for pair in each.items()}  # `import a.b, a.c` sets `a` but once.
    times = Counter(name for name, _ in meanings)
    times.update(name for names, own in zip(bound, aliases, strict=True) if not own for name in names)
    outline = Outline()
    if "*" not in times:
        outline.aliases = {name: meaning for name, meaning in sorted(meanings) if times[name] == 1}
    purity = _Purity(outline.aliases, set(times))
    for statement, code, names, own in zip(statements, codes, bound, aliases, strict=True):
        name = _defined_name(statement)
        if own and own.keys() <= outline.aliases.keys():
            assert isinstance(statement, ast.Import | ast.ImportFrom)
            is_plain = isinstance(statement, ast.Import)
            outline.imported += [each.name for each in statement.names] if is_plain else own.values()
        elif name in names and times[name] == 1 and "*" not in times and purity.of_statement(statement):
            outline.definitions[name] = code
            if isinstance(statement, ast.ClassDef):
                outline.classes.add(name)
            elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
                outline.functions.add(name)
        else:
            outline.rest.append(code)
            outline.rest_defines_code |= bool(names)
    return outline


def _is_only_for_a_script(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and not statement.orelse and ast.dump(statement.test) == _IS_MAIN


def _aliases(statement: ast.stmt, package: str) -> dict[str, str]:
    if isinstance(statement, ast.Import):
        firsts = ((each, each.name.partition(".")[0]) for each in statement.names)
        return {each.asname or first: each.name if each.asname else first for each, first in firsts}
    if isinstance(statement, ast.ImportFrom):
        module = resolve_name("." * statement.level + (statement.module or ""), package)
        return {each.asname or each.name: f"{module}.{each.name}" for each in statement.names}
    return {}


def _defined_name(statement: ast.stmt) -> str:
    match statement:
        case ast.FunctionDef(name="__getattr__"):  # It answers for any name.
            return ""
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
        case ast.Expr(value=ast.Constant()):
            return "__doc__"
    return ""


@dataclass(frozen=True, slots=True)
class _Purity:
    """Tells code that changes nothing, and gives the same wherever in the module it stands."""

    aliases: dict[str, str]
    bound: set[str]

    def of_statement(self, statement: ast.stmt) -> bool:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                defaults = [*statement.args.defaults, *statement.args.kw_defaults]
                return all(map(self._is_harmless, statement.decorator_list)) and all(map(self._of, defaults))
            case ast.ClassDef(keywords=[]):
                called = [*statement.decorator_list, *statement.bases]
                return all(map(self._is_harmless, called)) and all(map(self.of_statement, statement.body))
            case ast.Assign(targets=[ast.Name()]) | ast.AnnAssign(target=ast.Name()) | ast.Expr():
                return self._of(statement.value)
        return isinstance(statement, ast.Pass)

    def _of(self, value: ast.expr | None) -> bool:
        match value:
            case None | ast.Constant():
                return True
            case ast.Tuple(elts=members) | ast.List(elts=members) | ast.Set(elts=members):
                return all(map(self._of, members))
            case ast.Dict():
                return None not in value.keys and all(map(self._of, [*value.keys, *value.values]))
            case ast.BinOp():
                return self._of(value.left) and self._of(value.right)
            case ast.UnaryOp():
                return self._of(value.operand)
            case ast.Lambda():
                return all(map(self._of, [*value.args.defaults, *value.args.kw_defaults]))
            case ast.Call() if self._meaning(value.func) == "asyncmr.per_slot":
                return all(isinstance(each, ast.Name) or self._of(each) for each in value.args)
            case ast.Call():
                arguments = [*value.args, *(each.value for each in value.keywords)]
                return self._meaning(value.func) in _HARMLESS and all(map(self._of, arguments))
        return self._meaning(value).startswith(("re.", "builtins."))

    def _is_harmless(self, called: ast.expr) -> bool:
        return self._of(called) if isinstance(called, ast.Call) else self._meaning(called) in _HARMLESS

    def _meaning(self, value: ast.expr) -> str:
        """The dotted name of something imported or built in."""
        if isinstance(value, ast.Attribute):
            return (holder := self._meaning(value.value)) and f"{holder}.{value.attr}"
        if isinstance(value, ast.Name):
            return self.aliases.get(value.id, "" if value.id in self.bound else f"builtins.{value.id}")
        return ""
