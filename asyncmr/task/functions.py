"""What can be told about a user's function without calling it."""

import inspect
from functools import partial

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
