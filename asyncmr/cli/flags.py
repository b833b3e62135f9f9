"""The flags that several commands share."""

import argparse
import os
import re
from typing import Any, NoReturn

from asyncmr.errors import UsageError
from asyncmr.plan.options import OPTIONS
from asyncmr.wire.jobs import RUN_ID_PATTERN

_Section = argparse.ArgumentParser | argparse._ArgumentGroup


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str, usage: str | None = None) -> None:
        super().__init__(
            prog=f"asyncmr {command}",
            description=description,
            usage=usage,
            allow_abbrev=False,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n`{self.prog} --help` lists the arguments")


def add_master_flags(parser: _Section, default_help: str) -> None:
    """`default_help` says what the command does without `--master`."""
    url, authority = os.environ.get("ASYNCMR_MASTER") or None, os.environ.get("ASYNCMR_TLS_CA") or None
    parser.add_argument(
        "--master", metavar="URL", default=url, help=f"the master [ASYNCMR_MASTER]; {default_help}"
    )
    parser.add_argument(
        "--tls-ca",
        metavar="FILE",
        default=authority,
        help="trust this authority for its certificate [ASYNCMR_TLS_CA]",
    )


def add_launch_flags(parser: _Section, required: bool = False) -> None:
    where = "start workers on ssh://HOST,HOST, slurm or kubernetes"
    parser.add_argument("--on", metavar="WHERE", required=required, help=where)
    parser.add_argument(
        "--workers", metavar="N", type=int, help="with --on: how many (default 1, or every host)"
    )
    parser.add_argument("--image", help="with --on kubernetes: the image, which has this version of asyncmr")
    parser.add_argument(
        "--on-option",
        metavar="NAME=VALUE",
        action="append",
        help="a setting for ssh, sbatch or the pods, such as partition=short; may be repeated",
    )


def add_json_flag(parser: _Section) -> None:
    parser.add_argument("--json", action="store_true", help="print how the run ended as one JSON object")


def run_id(text: str) -> str:
    if not re.match(RUN_ID_PATTERN, text):
        raise argparse.ArgumentTypeError(
            f"{text[:80]!r} is not a run's id: use up to 200 letters, digits and _.:+=@-, with none of those "
            "signs first"
        )
    return text


def add_option_flag(parser: _Section, name: str, help: str | None = None) -> None:
    """Add the flag for one of a run's options. Its value is None if it is not given."""
    option, flag = OPTIONS[name], "--" + name.replace("_", "-")
    help = help or option.help
    if option.default is False:
        parser.add_argument(flag, action="store_true", default=None, help=help)
    else:
        action = "append" if option.default == () else "store"
        parser.add_argument(flag, action=action, type=option.parse, metavar=option.metavar, help=help)


def given_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The options that the command line sets, as keywords for `Options`."""
    return {name: value for name, value in vars(flags).items() if name in OPTIONS and value is not None}


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """The inputs, the output, and everything that says where and how a job runs."""
    parser.add_argument(
        "inputs", metavar="INPUT", nargs="+", help="files, folders, globs or s3://, gs://, az:// URLs"
    )
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the folder to write")
    _add_option_flags(parser, "main")
    parser.add_argument(
        "--resume", action="store_true", help="go on with a run that was killed, from its finished tasks"
    )
    parser.add_argument(
        "--run-id",
        metavar="NAME",
        type=run_id,
        help="the same command again joins this run, goes on with it, or finds it done",
    )
    parser.add_argument(
        "--report", metavar="FILE.html", help="keep the dashboard's page for this run, even if it fails"
    )
    add_json_flag(parser)

    where = parser.add_argument_group("where to run")
    add_master_flags(where, "without one, the job runs on this machine")
    add_launch_flags(where)
    where.add_argument(
        "--serve-files",
        action="store_true",
        help="workers read the inputs from this machine's disk, and write the output there",
    )
    where.add_argument(
        "--detach", action="store_true", help="hand the job to the master, print its id and return"
    )
    where.add_argument(
        "--slots", metavar="N", type=int, help="tasks at once on this machine, or on each worker of --on"
    )
    where.add_argument(
        "--gpus",
        metavar="N",
        type=int,
        help="GPUs for tasks with gpus=, on this machine or on each worker of --on",
    )
    where.add_argument(
        "--sequential", action="store_true", help="one process and no servers, for pdb and profilers"
    )
    where.add_argument(
        "--only-maps", metavar="LIST", help="with --sequential: only these map tasks, such as 3,7-9"
    )

    for section in ("size", "failures"):
        _add_option_flags(parser.add_argument_group(section), section)


def _add_option_flags(parser: _Section, section: str) -> None:
    for name, option in OPTIONS.items():
        if option.section == section:
            add_option_flag(parser, name)
