"""`asyncmr check`"""

import argparse
import asyncio
from tempfile import TemporaryDirectory

from asyncmr.api.cluster import CommandContext
from asyncmr.cli import printable
from asyncmr.cli.checking.cluster import CheckingCluster
from asyncmr.cli.checking.trials import Lab
from asyncmr.cli.flags import Parser, add_option_flag, given_options
from asyncmr.cli.job_file import JobFile, parse_with_job_file
from asyncmr.errors import InputError, JobFailed, UsageError, first_cause
from asyncmr.plan.options import Options, check_whole
from asyncmr.process.tracebacks import format_user_frames
from asyncmr.units import counted

_DESCRIPTION = """\
Test a job or a pipeline on a sample of its input for the mistakes that only show at scale:

  a function that is not deterministic      state that leaks between records or keys
  a combiner that changes the answer        a key that will skew the job

Each comes with the smallest example that can be found. No output is written, but the job's functions
run many times, with whatever they do besides. Exit codes: 0 nothing found, 1 findings, 2 wrong use."""


def main(argv: list[str]) -> int:
    job_file, flags = _parse(argv)
    check_whole("sample", flags.sample, 1, 10**6)
    options = Options(**given_options(flags))
    with TemporaryDirectory(prefix="asyncmr-check-") as folder:
        lab = Lab(folder, CommandContext(job_file.name, job_file.module.__name__), options)
        cluster = CheckingCluster(lab, flags.sample, _say)
        if failure := asyncio.run(_drive(cluster, job_file, flags, f"{folder}/output")):
            _say(f"\nThe job fails on the sample.\n{failure}\n")
    if count := cluster.findings + bool(failure):
        _say(counted(count, "finding"))
        return 1
    if not cluster.sampled_records:
        raise UsageError(
            "nothing was checked: " + ("the input has no records" if cluster.steps else "no job ran")
        )
    _say("Nothing found")
    return 0


def _parse(argv: list[str]) -> tuple[JobFile, argparse.Namespace]:
    parser = Parser("check", _DESCRIPTION, usage="asyncmr check JOB.py INPUT... [flags]")
    add = parser.add_argument
    add("job_file", metavar="JOB.py", help="the job file; its parameters are flags, as for `asyncmr run`")
    add("inputs", metavar="INPUT", nargs="+", help="files, folders, globs or s3://, gs://, az:// URLs")
    add("-o", "--output", metavar="OUT", help="never written: allowed so that `check` can stand in for `run`")
    add("--sample", metavar="N", type=int, default=2000, help="how many records to try (default 2000)")
    add_option_flag(parser, "reducers", "as the run will have; with 1, a reduce may rely on it")
    add_option_flag(parser, "include", "a file or folder that the run will ship")
    add_option_flag(parser, "requirements")
    add_option_flag(parser, "skip_bad_records", "leave out up to N records on which the code fails")
    add_option_flag(parser, "task_timeout", "the longest that one trial may take (default 600)")
    return parse_with_job_file(parser, argv)


async def _drive(cluster: CheckingCluster, job_file: JobFile, flags: argparse.Namespace, output: str) -> str:
    """Run the job file on the sample. Returns why it failed, or "" if it did not."""
    try:
        async with cluster:
            if job_file.kind == "main":
                await job_file.entry(cluster, flags.inputs, output, **job_file.arguments(flags))
            elif job_file.kind == "pipeline":
                await cluster.compute(job_file.pipeline(flags), output)
            else:
                await cluster.run(job_file.job(flags), flags.inputs, output)
    except Exception as group:
        error = first_cause(group)
        if isinstance(error, JobFailed | InputError):
            return str(error)
        if isinstance(error, UsageError | BrokenPipeError) or not job_file.is_driver:
            raise
        return format_user_frames(error)
    return ""


def _say(text: str) -> None:
    print(printable(text), flush=True)
