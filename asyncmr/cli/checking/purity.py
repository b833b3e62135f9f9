"""Checks that a function gives the same for the same input, whichever tasks and processes it runs in.

A *unit* is what the function is called with: a record for a map, a key and its values for a reduce. A
*layout* divides the units among tasks.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any

from asyncmr.cli.checking.comparing import differ
from asyncmr.cli.checking.findings import Finding, Mistake, contrast, rows
from asyncmr.cli.checking.rounding import is_rounding
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.cli.checking.shrinking import shrink
from asyncmr.cli.checking.trials import Answer, Failure, Lab, Trial, Work

type _Evidence = tuple[Answer, Answer]
"""Two answers that should have been the same."""
type _Layout = list[tuple[int, Unit]]
"""Units in order, each with the number of its task."""

_RUNS = ("in one run", "in another")


@dataclass(frozen=True, slots=True)
class Unit:
    shown: Any
    items: Sequence[Item]


@dataclass(frozen=True, slots=True)
class CheckedFunction:
    """One of the user's functions, in a `work` whose output is just what that function gives.

    role       what a finding calls it, such as "map parse"
    noun       what a finding calls a unit: "record" or "key"
    finish     turns its output into the step's answer. With this, the function may give something different
               for each layout, such as partial sums, as long as that answer stays the same
    divisible  false if the function may rely on getting all its units in one task
    """

    lab: Lab
    role: str
    noun: str
    work: Work
    feeds: Sequence[Reading]
    finish: Callable[[list[Any]], Answer] | None = None
    divisible: bool = True

    def answer(self, units: Sequence[Unit], **variations: bool) -> Answer:
        items = [item for unit in units for item in unit.items]
        return self.lab.answer(Trial(self.work, self.feeds, [items]), **variations)


def check_purity(function: CheckedFunction, units: list[Unit], usual: Answer) -> Finding | None:
    """`usual` is the function's answer for all the units."""
    # One trial tests both a fresh import and a repeat. Only if it differs do we find out which it was.
    if differ(usual, again := function.answer(units, repeated=True, reimported=True), exactly=True):
        if example := _example(function, units, _RUNS, reimported=True):
            return _randomness(function, example)
        # What is random only now and then may not show a second time.
        return _check_repeat(function, units) or _randomness(function, contrast(_RUNS, usual, again))
    return _check_layouts(function, units, usual) if function.divisible else None


def _randomness(function: CheckedFunction, example: str) -> Finding:
    advice = (
        "A task that runs again would give another output. Derive what must look random from the\n"
        f"{function.noun}, as random.Random(repr({function.noun})) does, and pass the time in as a parameter."
    )
    return Finding(
        Mistake.RANDOMNESS, function.role, f"The {function.role} is not deterministic.", example, advice
    )


def _check_repeat(function: CheckedFunction, units: list[Unit]) -> Finding | None:
    example = _example(function, units, ("the first time", "when repeated"), repeated=True)
    advice = (
        "A slot runs many tasks, and some of them twice. Keep nothing in globals, closures or default\n"
        "arguments that changes the output: let the shuffle bring together what belongs together."
    )
    title = f"State leaks between {function.noun}s: the {function.role} remembers an earlier task."
    return Finding(Mistake.STATE, function.role, title, example, advice) if example else None


def _example(
    function: CheckedFunction, units: list[Unit], labels: tuple[str, str], **variations: bool
) -> str | None:
    def test(some: list[Unit]) -> _Evidence | None:
        answers = function.answer(some), function.answer(some, **variations)
        return answers if differ(*answers, exactly=True) else None

    if (evidence := test(units)) is None:
        return None
    units, evidence = shrink(units, evidence, test)
    return f"{rows(f'{function.noun}s', [unit.shown for unit in units])}\n{contrast(labels, *evidence)}"


def _check_layouts(function: CheckedFunction, units: list[Unit], usual: Answer) -> Finding | None:
    def test(layout: _Layout, together: Answer | None = None) -> _Evidence | None:
        tasks = _tasks(layout)
        if len(tasks) < 2:
            return None
        if together is None:
            together = function.answer([unit for _, unit in layout])
        apart = _joined([function.answer(task) for task in tasks])
        if not differ(together, apart):
            return None
        if function.finish and isinstance(together, list) and isinstance(apart, list):
            given, together, apart = together, function.finish(together), function.finish(apart)
            if not differ(together, apart) or is_rounding(together, apart, given, function.finish):
                return None
        return together, apart

    uneven = in_uneven_tasks(units, len(units) // 2)
    evidence = test(uneven, usual)
    return None if evidence is None else _leak(function, *shrink(uneven, evidence, test))


def in_uneven_tasks[T](things: Sequence[T], middle: int) -> list[tuple[int, T]]:
    """Each with the number of a task: the first alone, then those up to index `middle`, and then the rest."""
    return [(bisect_left([0, middle], index), thing) for index, thing in enumerate(things)]


def _leak(function: CheckedFunction, layout: _Layout, evidence: _Evidence) -> Finding:
    tasks = _tasks(layout)
    lines = [
        rows(f"{function.noun}s of task {n}", [unit.shown for unit in task])
        for n, task in enumerate(tasks, 1)
    ]
    lines.append(contrast(("as one task", f"as {len(tasks)} tasks"), *evidence))
    advice = (
        f"Which {function.noun}s share a task changes with the input's size and the cluster's, so what the\n"
        "function yields for one must not depend on those before it."
    )
    title = (
        f"State leaks between {function.noun}s: the {function.role} depends on how they are split into tasks."
    )
    return Finding(Mistake.STATE, function.role, title, "\n".join(lines), advice)


def _tasks(layout: _Layout) -> list[list[Unit]]:
    return [[unit for _, unit in task] for _, task in groupby(layout, itemgetter(0))]


def _joined(answers: list[Answer]) -> Answer:
    records = []
    for answer in answers:
        if isinstance(answer, Failure):
            return answer
        records += answer
    return records
