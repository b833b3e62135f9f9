"""What makes a dataset run, and brings its records back."""

from collections.abc import Iterator
from typing import Any, Unpack

from asyncmr.api.computable import Computable, What
from asyncmr.formats.pairs import Pairs
from asyncmr.plan import explaining
from asyncmr.plan.building import PlanBuilder
from asyncmr.plan.nodes import lower
from asyncmr.plan.options import Keywords, PathName
from asyncmr.plan.result import Result


def collect(dataset: Computable, keywords: Keywords) -> list[Any]:
    raise NotImplementedError


def iterate(dataset: Computable) -> Iterator[Any]:
    raise NotImplementedError


def to_arrow(dataset: Computable, keywords: Keywords) -> Any:
    raise NotImplementedError


def to_pandas(dataset: Computable, keywords: Keywords) -> Any:
    raise NotImplementedError


def write(path: PathName, what: What, **keywords: Unpack[Keywords]) -> Result:
    raise NotImplementedError


def explain(dataset: Computable) -> str:
    builder = PlanBuilder()
    builder.write(lower([dataset.node], builder)[dataset.node], "", Pairs())
    return explaining.explain(builder)


def describe(dataset: Computable) -> str:
    return f"<mr.Dataset {dataset.node.origin.call}>"
