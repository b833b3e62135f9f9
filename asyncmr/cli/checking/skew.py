"""Checks that no key would leave a single reducer with much of the job."""

import pickle
from dataclasses import replace
from typing import Any

from asyncmr.api.job import Job
from asyncmr.cli.checking.findings import Finding, Mistake, rows
from asyncmr.cli.checking.sample import Item
from asyncmr.cli.checking.trials import PAIRS, Failure, Lab, Trial
from asyncmr.shuffle.reducers import Fold

_SHARE = 0.25
# A share of fewer values says little about the input.
_LEAST_VALUES = 100

_ADVICE = """\
One task reduces all of a key's values, however many machines there are. Leave the key out in the map
if it stands for "unknown", add a combiner, or spread it over several keys and merge those in a second
step. If one reducer is what you mean, say reducers=1."""


def check_skew(lab: Lab, job: Job[Any, Any], groups: list[list[Item]], where: str) -> Finding | None:
    """`job` has no map, and `groups` holds the pairs of each key."""
    if isinstance(job.reduce, Fold) or not groups:
        return None
    sizes = [sum(len(pickle.dumps(item.record)) for item in group) for group in groups]
    heaviest, share = groups[sizes.index(max(sizes))], max(sizes) / sum(sizes)
    if share < _SHARE or len(heaviest) < _LEAST_VALUES:
        return None
    if job.combine is not None:
        combined = lab.answer(Trial(replace(job, reduce=job.combine, combine=None), PAIRS, [heaviest]))
        if isinstance(combined, Failure) or len(combined) < len(heaviest) / 2:
            return None
    skewed = f"shuffle{where}" if where else "job"
    title = (
        f"One key will skew the {skewed}: it has {len(heaviest):,} of the sample's "
        f"{sum(map(len, groups)):,} pairs and {share:.0%} of their bytes."
    )
    return Finding(Mistake.SKEW, "", title, rows("key", [heaviest[0].record[0]]), _ADVICE)
