"""Copies the client's warning filters to a slot."""

import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple


class WarningFilter(NamedTuple):
    """The category goes by name, since a worker may lack the package that defines it."""

    action: Any
    message: str
    category_module: str
    category_name: str
    module: str
    line: int


def current() -> list[WarningFilter]:
    return [
        WarningFilter(
            action, _pattern(message), category.__module__, category.__name__, _pattern(module), line
        )
        for action, message, given, module, line in warnings.filters
        for category in (given if isinstance(given, tuple) else [given])
    ]


def _pattern(matcher: re.Pattern[str] | str | None) -> str:
    """Python's own filters have a plain name in place of a pattern."""
    if isinstance(matcher, str):
        return rf"{re.escape(matcher)}\Z"
    return matcher.pattern if matcher else ""


@contextmanager
def in_place(filters: Sequence[WarningFilter]) -> Iterator[None]:
    """Put the filters ahead of this process's own, as far as their categories are loaded here."""
    ours = [each for each in filters if hasattr(sys.modules.get(each.category_module), each.category_name)]
    with warnings.catch_warnings():
        for each in reversed(ours):
            category = getattr(sys.modules[each.category_module], each.category_name)
            warnings.filterwarnings(each.action, each.message, category, each.module, each.line)
        yield
