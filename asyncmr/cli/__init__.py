"""The `asyncmr` command.

Each subcommand is a module of the same name, with a `main` that parses its arguments with argparse and
returns the exit code. Only the module of the chosen subcommand is imported, because imports are most of a
small job's time. To add a subcommand, write its module and list it in `_COMMANDS`.

A subcommand reports a problem by raising an `AsyncmrError`. Its message is printed without a traceback,
and the exit code is 2 for a `UsageError` and 1 for any other. Text that comes from a user, a file or a task
goes through `printable` before it is printed.

`run` and `stream` share `startup`, `flags` and `answer`, which is `--json`. Both then call `session`, which
goes through `preconditions`, `resume`, `clusters`, `driving` and `closing`.
`jobs`, `status`, `logs`, `cancel` and `wait` ask a running master, through `connection` and `documents`.
"""

import os
import sys
from importlib import import_module

from asyncmr.cli.answer import answering
from asyncmr.cli.startup import Restart, prepare_run, restart_with_fixed_hash_seed
from asyncmr.client.terminal import printable as printable
from asyncmr.errors import AsyncmrError, first_cause

_COMMANDS = {
    "run": "run a job file on files, folders or globs",
    "stream": "run programs in any language, by the Hadoop Streaming protocol",
    "check": "test a job on a sample for the mistakes that only show at scale",
    "head": "print the first records of an input or an output",
    "verify": "check an output against its receipt",
    "cache": "list or trim what --cache has kept",
    "commit": "finish an output whose commit failed",
    "jobs": "list a master's runs and jobs",
    "status": "show how a job is going, and why",
    "logs": "show what a job's attempts printed",
    "cancel": "cancel a run or a job",
    "wait": "wait until a run has ended, and exit with its code",
    "up": "start a cluster that stays, with ssh, Slurm or Kubernetes",
    "down": "remove that cluster",
}

_HELP = """\
usage: asyncmr COMMAND [ARGUMENTS]

MapReduce in plain Python, on this machine or on a cluster.

commands:
{commands}

`asyncmr COMMAND --help` says more. A cluster comes from --on, or is `python -m asyncmr.master` and any
number of `python -m asyncmr.worker`. Exit codes: 0 done, 1 the job failed, 2 wrong use."""


def main(argv: list[str] | None = None) -> int:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    if command == "--version":
        from importlib.metadata import version  # Slow to import.

        print(f"asyncmr {version('asyncmr')}")
        return 0
    if command in ("-h", "--help", "help"):
        print(_help())
        return 0
    if command not in _COMMANDS:
        if command:
            hint = f": try `asyncmr run {printable(command)} ...`" if command.endswith(".py") else ""
            print(f"asyncmr: there is no command {command!r}{hint}\n", file=sys.stderr)
        print(_help(), file=sys.stderr)
        return 2
    try:
        return _run_command(command, arguments, owns_process=argv is None)
    except Restart as restart:
        restart.start_again([command, *arguments])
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
        return error.exit_code


def _run_command(command: str, arguments: list[str], owns_process: bool) -> int:
    module = f"asyncmr.cli.{command}"
    if command in ("run", "stream"):
        if "--sequential" in arguments:
            restart_with_fixed_hash_seed(arguments)
        with answering(arguments, owns_process) as answer, prepare_run(arguments) as template:
            return int(import_module(module).main(arguments, template, answer))
    if command == "wait":
        with answering(arguments, owns_process) as answer:
            return int(import_module(module).main(arguments, answer))
    if command == "check":
        restart_with_fixed_hash_seed(arguments)
    return int(import_module(module).main(arguments))


def _help() -> str:
    return _HELP.format(commands="\n".join(f"  {name:8}{what}" for name, what in _COMMANDS.items()))
