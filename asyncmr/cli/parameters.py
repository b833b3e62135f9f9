"""A parameter of `job()` or `main()` as a flag, parsed by its annotation or else by its default."""

import argparse
import os
from annotationlib import ForwardRef
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from inspect import Parameter
from types import NoneType
from typing import Annotated, Any, Literal, TypeAliasType, Union, get_args, get_origin

from asyncmr.errors import UsageError

_COLLECTIONS: dict[Any, type] = {kind: kind for kind in (list, tuple, set, frozenset)}
_COLLECTIONS |= dict.fromkeys((abc.Sequence, abc.Collection, abc.Iterable), list)


@dataclass(frozen=True, slots=True)
class _Word:
    """A flag's value with the text that gave it, which unlike a `repr` is the same in every process."""

    text: str
    value: Any


def flag_of(parameter: Parameter) -> dict[str, Any]:
    """The keywords of `add_argument` for this parameter's flag."""
    kind, default, name = _kind(parameter), parameter.default, parameter.name
    required = default is parameter.empty
    flag: dict[str, Any] = {"required": required, "default": None if required else default}
    flag["help"] = "(required)" if required else f"(default {default!r})".replace("%", "%%")
    if kind is bool:
        return flag | {"action": argparse.BooleanOptionalAction, "default": None}
    if (get_origin(kind) or kind) in _COLLECTIONS:
        kind, flag["nargs"] = _member_kind(kind, flag["default"]), "+"
    if choices := _choices(kind):
        return flag | {"type": _keeping_text(_chooser(choices)), "metavar": "{" + ",".join(choices) + "}"}
    return flag | {"type": _keeping_text(_converter(name, kind)), "metavar": name.upper()}


def value_of(parameter: Parameter, parsed: Any) -> Any:
    """argparse gives several values as a list, and the parameter may want a tuple or a set."""
    if isinstance(parsed, _Word):
        return parsed.value
    if parsed is None or parsed is parameter.default:
        return parameter.default
    collection = _collection(parameter)
    return collection(word.value for word in parsed) if collection else parsed


def as_typed(parameter: Parameter, parsed: Any) -> str | list[str] | bool | None:
    """What the command line says of this parameter, or None if it says nothing."""
    if isinstance(parsed, _Word):  # argparse also converts a default that is a str.
        return None if parsed.text is parameter.default else parsed.text
    if isinstance(parsed, list) and parsed is not parameter.default:
        texts = [word.text for word in parsed]
        return sorted(set(texts)) if _collection(parameter) in (set, frozenset) else texts
    return parsed if _kind(parameter) is bool else None


def _collection(parameter: Parameter) -> type | None:
    kind = _kind(parameter)
    return _COLLECTIONS.get(get_origin(kind) or kind)


def _keeping_text(convert: Callable[[str], Any]) -> Callable[[str], _Word]:
    return lambda text: _Word(text, convert(text))


def _kind(parameter: Parameter) -> Any:
    """The type to parse to. Of a union it is the first that is not None, but `int | float` is `float`."""
    kind, default = parameter.annotation, parameter.default
    if kind is parameter.empty:
        return str if default is parameter.empty or default is None else type(default)
    while get_origin(kind := _without_alias(kind)) in (Union, Annotated):
        members = [each for each in get_args(kind) if each is not NoneType]
        kind = float if members == [int, float] else members[0]
    return kind


def _without_alias(kind: Any) -> Any:
    """What a name from a `type` statement, or an unevaluated one, stands for. May raise `NameError`."""
    if isinstance(kind, ForwardRef):
        return _without_alias(kind.evaluate())
    return _without_alias(kind.__value__) if isinstance(kind, TypeAliasType) else kind


def _member_kind(collection: Any, default: Any) -> Any:
    """By the annotation, else by the default, else `str`. Mixed types give `object`, which is refused."""
    kinds = (set(get_args(collection)) - {...}) or {type(each) for each in default or ()} or {str}
    return _without_alias(kinds.pop()) if len(kinds) == 1 else object


def _choices(kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"true": True, "false": False}
    if get_origin(kind) is Literal:
        return {str(each): each for each in get_args(kind)}
    if isinstance(kind, type) and issubclass(kind, Enum):
        return {each.value if isinstance(each.value, str) else each.name: each for each in kind}
    return {}


def _chooser(choices: dict[str, Any]) -> Callable[[str], Any]:
    def choose(text: str) -> Any:
        if isinstance(text, Enum):  # argparse also converts a default that is a str.
            return text
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return choices[text]

    return choose


def _converter(name: str, kind: Any) -> Callable[[str], Any]:
    if kind is Any:
        return str
    if kind is bytes:
        return os.fsencode
    if not isinstance(kind, type) or kind in (dict, object):
        raise UsageError(
            f"the type of the parameter {name} does not fit a flag: "
            "use str, int, float, bool, or a list of one of them"
        )

    def convert(text: str) -> Any:
        try:
            return getattr(kind, "fromisoformat", kind)(text)
        except ValueError, TypeError, ArithmeticError:
            raise argparse.ArgumentTypeError(f"{text!r} is not a valid {kind.__name__}") from None

    return convert
