"""Compiles datasets to a plan."""

from collections.abc import Mapping

from asyncmr.api.computable import Computable, What
from asyncmr.errors import UsageError
from asyncmr.formats.pairs import Pairs
from asyncmr.formats.tsv import Tsv
from asyncmr.output.named import check_output_names
from asyncmr.plan.building import PlanBuilder
from asyncmr.plan.destination import writer_for
from asyncmr.plan.graph import FromFiles, Plan
from asyncmr.plan.nodes import lower
from asyncmr.plan.options import Options


def by_name(what: What) -> dict[str, Computable]:
    """A lone dataset has the name ""."""
    named = dict(what) if isinstance(what, Mapping) else {"": what}
    for given in named.values():
        if not isinstance(given, Computable):
            raise UsageError(
                f"give a dataset, dataset.to(writer), or a dict of those by name, not {given!r:.100}"
            )
    if isinstance(what, Mapping):
        check_output_names(list(what))
    return named


def plan_of_datasets(what: What, path: str, options: Options, origin: str, optimises: bool = True) -> Plan:
    """With no `path`, the result is temporary. `origin` is what the client calls itself."""
    named, builder = by_name(what), PlanBuilder(optimises)
    flows = lower((each.node for each in named.values()), builder)
    inputs = [
        each for stage in builder.stages if isinstance(stage.tasks, FromFiles) for each in stage.tasks.inputs
    ]
    for name, each in named.items():
        writer = writer_for(each.writer or Tsv(), inputs, path, options) if path else Pairs()
        builder.write(flows[each.node], name, writer)
    own_name = ", ".join(name or each.node.origin.call for name, each in named.items())
    return builder.plan(": ".join(filter(None, [origin, own_name])))
