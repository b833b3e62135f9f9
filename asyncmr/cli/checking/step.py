"""Checks the functions of an `mr.Job` one at a time, each on what the one before it gave."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from asyncmr.api.job import Job
from asyncmr.cli.checking.combiner import check_combiner
from asyncmr.cli.checking.findings import Finding
from asyncmr.cli.checking.purity import CheckedFunction, Unit, check_purity
from asyncmr.cli.checking.sample import Item, Reading
from asyncmr.cli.checking.skew import check_skew
from asyncmr.cli.checking.trials import PAIRS, Failure, Lab
from asyncmr.shuffle import key_rule
from asyncmr.shuffle import reducers as built_in
from asyncmr.task.batched import PerColumn
from asyncmr.task.functions import function_name

# A partition function is tried with this many, if the job does not say.
_SOME_REDUCERS = 7


def check_step(
    lab: Lab, job: Job[Any, Any], feeds: Sequence[Reading], items: list[Item], is_final: bool
) -> Iterator[Finding | str | None]:
    """Findings, and notes on what was left out. Without `is_final`, another step reads the output."""
    mapping = _checked_map(lab, job, feeds, is_final)
    records = [Unit(item.shown, [item]) for item in items]
    mapped = mapping.answer(records)
    if map_names(job, feeds):
        yield check_purity(mapping, records, mapped)
    if isinstance(mapped, Failure):
        yield f"The rest of this step is not checked, since its map fails on its own: {mapped.message}"
    elif job.reduce is not None:
        yield from check_shuffle(lab, job, mapped)


def check_shuffle(
    lab: Lab, job: Job[Any, Any], pairs: list[Any], where: str = ""
) -> Iterator[Finding | None]:
    """Check all that follows the map, which gave these `pairs`, here in key order.

    `where` follows a function's name in a finding, to say which operator of a dataset it belongs to.
    """
    reducers, from_pairs = job.reducers or lab.options.reducers, _without_map(job)
    groups = [list(map(Item, its)) for _, its in groupby(pairs, lambda pair: key_rule.encode(pair[0]))]
    if job.reduce is not built_in.values and not isinstance(job.reduce, built_in.Fold):
        # With one reducer, or a partition function, a reduce may rely on which keys share its task.
        divisible = reducers != 1 and not callable(job.partition)
        role = f"reduce {function_name(job.reduce)}{where}"
        reducing = CheckedFunction(
            lab, role, "key", replace(from_pairs, combine=None), PAIRS, divisible=divisible
        )
        keys = [Unit((group[0].record[0], [item.record[1] for item in group]), group) for group in groups]
        reduced = reducing.answer(keys)
        if finding := check_purity(reducing, keys, reduced):
            yield finding  # The combiner is not checked, as it would be blamed for this too.
        elif job.combine is not None:
            yield check_combiner(lab, from_pairs, groups, where)
    elif job.reduce is built_in.values and job.combine is not None:
        yield check_combiner(lab, from_pairs, groups, where)
    if callable(job.partition) and not isinstance(job.partition, PerColumn):
        yield _check_partition(lab, job.partition, reducers or _SOME_REDUCERS, groups, where)
    if reducers != 1:
        yield check_skew(lab, from_pairs, groups, where)


def map_names(job: Job[Any, Any], feeds: Sequence[Reading]) -> list[str]:
    functions = (feed.map or job.map or job.map_split or job.map_batches for feed in feeds)
    return list(dict.fromkeys(function_name(each) for each in functions if each is not None))


def _without_map(job: Job[Any, Any]) -> Job[Any, Any]:
    return replace(job, map=None, map_split=None, map_batches=None, partition=None, reducers=None)


def _checked_map(lab: Lab, job: Job[Any, Any], feeds: Sequence[Reading], is_final: bool) -> CheckedFunction:
    role = f"map {' or '.join(map_names(job, feeds))}"
    if job.reduce is None:
        # What these yield for a task may be a partial result, which only a later step can judge.
        is_partial = not is_final and (job.map_split or job.map_batches) is not None
        return CheckedFunction(lab, role, "record", job, feeds, divisible=not is_partial)
    alone = replace(job, reduce=every_pair, combine=None, partition=None, sort_values=False, reducers=None)
    return CheckedFunction(lab, role, "record", alone, feeds, partial(lab.reduced, _without_map(job)))


def every_pair(key: Any, values: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    for value in values:
        yield key, value


def _check_partition(
    lab: Lab, partition: Callable[[Any, int], int], reducers: int, groups: list[list[Item]], where: str
) -> Finding | None:
    job: Job[Any, Any] = Job(map=partial(_key_and_partition, partition, reducers))
    function = CheckedFunction(
        lab, f"partition function {function_name(partition)}{where}", "key", job, PAIRS
    )
    keys = [Unit(key, [Item(key)]) for key in (group[0].record[0] for group in groups)]
    return check_purity(function, keys, function.answer(keys))


def _key_and_partition(
    partition: Callable[[Any, int], int], reducers: int, key: Any
) -> Iterator[tuple[Any, int]]:
    yield key, partition(key, reducers)
