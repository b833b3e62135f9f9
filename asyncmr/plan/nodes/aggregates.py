"""What `mr.agg` makes, and the measures that a task computes it from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from asyncmr.task.aggregates.finishing import Recipe
from asyncmr.task.aggregates.measures import Measure
from asyncmr.task.operators.aggregating import Aggregation
from asyncmr.task.origin import Origin
from asyncmr.task.selectors import Selection, Selector

_MEASURES = {
    "count": ("count",),
    "sum": ("sum",),
    "min": ("min",),
    "max": ("max",),
    "mean": ("sum", "count"),
    "count_distinct": ("distinct",),
    "quantile": ("all", "count"),
}


@dataclass(frozen=True, slots=True, repr=False)
class Aggregate:
    """One result for each group, such as the mean of a field. A count has no `value`."""

    name: str
    value: Selector | None
    q: float = 0.0

    @staticmethod
    def of(name: str, value: Selection, q: float = 0.0) -> Aggregate:
        return Aggregate(name, None if name == "count" else Selector.of(value, f"the value of {name}"), q)

    def __repr__(self) -> str:
        arguments = [str(self.value or ""), str(self.q) if self.name == "quantile" else ""]
        return f"{self.name}({', '.join(filter(None, arguments))})"


def aggregation_of(
    aggregates: Sequence[Aggregate], origin: Origin, has_key: bool
) -> tuple[Aggregation, tuple[Selector, ...]]:
    """The aggregation, and the values to select from each record. Aggregates share what they both need."""
    selectors, measures, recipes = list[Selector](), list[Measure](), list[Recipe]()
    for each in aggregates:
        selector = each.value.as_key() if each.value and each.name == "count_distinct" else each.value
        value = None if selector is None else _place_in(selectors, selector)
        kinds: Any = _MEASURES[each.name]
        places = tuple(_place_in(measures, Measure(kind, value)) for kind in kinds)
        recipes.append(Recipe(each.name, places, each.q))
    return Aggregation(origin, len(selectors), tuple(measures), tuple(recipes), has_key), tuple(selectors)


def _place_in(known: list[Any], item: Any) -> int:
    if item not in known:
        known.append(item)
    return known.index(item)
