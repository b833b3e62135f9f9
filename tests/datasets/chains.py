"""Random graphs of every dataset operator, each with its definition in plain Python over lists.

A record is `{"k": a small number or None, "s": text, "n": a number}`, and each step gives such records again.
The order after a shuffle by key is arbitrary, and `sample` and `shuffle` draw their own numbers. So
`check_each_step` holds a step to what can be known of it, and then takes its order for the steps after it.
"""

import asyncio
import heapq
from collections import Counter, defaultdict
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from operator import itemgetter
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import asyncmr as mr


def row(k, s, n):
    return {"k": k, "s": s, "n": n}


def random_records(chance, count):
    keys = [None, *range(chance.choice([2, 8, 40]))]
    return [row(chance.choice(keys), chance.choice(["", "a", "b", "é", "ab"]), n % 97) for n in range(count)]


@dataclass(frozen=True)
class Operation:
    """`known` is "order", "records", or for a sample "subsequence". It takes as many inputs as `plain`."""

    build: Callable
    plain: Callable
    known: str = "order"

    @property
    def inputs(self):
        return self.plain.__code__.co_argcount


def _bump_in_place(record):
    record["n"] = record["n"] * 3 % 101
    return record


def _rekey(record):
    return record | {"k": record["n"] % 5}


async def _rekey_later(record):
    await asyncio.sleep(0)
    return _rekey(record)


def _copies(record):
    for copy in range(record["n"] % 3):
        yield record | {"n": record["n"] + copy}


def _is_even(record):
    return record["n"] % 2 == 0


