"""`asyncmr stream`"""

import argparse
from typing import get_args

from asyncmr.api.cluster import Cluster
from asyncmr.cli.answer import Answer
from asyncmr.cli.driving import Driver
from asyncmr.cli.flags import Parser, add_run_flags
from asyncmr.cli.session import run_driver
from asyncmr.cli.streaming import properties as names
from asyncmr.cli.streaming.job import streaming_job
from asyncmr.cli.streaming.settings import Commands, StreamSettings, read_settings, run_options
from asyncmr.cli.streaming.shipped import nested_paths
from asyncmr.client.terminal import say
from asyncmr.errors import UsageError
from asyncmr.formats.compression import Codec
from asyncmr.plan.options import Options, check_whole, parse_size
from asyncmr.worker.launch import TemplateProcess

_USAGE = "asyncmr stream INPUT... -o OUT --mapper CMD [--combiner CMD] [--reducer CMD] [flags]"
_DESCRIPTION = """\
Run programs in any language, by the Hadoop Streaming protocol. Each command is run by bash, reads
lines and prints lines. A line's key is what comes before its first tab, and a reducer reads its lines
sorted by key. Without a reducer, what the mapper prints is the output.

  asyncmr stream books/ -o counts/ --mapper "tr -s ' ' '\\n'" --reducer 'cut -f1 | uniq -c'
  asyncmr stream logs/ -o hits/ --include map.py --include sum.rb --mapper map.py --reducer sum.rb"""
# The flags that `--run-id` compares. A retry may change the others, such as --reducers.
_PARAMETERS = (
    *("mapper", "combiner", "reducer", "env", "compress", "properties"),
    *("separator", "key_fields", "partition_key", "sort_key"),
)


def main(argv: list[str], template: TemplateProcess | None, answer: Answer) -> int:
    parser = Parser("stream", _DESCRIPTION, _USAGE)
    _add_flags(parser)
    add_run_flags(parser)
    flags = parser.parse_intermixed_args(argv)
    settings = _settings(flags)
    if settings.reducers == 0 and (settings.commands.reducer or settings.commands.combiner):
        say("With 0 reducers, only the mapper runs")
    elif settings.commands.aggregates and settings.commands.combiner:
        say("--reducer aggregate combines by itself, so --combiner does not run")
    flags.reducers = settings.reducers or None
    for name, value in run_options(settings.properties).items():
        if getattr(flags, name) is None:  # A flag wins over a Hadoop property.
            setattr(flags, name, value)
    job = streaming_job(settings, flags.compress)
    if flags.requirements is not None:
        from asyncmr.cli.job_packages import for_commands

        flags.requirements = for_commands(flags.requirements, flags.sequential, argv)

    async def drive(cluster: Cluster) -> None:
        await cluster.run(job, flags.inputs, flags.output)

    parameters = ascii([getattr(flags, name) for name in _PARAMETERS])
    return run_driver(
        flags, Driver("stream", drive, single_job=True, parameters=parameters), template, answer
    )


def _add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("commands").add_argument
    add("--mapper", metavar="CMD", required=True, help="runs once for a task's share of each input file")
    add("--combiner", metavar="CMD", help="shrinks a mapper's sorted output, and may run many times")
    add(
        "--reducer",
        metavar="CMD",
        help="runs once for each output file, on lines sorted by key; or aggregate",
    )
    add("--env", metavar="NAME=VALUE", action="append", default=[], help="a variable for the commands")
    add("--compress", choices=get_args(Codec.__value__), help="compress the output files")
    add(
        "-D",
        metavar="NAME=VALUE",
        dest="properties",
        action="append",
        default=[],
        help="a Hadoop property; the commands get it as a variable, with _ for each dot",
    )
    add = parser.add_argument_group(
        "keys", "SPEC is as for `sort -k`: 1,1 is the first field; 2,2nr is the second, largest number first."
    ).add_argument
    add("--separator", metavar="TEXT", help="what separates fields (default: a tab)")
    add("--key-fields", metavar="N", type=int, help="how many fields make up the key (default 1)")
    add("--partition-key", metavar="SPEC", action="append", help="the part of the key that picks the reducer")
    add("--sort-key", metavar="SPEC", action="append", help="a part of the key to sort by; can be repeated")


def _settings(flags: argparse.Namespace) -> StreamSettings:
    if flags.skip_bad_records:
        raise UsageError(
            "--skip-bad-records cannot tell which line a command failed on: skip it in the command"
        )
    for role in ("mapper", "combiner", "reducer"):
        if (text := getattr(flags, role)) is not None and not text.strip():
            raise UsageError(f"--{role} is empty: give a command, such as cat")
    if flags.key_fields is not None:
        check_whole("key_fields", flags.key_fields, 1, 999_999)
    if flags.reducer == "NONE":
        flags.reducer, flags.reducers = None, 0
    from_flags = {
        names.REDUCERS: flags.reducers,
        names.KEY_FIELDS: flags.key_fields,
        names.PARTITION_KEYS: _key_options(flags.partition_key),
        names.SORT_KEYS: _key_options(flags.sort_key),
        **dict.fromkeys(
            [names.MAPPER_SEPARATOR, names.REDUCER_SEPARATOR, names.KEY_SEPARATOR], flags.separator
        ),
    }
    variables = _assignments("--env", flags.env)
    commands = Commands(
        flags.mapper,
        flags.combiner,
        flags.reducer,
        variables,
        bool(flags.include),
        nested_paths(flags.include or []),
    )
    return read_settings(
        commands,
        _assignments("-D", flags.properties),
        {name: str(value) for name, value in from_flags.items() if value is not None},
        parse_size(flags.memory or Options().memory),
    )


def _key_options(specs: list[str] | None) -> str | None:
    return " ".join(f"-k{spec}" for spec in specs) if specs else None


def _assignments(flag: str, given: list[str]) -> dict[str, str]:
    for each in given:
        if each.find("=") < 1:
            raise UsageError(f"{flag} takes NAME=VALUE, not {each!r}")
    return dict(each.split("=", 1) for each in given)
