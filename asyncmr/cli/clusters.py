"""Builds the cluster that a command's flags ask for.

Each kind of cluster is imported where it is built: importing all three makes a small run 25% slower.
"""

import argparse
import os
import re
import signal
from typing import TYPE_CHECKING

from asyncmr.api.cluster import Cluster, CommandContext
from asyncmr.cli.place import Place
from asyncmr.client.kept_work import KeptWork
from asyncmr.errors import UsageError
from asyncmr.plan.destination import output_path
from asyncmr.plan.options import Options
from asyncmr.worker import machine
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:
    from asyncmr.client.remote import Remote


def sequential_cluster(flags: argparse.Namespace, options: Options, context: CommandContext) -> Cluster:
    from asyncmr.client.sequential import Sequential

    only = None
    if flags.only_maps:
        if not re.fullmatch(r"\d{1,7}(-\d{1,7})?(,\d{1,7}(-\d{1,7})?)*", flags.only_maps):
            raise UsageError(f"--only-maps takes task numbers such as 3,7-9, not {flags.only_maps!r}")
        spans = [[int(end) for end in span.split("-")] for span in flags.only_maps.split(",")]
        only = [number for span in spans for number in range(min(span), max(span) + 1)]
    # asyncio replaces the default handler with one that waits for an `await`, and this job has none.
    signal.signal(signal.SIGINT, lambda *frame: signal.default_int_handler(*frame))
    # Planned as an embedded run would be, so that a task's number means the same in both.
    return Cluster(Sequential(only, flags.slots or machine.default_slots()), options, context)


def remote_cluster(
    flags: argparse.Namespace, options: Options, context: CommandContext, place: Place
) -> tuple[Cluster, Remote]:
    from asyncmr.cli.connection import DetachingCluster, remote_engine

    if place == "master":
        engine = remote_engine(flags)
    else:
        from asyncmr.cli.launching import launched_engine

        engine = launched_engine(flags, output_path(flags.output), os.fspath(options.temp_dir or ""))
    if flags.detach:
        return DetachingCluster(engine, options, context, output_path(flags.output)), engine
    return Cluster(engine, options, context), engine


def embedded_cluster(
    flags: argparse.Namespace,
    options: Options,
    context: CommandContext,
    kept: KeptWork,
    template: TemplateProcess | None,
) -> tuple[Cluster, Remote]:
    from asyncmr.client.embedded import Embedded

    assert kept.note is not None
    engine = Embedded(flags.slots, template, flags.gpus, kept.folder, kept.note.client)
    return Cluster(engine, options, context), engine
