"""What makes a dataset run, and brings its records back."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any, Unpack

from asyncmr.api import fetching
from asyncmr.api.cluster import Cluster
from asyncmr.api.computable import USED_IN_TASK, Computable, What
from asyncmr.api.current import cluster_if_open, current_cluster
from asyncmr.api.temporary import delete_with
from asyncmr.client.blocking import is_in_task
from asyncmr.errors import AsyncmrError, ContractError, UsageError
from asyncmr.formats.pairs import Pairs
from asyncmr.plan import explaining
from asyncmr.plan.building import PlanBuilder
from asyncmr.plan.nodes import lower, with_ancestors
from asyncmr.plan.options import Keywords, PathName
from asyncmr.plan.result import Result

_SHOWN_OPERATORS = 20


def collect(dataset: Computable, keywords: Keywords) -> list[Any]:
    return _fetch(dataset, keywords, fetching.as_list)


def to_arrow(dataset: Computable, keywords: Keywords) -> Any:
    return _fetch(dataset, keywords, lambda result: fetching.as_table(result, "to_arrow"))


def to_pandas(dataset: Computable, keywords: Keywords) -> Any:
    if find_spec("pandas") is None:
        raise UsageError("to_pandas() needs pandas: install it, or use to_arrow()")
    return _fetch(dataset, keywords, fetching.as_data_frame)


def iterate(dataset: Computable) -> Iterator[Any]:
    """The result is deleted at its end, or when the iterator is dropped."""
    return _Computed(dataset, {}).records()


def write(path: PathName, what: What, **keywords: Unpack[Keywords]) -> Result:
    """Write a dataset, `dataset.to(writer)`, or a dict of those by name: in one pass, with one commit."""
    if path is None or isinstance(path, Computable | dict):
        raise UsageError("write needs the output's path first, as in mr.write('out/', {'kept': dataset})")
    cluster = _cluster()
    return cluster.block(cluster.compute(what, path, **keywords))


def _cluster() -> Cluster:
    if is_in_task():
        raise ContractError(USED_IN_TASK)
    return current_cluster()


def _fetch[T](dataset: Computable, keywords: Keywords, load: Callable[[Result], T]) -> T:
    computed = _Computed(dataset, keywords)
    try:
        return load(computed.result)
    finally:
        computed.delete()


class _Computed:
    """A dataset's records as a temporary result, which lasts no longer than this object."""

    def __init__(self, dataset: Computable, keywords: Keywords) -> None:
        self._cluster = cluster = _cluster()
        self.result = cluster.block(cluster.compute(dataset, **keywords))
        self.delete = delete_with(self, self.result.delete)

    def records(self) -> Iterator[Any]:
        try:
            yield from self.result.records()
        except FileNotFoundError:
            if self._cluster.is_open:
                raise
            raise UsageError("the dataset's cluster has closed: iterate inside its `with` block") from None
        finally:
            self.delete()


class _Text(str):
    """A prompt or a notebook shows it line by line, and without quotes."""

    __repr__ = str.__str__


def explain(dataset: Computable) -> str:
    node = dataset.node
    if cluster := cluster_if_open():
        node = cluster.kept.reusing({"": dataset})[""].node
    builder = PlanBuilder()
    builder.write(lower([node], builder)[node], "", Pairs())
    return _Text(explaining.explain(builder))


def describe(dataset: Computable) -> str:
    """The plan; or if there can be none yet, as when an input is missing, the operators and the reason."""
    try:
        return f"mr.Dataset, computed by an action such as collect() or write():\n{explain(dataset)}"
    except (AsyncmrError, OSError) as error:
        calls = [f"  {node.origin.call}" for node in with_ancestors([dataset.node])]
        if len(calls) > _SHOWN_OPERATORS:
            calls[1 : 2 - _SHOWN_OPERATORS] = ["  ..."]
        return "\n".join([f"mr.Dataset, which cannot be computed now ({error}):", *calls])
