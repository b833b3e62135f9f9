"""The `asyncmr` command. Each subcommand is a module with `main(argv)`, loaded only when it is used."""

import os
import sys
from importlib import import_module

from asyncmr.errors import AsyncmrError, UsageError, first_cause

_COMMANDS = {
    "run": "run a job file on files, folders or globs",
    "stream": "run programs in any language, by the Hadoop Streaming protocol",
    "check": "test a job on a sample for the mistakes that only show at scale",
    "verify": "check an output against its receipt",
    "commit": "finish an output whose commit failed",
    "jobs": "list a master's jobs",
    "status": "show how a job is going, and why",
    "logs": "show what a job's attempts printed",
    "cancel": "cancel a job",
}

_HELP = """\
usage: asyncmr COMMAND [ARGUMENTS]

MapReduce in plain Python, on this machine or on a cluster.

commands:
{commands}

`asyncmr COMMAND --help` says more. A cluster is `python -m asyncmr.master` and any number of
`python -m asyncmr.worker`. Exit codes: 0 done, 1 the job failed, 2 wrong use."""


def main(argv: list[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if command == "--version":
        from importlib.metadata import version

        print(f"asyncmr {version('asyncmr')}")
        return 0
    if command not in _COMMANDS:
        asked = command in ("-h", "--help", "help")
        text = _HELP.format(commands="\n".join(f"  {name:8}{what}" for name, what in _COMMANDS.items()))
        meant = f": try `asyncmr run {printable(command)} ...`" if command.endswith(".py") else ""
        wrong = f"asyncmr: there is no command {command!r}{meant}\n\n" if command and not asked else ""
        print(wrong + text, file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    try:
        return int(import_module(f"asyncmr.cli.{command}").main(arguments))
    except KeyboardInterrupt:
        print("asyncmr: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:  # As in `asyncmr logs JOB | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as group:
        error = first_cause(group)
        if not isinstance(error, AsyncmrError):
            raise
        print(f"asyncmr: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1


def printable(text: str) -> str:
    """The text with nothing in it that a terminal would obey."""
    return "".join(each if each.isprintable() or each in "\n\t" else ascii(each)[1:-1] for each in text)
