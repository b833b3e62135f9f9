"""What compiled code does and what it mentions, whatever its file and its lines."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from opcode import opmap
from types import CodeType
from typing import Any, NamedTuple

from asyncmr.client.fingerprint.pieces import digest_of

_CACHE, _EXTENDED_ARG, _PUSH_NULL = opmap["CACHE"], opmap["EXTENDED_ARG"], opmap["PUSH_NULL"]
_LOAD_GLOBAL, _LOAD_ATTR, _LOAD_CONST = opmap["LOAD_GLOBAL"], opmap["LOAD_ATTR"], opmap["LOAD_CONST"]
_STORE_NAME = opmap["STORE_NAME"]
_LOADS = {_LOAD_GLOBAL, opmap["LOAD_NAME"], opmap["LOAD_FROM_DICT_OR_GLOBALS"]}
_STORES = {opmap["STORE_GLOBAL"], opmap["DELETE_GLOBAL"]}
_STORES_AT_TOP = {*_STORES, _STORE_NAME, opmap["DELETE_NAME"]}
_FIRST_LINE = "__firstlineno__"

REACH_ANY_GLOBAL = frozenset(["globals", "eval", "exec"])
"""The built-in functions with which code can use a global that it does not name."""


class Use(NamedTuple):
    """A global and the attributes taken from it, such as `os.path.join`.

    If it `is_only_called`, it cannot get into a record from here.
    """

    path: tuple[str, ...]
    is_only_called: bool


@dataclass(slots=True)
class Mentions:
    """Of some code and all the code inside it. `bound` are the globals that it sets or deletes."""

    uses: dict[Use, None] = field(default_factory=dict)
    bound: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)


def code_digest(code: CodeType) -> bytes:
    body: object = code.co_code, [_constant(each) for each in code.co_consts]
    if _FIRST_LINE in code.co_names:  # The body of a class, which stores the number of its line.
        steps: list[tuple[int, object]] = []
        for operation, argument in _instructions(code):
            if operation == _STORE_NAME and code.co_names[argument] == _FIRST_LINE:
                steps.pop()
            steps.append(
                (operation, _constant(code.co_consts[argument]) if operation == _LOAD_CONST else argument)
            )
        body = steps
    return digest_of(
        body,
        code.co_name,
        code.co_names,
        (code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        code.co_flags & ~inspect.CO_NESTED,
        code.co_exceptiontable,
    )


def _constant(value: Any) -> object:
    if isinstance(value, CodeType):
        return [code_digest(value)]
    if isinstance(value, frozenset):
        return {"set": sorted(ascii(_constant(each)) for each in value)}
    if isinstance(value, tuple):
        return tuple(map(_constant, value))
    return [hex(value)] if type(value) is int else value  # A long one has no `repr`.


def mentions(code: CodeType) -> Mentions:
    found = Mentions()
    _scan(code, found, may_travel=False)
    return found


def _scan(code: CodeType, found: Mentions, may_travel: bool) -> None:
    """An inner function `may_travel` in a record, and take the names of all that it calls along."""
    names, steps = code.co_names, [*_instructions(code), (_CACHE, 0)]
    stores = _STORES_AT_TOP if code.co_name == "<module>" else _STORES
    for index, (operation, argument) in enumerate(steps):
        if operation in stores:
            found.bound.add(names[argument])
        elif operation in _LOADS:
            # The lowest bit of these two instructions' argument says that a call follows.
            path = [names[argument >> 1 if operation == _LOAD_GLOBAL else argument]]
            is_called, after = operation == _LOAD_GLOBAL and bool(argument & 1), index + 1
            while steps[after][0] == _LOAD_ATTR:
                path.append(names[steps[after][1] >> 1])
                is_called, after = bool(steps[after][1] & 1), after + 1
            is_called |= steps[after][0] == _PUSH_NULL
            found.uses[Use(tuple(path), is_called and not may_travel)] = None
    constants = list(code.co_consts)
    for constant in constants:
        if isinstance(constant, CodeType):
            is_definition = code.co_name == "<module>" and constant.co_name != "<lambda>"
            _scan(constant, found, may_travel or not (is_definition or constant.co_name == "<genexpr>"))
        elif isinstance(constant, str):
            found.strings.add(constant)
        elif isinstance(constant, tuple | frozenset):
            constants += constant


def _instructions(code: CodeType) -> Iterator[tuple[int, int]]:
    """Each operation with its argument. `dis` takes twenty times as long."""
    data, high = code.co_code, 0
    for operation, low in zip(data[::2], data[1::2], strict=True):
        if operation == _EXTENDED_ARG:
            high = (high | low) << 8
        elif operation != _CACHE:
            yield operation, high | low
            high = 0
