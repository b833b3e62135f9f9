"""Checks that the answer is the same however often, and on whichever values, the combiner runs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from asyncmr.api.job import Job
from asyncmr.cli.checking.comparing import differ
from asyncmr.cli.checking.findings import Finding, Mistake, contrast, rows
from asyncmr.cli.checking.purity import in_uneven_tasks
from asyncmr.cli.checking.rounding import is_rounding
from asyncmr.cli.checking.sample import Item
from asyncmr.cli.checking.shrinking import shrink
from asyncmr.cli.checking.trials import PAIRS, Answer, Lab, Trial
from asyncmr.task.functions import function_name
from asyncmr.task.plain_calls import results

type _Layout = list[tuple[int, Item]]
"""Pairs, each with the number of the map task that combines it."""

_ADVICE = """\
A combiner runs any number of times, or never, on any share of a key's values. It must yield values like
the map's, from which the reduce gives the same: for a mean, pass (sum, count) and divide in the reduce."""


def check_combiner(lab: Lab, job: Job[Any, Any], groups: list[list[Item]], where: str) -> Finding | None:
    """`job` has no map, and `groups` holds the pairs of each key. `where` follows a function's name."""
    assert job.combine is not None
    together = [(0, item) for group in groups for item in group]
    uneven = [each for group in groups for each in in_uneven_tasks(group, len(group) // 2 + 1)]
    twice = replace(job, combine=partial(_twice, job.combine))
    plain = lab.reduced(job, [item.record for _, item in together])
    for label, variant, layout in (
        ("combined", job, together),
        ("combined", job, uneven),
        ("combined twice", twice, uneven),
    ):
        test = partial(_test, lab, variant)
        if (evidence := test(layout, plain)) is not None:
            layout, evidence = shrink(layout, evidence, test)
            lines = [
                rows(f"pairs of task {number}", [item.record for item in task])
                for number, task in enumerate(_tasks(layout), 1)
            ]
            lines.append(contrast(("not combined", label), *evidence))
            role = f"combiner {function_name(job.combine)}{where}"
            return Finding(
                Mistake.COMBINER, role, f"The {role} changes the answer.", "\n".join(lines), _ADVICE
            )
    return None


def _test(
    lab: Lab, job: Job[Any, Any], layout: _Layout, plain: Answer | None = None
) -> tuple[Answer, Answer] | None:
    reduce, pairs = partial(lab.reduced, job), [item.record for _, item in layout]
    plain = reduce(pairs) if plain is None else plain
    combined = lab.answer(Trial(job, PAIRS, _tasks(layout)))
    if differ(plain, combined) and not is_rounding(plain, combined, pairs, reduce):
        return plain, combined
    return None


def _tasks(layout: _Layout) -> list[list[Item]]:
    numbers = sorted({task for task, _ in layout})
    return [[item for task, item in layout if task == number] for number in numbers]


def _twice(combine: Callable[..., Any], key: Any, values: Iterator[Any]) -> Any:
    once = [value for _, value in results(combine(key, values))]
    return combine(key, iter(once)) if once else None
