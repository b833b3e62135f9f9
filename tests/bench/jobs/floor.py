"""Times the user's functions alone, on records and values that are ready in lists, in both slots at once."""

from collections import deque
from functools import partial
from itertools import chain, islice
from time import perf_counter

import functions
import on_asyncmr

import asyncmr as mr


def timed_map(function, records):
    while chunk := list(islice(records, 500)):
        started = perf_counter()
        deque(chain.from_iterable(filter(None, map(function, chunk))), maxlen=0)
        mr.increment("seconds", perf_counter() - started)


def timed_reduce(function, key, values):
    values = list(values)
    started = perf_counter()
    function(key, values)
    mr.increment("seconds", perf_counter() - started)


def all_rounds(page, targets):
    for _ in range(functions.ROUNDS):
        deque(functions.share((page, (targets, functions.damped(1.0)))), maxlen=0)


async def main(cluster, inputs, output, workload: str):
    if workload == "pagerank":
        mapper, reducer = functions.parse_edge, all_rounds
    else:
        function = functions.GROUPED.get(workload, (None, None))[1]
        mapper, reducer = (
            on_asyncmr.single_job(workload).map,
            function and (lambda _, values: function(values)),
        )
    steps = [await cluster.run(mr.Job(map_split=partial(timed_map, mapper)), inputs)]
    if reducer:
        steps.append(await cluster.run(mr.Job(map=mapper, reduce=partial(timed_reduce, reducer)), inputs))
    print(sum(step.counters["seconds"] for step in steps))
