"""Whether a function gives the same for the same input, whichever tasks and processes it runs in.

A *unit* is what the function is called with: a record for a map, a key and its values for a reduce.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

from asyncmr.api.job import Job
from asyncmr.cli.checking.comparing import differ
from asyncmr.cli.checking.findings import Finding, contrast, rows
from asyncmr.cli.checking.rounding import is_rounding
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.cli.checking.shrinking import shrink
from asyncmr.cli.checking.trials import Answer, Failure, Lab, Trial

_Evidence: TypeAlias = tuple[Answer, Answer]
_Placed: TypeAlias = list[tuple[int, "Unit"]]

_RUNS = ("in one run", "in another")


@dataclass(frozen=True, slots=True)
class Unit:
    shown: Any
    items: Sequence[Item]


@dataclass(frozen=True, slots=True)
class CheckedFunction:
    """One of the user's functions, in a `job` whose output is just what that function yields.

    `finish` turns such output into the step's answer. A function may yield what it likes for each task,
    such as partial sums, as long as that is the same. Without `divisible`, the function is entitled to
    meet its units together.
    """

    lab: Lab
    role: str
    noun: str
    job: Job[Any, Any]
    feeds: Sequence[Reading]
    finish: Callable[[list[Any]], Answer] | None = None
    divisible: bool = True

    def answer(self, units: Sequence[Unit], **manner: bool) -> Answer:
        items = [item for unit in units for item in unit.items]
        return self.lab.answer(Trial(self.job, self.feeds, [items]), **manner)


def check_purity(stage: CheckedFunction, units: list[Unit], usual: Answer) -> Finding | None:
    """`usual` is the stage's answer for all the units."""
    # One trial is another process and a repeat at once; only a difference needs telling which it was.
    if differ(usual, again := stage.answer(units, repeated=True, reimported=True), exactly=True):
        if example := _example(stage, units, _RUNS, reimported=True):
            return _randomness(stage, example)
        # What is random only now and then may not show a second time.
        return _check_repeat(stage, units) or _randomness(stage, contrast(_RUNS, usual, again))
    return _check_layouts(stage, units, usual) if stage.divisible else None


def _randomness(stage: CheckedFunction, example: str) -> Finding:
    advice = (
        "A task that runs again would give another output. Derive what must look random from the\n"
        f"{stage.noun}, as random.Random(repr({stage.noun})) does, and pass the time in as a parameter."
    )
    return Finding(f"The {stage.role} is not deterministic.", example, advice)


def _check_repeat(stage: CheckedFunction, units: list[Unit]) -> Finding | None:
    example = _example(stage, units, ("the first time", "when repeated"), repeated=True)
    advice = (
        "A slot runs many tasks, and some of them twice. Keep nothing in globals, closures or default\n"
        "arguments that changes the output: let the shuffle bring together what belongs together."
    )
    title = f"State leaks between {stage.noun}s: the {stage.role} remembers an earlier task."
    return Finding(title, example, advice) if example else None


def _example(
    stage: CheckedFunction, units: list[Unit], labels: tuple[str, str], **manner: bool
) -> str | None:
    def test(some: list[Unit]) -> _Evidence | None:
        answers = stage.answer(some), stage.answer(some, **manner)
        return answers if differ(*answers, exactly=True) else None

    if (evidence := test(units)) is None:
        return None
    units, evidence = shrink(units, evidence, test)
    return f"{rows(f'{stage.noun}s', [unit.shown for unit in units])}\n{contrast(labels, *evidence)}"


def _check_layouts(stage: CheckedFunction, units: list[Unit], usual: Answer) -> Finding | None:
    def test(placed: _Placed, together: Answer | None = None) -> _Evidence | None:
        tasks = _tasks(placed)
        if len(tasks) < 2:
            return None
        if together is None:
            together = stage.answer([unit for _, unit in placed])
        apart = _joined([stage.answer(task) for task in tasks])
        if not differ(together, apart):
            return None
        if stage.finish and isinstance(together, list) and isinstance(apart, list):
            pairs, together, apart = together, stage.finish(together), stage.finish(apart)
            if not differ(together, apart) or is_rounding(together, apart, pairs, stage.finish):
                return None
        return together, apart

    uneven = [((place > 0) + (place > len(units) // 2), unit) for place, unit in enumerate(units)]
    layouts: list[tuple[_Placed, Answer | None]] = [(uneven, usual)]
    if stage.noun == "record":  # The sample may hold no record twice, though the input does.
        layouts.append(([(task, unit) for task in (0, 1) for unit in units], None))
    for placed, together in layouts:
        if (evidence := test(placed, together)) is not None:
            return _leak(stage, *shrink(placed, evidence, test))
    return None


def _leak(stage: CheckedFunction, placed: _Placed, evidence: _Evidence) -> Finding:
    tasks = _tasks(placed)
    lines = [
        rows(f"{stage.noun}s of task {n}", [unit.shown for unit in task]) for n, task in enumerate(tasks, 1)
    ]
    lines.append(contrast(("as one task", f"as {len(tasks)} tasks"), *evidence))
    advice = (
        f"Which {stage.noun}s share a task changes with the input's size and the cluster's, so what the\n"
        "function yields for one must not depend on those before it."
    )
    title = f"State leaks between {stage.noun}s: the {stage.role} depends on how they are split into tasks."
    return Finding(title, "\n".join(lines), advice)


def _tasks(placed: _Placed) -> list[list[Unit]]:
    return [[unit for _, unit in task] for _, task in groupby(placed, itemgetter(0))]


def _joined(answers: list[Answer]) -> Answer:
    records = []
    for answer in answers:
        if isinstance(answer, Failure):
            return answer
        records += answer
    return records