def _inverted(record):
    return record | {"n": 100 // (record["n"] % 4)}


def _add_one(batch):
    return pa.RecordBatch.from_pydict(row(batch["k"], batch["s"], pc.add(batch["n"], 1)))


def _joined(match):
    left, right = (side or row(None, "-", 0) for side in match)
    left["n"] += right["n"]  # In place, which no other match may see.
    return row(right["k"] if left["k"] is None else left["k"], (left["s"] + right["s"])[:3], left["n"] % 89)


def _groups(records, key):
    groups = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups.items()


def _running_total(key, records):
    total = 0
    for record in records:
        total = (2 * total + record["n"]) % 83
        yield record | {"n": total}


def _summary(group):
    middle = -1 if group["middle"] is None else round(4 * group["middle"])
    return row(group.get("k"), group["s"] or "", (group["n"] or 0) + group["kinds"] + group["rows"] + middle)


def _aggregates():
    counts = {"rows": mr.agg.count(), "kinds": mr.agg.count_distinct("s")}
    return counts | {"s": mr.agg.max("s"), "n": mr.agg.sum("n"), "middle": mr.agg.quantile("n", 0.25)}


def _aggregated(records):
    numbers, texts = [each["n"] for each in records], [each["s"] for each in records]
    middle = np.quantile(numbers, 0.25) if numbers else None
    counts = {"rows": len(records), "kinds": len(set(texts))}
    return counts | {"s": max(texts, default=None), "n": sum(numbers), "middle": middle}


def _folded(pair):
    return row(pair[0], "f", round(pair[1] * 7))


def _fold(name, plain):
    return Operation(
        lambda data: getattr(data.group_by("k"), name)(*([] if name == "count" else ["n"])).map(_folded),
        lambda rows: [_folded((k, plain([r["n"] for r in rs]))) for k, rs in _groups(rows, itemgetter("k"))],
        "records",
    )


def _join(how, on):
    key = itemgetter(*on)

    def matches(one, other):
        return key(one) == key(other) and all(one[field] is not None for field in on)

    def plain(left, right):
        has_match = [any(matches(one, other) for other in right) for one in left]
        if how in ("semi", "anti"):
            return [one for one, has in zip(left, has_match, strict=True) if has == (how == "semi")]
        pairs = [(dict(one), other) for one in left for other in right if matches(one, other)]
        if how in ("left", "outer"):
            pairs += [(one, None) for one, has in zip(left, has_match, strict=True) if not has]
        if how in ("right", "outer"):
            pairs += [(None, other) for other in right if not any(matches(one, other) for one in left)]
        return list(map(_joined, pairs))

    def build(left, right):
        joined = left.join(right, on=on[0] if len(on) == 1 else on, how=how)
        return joined if how in ("semi", "anti") else joined.map(_joined)

    return Operation(build, plain, "records")


def _by_text(record):
    yield record["s"], record


def _first_of_each(records, key):
    return [group[0] for _, group in _groups(records, key)]


OPERATIONS = {
    "map": Operation(lambda data: data.map(_rekey), lambda rows: list(map(_rekey, rows))),
    "async map": Operation(lambda data: data.map(_rekey_later), lambda rows: list(map(_rekey, rows))),
    "map in place": Operation(
        lambda data: data.map(_bump_in_place), lambda rows: [*map(_bump_in_place, rows)]
    ),
    "flat_map": Operation(
        lambda data: data.flat_map(_copies), lambda rows: [c for r in rows for c in _copies(r)]
    ),
    "filter": Operation(lambda data: data.filter(_is_even), lambda rows: list(filter(_is_even, rows))),
    "split": Operation(
        lambda data: mr.Dataset.union(*data.split(_is_even)[::-1]), lambda rows: sorted(rows, key=_is_even)
    ),
    "try_map": Operation(
        lambda data: (sides := data.try_map(_inverted))[0].union(sides[1].map(itemgetter("record"))),
        lambda rows: [_inverted(r) for r in rows if r["n"] % 4] + [r for r in rows if not r["n"] % 4],
    ),
    "map_batches": Operation(
        lambda data: data.map_batches(_add_one, size=16), lambda rows: [r | {"n": r["n"] + 1} for r in rows]
    ),
    "map_batches of lists": Operation(
        lambda data: data.map_batches(lambda batch: list(map(_rekey, batch)), size=5, format="list"),
        lambda rows: list(map(_rekey, rows)),
    ),
    "map_split": Operation(
        lambda data: data.map_split(lambda records: filter(_is_even, records)),
        lambda rows: list(filter(_is_even, rows)),
    ),
    "union": Operation(lambda one, other: one.union(other), lambda one, other: one + other),
    "limit": Operation(lambda data: data.limit(30), lambda rows: rows[:30]),
    "sample": Operation(lambda data: data.sample(0.6, seed=3), lambda rows: rows, "subsequence"),
    "persist": Operation(lambda data: data.persist(), lambda rows: rows),
    "count": _fold("count", len),
    "sum": _fold("sum", sum),
    "min": _fold("min", min),
    "max": _fold("max", max),
    "mean": _fold("mean", lambda numbers: sum(numbers) / len(numbers)),
    "aggregate": Operation(
        lambda data: data.group_by("k").aggregate(**_aggregates()).map(_summary),
        lambda rows: [_summary({"k": k} | _aggregated(rs)) for k, rs in _groups(rows, itemgetter("k"))],
        "records",
    ),
    "aggregate, keeping the key": Operation(
        lambda data: data.group_by("k").aggregate(s=mr.agg.min("s"), n=mr.agg.count()),
        lambda rows: [row(k, min(r["s"] for r in rs), len(rs)) for k, rs in _groups(rows, itemgetter("k"))],
        "records",
    ),
    "aggregate all": Operation(
        lambda data: data.aggregate(**_aggregates()).map(_summary), lambda rows: [_summary(_aggregated(rows))]
    ),
    "reduce": Operation(
        lambda data: data.group_by("k").reduce(_running_total),
        lambda rows: [r for group in _groups(rows, itemgetter("k")) for r in _running_total(*group)],
        "records",
    ),
    "reduce, sorted": Operation(
        lambda data: data.group_by(["s", "k"]).reduce(_running_total, sort_by=lambda r: -r["n"]),
        lambda rows: [
            record
            for group in _groups(sorted(rows, key=lambda r: -r["n"]), itemgetter("s", "k"))
            for record in _running_total(*group)
        ],
        "records",
    ),
    "distinct": Operation(
        lambda data: data.distinct(), lambda rows: _first_of_each(rows, itemgetter("k", "s", "n")), "records"
    ),
    "distinct key": Operation(
        lambda data: data.distinct("k"), lambda rows: _first_of_each(rows, itemgetter("k")), "records"
    ),
    **{f"{how} join": _join(how, ["k"]) for how in ("inner", "left", "right", "outer", "semi", "anti")},
    **{f"{how} join on two": _join(how, ["k", "s"]) for how in ("inner", "outer")},
    "sort": Operation(lambda data: data.sort("s"), lambda rows: sorted(rows, key=itemgetter("s"))),
    "sort in reverse": Operation(
        lambda data: data.sort(["s", "n"], reverse=True),
        lambda rows: sorted(rows, key=itemgetter("s", "n"), reverse=True),
    ),
    "top": Operation(lambda data: data.top(25, "n"), lambda rows: heapq.nlargest(25, rows, itemgetter("n"))),
    "shuffle": Operation(lambda data: data.shuffle(seed=5), lambda rows: rows, "records"),
    "repartition": Operation(lambda data: data.repartition(3), lambda rows: rows),
    "apply": Operation(
        lambda data: data.apply(mr.Job(map=_by_text, reduce=_running_total, partition=mr.by_range)),
        lambda rows: [
            record
            for group in sorted(_groups(rows, itemgetter("s")), key=itemgetter(0))
            for record in _running_total(*group)
        ],
    ),
}


@dataclass(frozen=True)
class Graph:
    """Two sources, then steps that read earlier ones by number. The last and one other are written."""

    sources: list[list[dict]]
    steps: list[tuple[str, list[int]]]
    outputs: list[int]

    @staticmethod
    def drawn(seed, length=5):
        chance, steps = Random(seed), []
        sources = [random_records(chance, chance.choice(sizes)) for sizes in ([40, 110], [0, 1, 6, 12])]
        for last in range(1, length + 1):
            name = chance.choice(list(OPERATIONS))
            # One side of a join is the small source, or else joins of joins would grow without bound.
            has_joined = any("join" in earlier for earlier, _ in steps)
            other = 1 if has_joined and "join" in name else chance.randint(0, last)
            inputs = [last if steps else 0, other][: OPERATIONS[name].inputs]
            steps.append((name, chance.sample(inputs, len(inputs))))
        return Graph(sources, steps, [length + 1, chance.randint(0, length)])

    def __repr__(self):
        return f"{self.steps}, writing {self.outputs}"

    def datasets(self, sources, after_join=lambda dataset: dataset):
        """One for each source and each step."""
        made = list(sources)
        for name, inputs in self.steps:
            dataset = OPERATIONS[name].build(*(made[number] for number in inputs))
            made.append(after_join(dataset) if "join" in name else dataset)
        return made

    def written(self, datasets):
        return {f"out{place}": datasets[number] for place, number in enumerate(self.outputs)}


def check_each_step(graph, found):
    """`found` has the records of each source and each step."""
    assert found[:2] == graph.sources
    for (name, inputs), records in zip(graph.steps, found[2:], strict=True):
        operation, place = OPERATIONS[name], f"{name} in {graph}"
        expected = operation.plain(*(deepcopy(found[number]) for number in inputs))
        if operation.known == "order":
            assert repr(records) == repr(expected), place
        elif operation.known == "records":
            assert Counter(map(repr, records)) == Counter(map(repr, expected)), place
        else:
            rest = iter(expected)
            assert all(record in rest for record in records), place
            assert len(expected) < 100 or 0.4 < len(records) / len(expected) < 0.8, place
