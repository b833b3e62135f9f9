"""Compiles datasets to a plan."""

from collections.abc import Mapping
from contextlib import suppress

from asyncmr.api.computable import Computable, What
from asyncmr.errors import UsageError
from asyncmr.formats.base import Writer
from asyncmr.formats.pairs import Pairs
from asyncmr.output.merging import check_same_shape
from asyncmr.output.named import check_output_names
from asyncmr.output.receipt import read_receipt
from asyncmr.plan.building import Flow, PlanBuilder
from asyncmr.plan.default_writer import default_writer
from asyncmr.plan.destination import check_partitioned, writer_for
from asyncmr.plan.graph import FromFiles, Plan
from asyncmr.plan.nodes import lower
from asyncmr.plan.options import Options


def by_name(what: What) -> dict[str, Computable]:
    """A lone dataset has the name ""."""
    named = dict(what) if isinstance(what, Mapping) else {"": what}
    if not named:
        raise UsageError("the dict of outputs is empty: give at least one dataset by name")
    for given in named.values():
        if not isinstance(given, Computable):
            raise UsageError(
                f"give a dataset, dataset.to(writer), or a dict of those by name, not {_shown(given)}"
            )
    if isinstance(what, Mapping):
        check_output_names(list(what))
    return named


def _shown(given: object) -> str:
    """The `repr` of a dataset is its whole plan."""
    if isinstance(given, tuple | list) and any(isinstance(each, Computable) for each in given):
        return f"a {type(given).__name__} of datasets"
    return "a dict inside the dict" if isinstance(given, Mapping) else f"{given!r:.150}"


def writers_of(named: Mapping[str, Computable], path: str, options: Options) -> dict[str, Writer]:
    """Raises `UsageError` if the options do not fit them. With no `path`, the result is temporary."""
    if not path:
        return dict.fromkeys(named, Pairs())
    if options.single_file and "" not in named:
        raise UsageError(
            f"--single-file writes one file, and the outputs {', '.join(named)} need a folder each: "
            "leave it out, or write one dataset"
        )
    writers = {name: each.writer or default_writer(path) for name, each in named.items()}
    if options.overwrite_partitions:
        check_partitioned(list(writers.values()))
        with suppress(OSError):  # The master will say what is wrong with the output.
            if old := read_receipt(path):
                check_same_shape(path, old, list(filter(None, named)))
    return writers


def plan_of_datasets(
    named: Mapping[str, Computable], path: str, options: Options, origin: str
) -> tuple[Plan, list[Flow]]:
    """The plan, and what is known of each dataset's records. `origin` is what the client calls itself."""
    writers = writers_of(named, path, options)
    builder, nodes = PlanBuilder(has_cache=options.cache is not None), [each.node for each in named.values()]
    flows = lower(nodes, builder)
    inputs = [
        each for stage in builder.stages if isinstance(stage.tasks, FromFiles) for each in stage.tasks.inputs
    ]
    for name, each in named.items():
        builder.write(flows[each.node], name, writer_for(writers[name], inputs, path, options, name))
    own_name = ", ".join(name or each.node.origin.call for name, each in named.items())
    plan = builder.plan(": ".join(filter(None, [origin, own_name])), origin)
    return plan, [flows[node] for node in nodes]
