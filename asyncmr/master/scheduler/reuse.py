"""Takes whole stages from a cache, and says what was reused.

A job with a cache runs its lookup stage before all others. Each stage that this finds becomes finished and
released at once, as if it had run and its files had been deleted since. If a later stage needs those files,
`lineage` reopens it as usual. Its tasks then *restore* them from the cache, so its own sources stay released.
If one cannot, the stage runs like any other, and so needs its sources.
"""

from collections import Counter, defaultdict
from itertools import groupby

from asyncmr.master.scheduler.facts import LookedUp
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Stage, Task
from asyncmr.units import counted
from asyncmr.wire.attempts import Outcome, sum_of_digests
from asyncmr.wire.lookup import FoundOutcomes
from asyncmr.wire.messages import unpack

_SHOWN_STAGES = 12


def reusable(job: ScheduledJob, lookup: Stage, now: float) -> LookedUp:
    """Lookup tasks may disagree, if another run writes to the cache. The digests tell."""
    found = defaultdict[int, dict[int, Outcome]](dict)
    for result in lookup.results():
        share: FoundOutcomes = unpack(result.summary, FoundOutcomes)
        for number, task_number, outcome in share:
            found[number][task_number] = outcome
    whole: dict[int, list[Outcome]] = {}
    digests: dict[Stage, int] = {}
    for stage in job.stages:
        if len(found[stage.number]) < len(stage.tasks) or not all(each in digests for each in stage.sources):
            continue
        results = [found[stage.number][task.number] for task in stage.tasks]
        input_digest = sum_of_digests(enumerate(digests[source] for source in stage.sources))
        if all(result.input_digest == input_digest for result in results):
            whole[stage.number] = results
            digests[stage] = sum_of_digests(enumerate(result.digest for result in results))
    return LookedUp(now, list(whole.items()))


def account(job: ScheduledJob) -> str:
    """What the job has reused, and why the rest ran. Empty if it could not have reused anything."""
    if job.settings.cache is None or not job.settings.cache.reads:
        return ""
    stages = [stage for stage in job.counted_stages if stage.results()]
    clauses = []
    for text, run in groupby(stages, account_of_stage):
        first, *others = (stage.spec.caching.label for stage in run if stage.spec.caching)
        names = f"{first} to {others[-1]}" if len(others) > 2 else ", ".join([first, *others])
        clauses.append(f"{names}: {text}")
    if len(clauses) > _SHOWN_STAGES:
        clauses[_SHOWN_STAGES:] = [f"and {len(clauses) - _SHOWN_STAGES:,} more"]
    results = (result for stage in stages for result in stage.results())
    if problem := next(filter(None, (result.why_not_kept for result in results)), ""):
        clauses.append(f"some work could not be kept in {job.settings.cache.path}: {problem}")
    return "; ".join(clauses)


def account_of_stage(stage: Stage) -> str:
    """Such as "200 files reused, 10 new". It covers the tasks that have finished."""
    amounts = Counter[str]()
    has_files = any(each.caching and each.caching.files for each in stage.inputs)
    for task in stage.tasks:
        if task.result:
            weight = task.input.caching.files if has_files and task.input and task.input.caching else 1
            amounts[_cause(task, task.result)] += weight
    if len(amounts) == 1 and not (has_files and amounts.keys() <= {"reused", "new", "changed"}):
        return next(iter(amounts))
    phrases: list[str] = []
    for cause in sorted(amounts, key=lambda cause: cause != "reused"):
        count = max(1, amounts[cause])  # A file of several tasks counts for the first.
        amount = f"{count:,}" if phrases else counted(count, "file" if has_files else "task")
        phrases.append(f"{amount} {cause if cause in ('reused', 'new', 'changed') else f'ran ({cause})'}")
    return ", ".join(phrases)


def _cause(task: Task, result: Outcome) -> str:
    if result.reused:
        return "reused"
    of_stage, of_input = task.stage.spec.caching, task.input and task.input.caching
    return (
        result.why_not_reused
        or (of_stage.why if of_stage else "")
        or (of_input.why if of_input else "")
        or "not in the cache"
    )
