"""`asyncmr run`"""

from typing import TYPE_CHECKING

from asyncmr.cli.head_start import head_start
from asyncmr.errors import UsageError
from asyncmr.worker.launch import TemplateProcess

if TYPE_CHECKING:
    from asyncmr.api.cluster import Cluster

_DESCRIPTION = """\
Run a job file: one that defines `job = mr.Job(...)`, `def job(...)` or `async def main(...)`.
The parameters of either function are flags too: `asyncmr run JOB.py --help` lists them."""


def main(argv: list[str]) -> int:
    with head_start(argv) as template:
        return _run(argv, template)


def _run(argv: list[str], template: TemplateProcess | None) -> int:
    from asyncmr.cli.flags import Parser, add_run_flags
    from asyncmr.cli.job_file import parse_with_job_file
    from asyncmr.cli.session import Driver, run_driver
    from asyncmr.plan.inputs import check_apart
    from asyncmr.process.inherited.process_state import ProcessState

    parser = Parser("run", _DESCRIPTION, usage="asyncmr run JOB.py INPUT... -o OUT [flags]")
    parser.add_argument("job_file", metavar="JOB.py", help="the job file")
    add_run_flags(parser)
    baseline = ProcessState.now()
    job_file, flags = parse_with_job_file(parser, argv)
    job = None if job_file.is_driver else job_file.job(flags)
    if job is None:
        # No one step of a driver need have both the command's inputs and its output.
        for name in filter(_is_path, flags.inputs):
            check_apart(flags.output, name)

    async def drive(cluster: "Cluster") -> None:
        if job:
            await cluster.run(job, flags.inputs, flags.output)
        else:
            await job_file.entry(cluster, flags.inputs, flags.output, **job_file.arguments(flags))

    makings = {"code": job_file.digest, "parameters": job_file.describe_arguments(flags)}
    driver = Driver(job_file.name, drive, bool(job), job_file.module.__name__, makings, baseline)
    return run_driver(flags, driver, template)


def _is_path(given: str) -> bool:
    """A driver may take any text as an input."""
    from asyncmr.storage import absolute

    try:
        absolute(given)
    except UsageError:
        return False
    return True
