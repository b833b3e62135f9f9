"""What a check found, as it is shown."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from textwrap import indent
from typing import Any

from asyncmr.cli.checking.comparing import differ, unmatched
from asyncmr.cli.checking.trials import Answer, Failure

_ROWS = 6
_LABEL_WIDTH = 20


class _Brief(reprlib.Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        """Show an object's attributes if its class has no `repr`, since an address would tell nothing."""
        if hasattr(value, "__dict__") and repr(value) == object.__repr__(value):
            return f"{type(value).__name__}({self.repr1(vars(value), level - 1)})"
        return super().repr_instance(value, level)


_brief = _Brief()
_brief.maxstring = _brief.maxother = 120
_brief.maxdict = _brief.maxlist = _brief.maxtuple = _brief.maxset = 10


class Mistake(Enum):
    RANDOMNESS = auto()
    STATE = auto()
    COMBINER = auto()
    SKEW = auto()


@dataclass(frozen=True, slots=True)
class Finding:
    """A `mistake` in the `function` of this description, if one function is to blame. The rest is shown."""

    mistake: Mistake
    function: str
    title: str
    example: str
    advice: str

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.title, indent(self.example, "    "), indent(self.advice, "  ")]))


def show(value: Any) -> str:
    return _brief.repr(value)


def rows(label: str, values: Sequence[Any]) -> str:
    lines = [show(value) for value in values[:_ROWS]] or ["nothing"]
    if len(values) > _ROWS:
        lines.append(f"and {len(values) - _ROWS:,} more")
    return _labelled(label, lines)


def contrast(labels: tuple[str, str], one: Answer, other: Answer) -> str:
    """Two answers, each under its label. Of long ones, only the records that the other lacks are shown."""
    if isinstance(one, list) and isinstance(other, list) and max(len(one), len(other)) > _ROWS:
        one, other = unmatched(one, other, exactly=not differ(one, other))
        labels = f"only {labels[0]}", f"only {labels[1]}"
    return "\n".join(
        _labelled(label, answer.message.splitlines()) if isinstance(answer, Failure) else rows(label, answer)
        for label, answer in zip(labels, (one, other), strict=True)
    )


def _labelled(label: str, lines: list[str]) -> str:
    return "\n".join(
        f"{'' if place else label + ':':{_LABEL_WIDTH}} {line}" for place, line in enumerate(lines)
    )
