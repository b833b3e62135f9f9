"""`asyncmr run`"""

from asyncmr.api.cluster import Cluster
from asyncmr.cli.answer import Answer
from asyncmr.cli.driving import Driver
from asyncmr.cli.flags import Parser, add_run_flags
from asyncmr.cli.job_file import find_job_file
from asyncmr.cli.session import is_path, run_driver
from asyncmr.plan.inputs import check_apart
from asyncmr.process.inherited.process_state import ProcessState
from asyncmr.worker.launch import TemplateProcess

_DESCRIPTION = """\
Run a job file: one that defines `job = mr.Job(...)`, `def job(...)`, `def pipeline(inputs, ...)`
or `async def main(...)`. The function's parameters are flags too:
`asyncmr run JOB.py --help` lists them."""


def main(argv: list[str], template: TemplateProcess | None, answer: Answer) -> int:
    parser = Parser("run", _DESCRIPTION, usage="asyncmr run JOB.py INPUT... -o OUT [flags]")
    parser.add_argument("job_file", metavar="JOB.py", help="the job file")
    add_run_flags(parser)
    baseline = ProcessState.now()  # Tasks inherit what the job file changes from here on.
    job_file = find_job_file(parser, argv)
    if job_file.has_parameter("json"):
        answer.give_back_stdout()
    flags = job_file.parse(parser, argv)
    job = job_file.job(flags) if job_file.kind == "job" else None
    if job_file.is_driver:
        # Each step checks its own inputs and output, but these may belong to different steps of a driver.
        for name in filter(is_path, flags.inputs):
            check_apart(flags.output, name)

    async def drive(cluster: Cluster) -> None:
        if job:
            await cluster.run(job, flags.inputs, flags.output)
        elif job_file.kind == "pipeline":
            datasets = job_file.pipeline(flags)
            cluster.keeps_records = False  # No action comes after this one.
            await cluster.compute(datasets, flags.output)
        else:
            await job_file.entry(cluster, flags.inputs, flags.output, **job_file.arguments(flags))

    parameters = job_file.describe_arguments(flags)
    driver = Driver(
        job_file.name, drive, not job_file.is_driver, job_file.module.__name__, parameters, baseline
    )
    return run_driver(flags, driver, template, answer)
