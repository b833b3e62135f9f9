"""What can be told about a user's function without calling it."""

import inspect
from annotationlib import Format
from functools import partial
from typing import Any

from asyncmr.errors import UsageError
from asyncmr.shuffle import reducers


def function_name(function: object) -> str:
    while isinstance(function, partial):
        function = function.func
    if isinstance(function, reducers.Fold):
        return repr(function)
    if function is reducers.values:
        return "mr.values"
    return getattr(function, "__name__", type(function).__name__)


def is_async(function: object) -> bool:
    while isinstance(function, partial):
        function = function.func
    candidates = (function, type(function).__call__)
    return any(inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each) for each in candidates)


def check_arguments(function: Any, arguments: tuple[str, ...], subject: str) -> None:
    """Refuse a function that cannot be called with these, or every record would fail and be blamed for it."""
    try:
        # A decorator may supply arguments of its own.
        signature = inspect.signature(function, follow_wrapped=False, annotation_format=Format.FORWARDREF)
    except TypeError, ValueError:  # No function, or one in C that does not tell.
        return
    try:
        signature.bind(*arguments)
    except TypeError:
        takes, gets = ", ".join(signature.parameters), ", ".join(arguments)
        message = f"{subject} takes ({takes}), but is called with ({gets})"
        if arguments == ("record",) and len(signature.parameters) == 2:
            message += ". If that is a pair: key, value = record"
        raise UsageError(message) from None
