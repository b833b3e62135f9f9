"""What is left once every planned task has finished: giving each table one schema, and naming its files.

`wire.tables` explains the two stages that this may add to a job.
"""

from collections import defaultdict
from collections.abc import Sequence

from asyncmr.master.scheduler.facts import Extended
from asyncmr.master.scheduler.job import ScheduledJob
from asyncmr.master.scheduler.stage import Stage
from asyncmr.wire.attempts import Written
from asyncmr.wire.messages import Message, pack
from asyncmr.wire.stages import MEND, SCHEMA, StageSpec, TaskInput
from asyncmr.wire.tables import OutputFiles, Parts


def next_stage(job: ScheduledJob) -> Extended | None:
    """The stage that the job's outputs still need, if any."""
    if MEND in job.stage_named:
        return None
    outputs = _parts_by_output(job)
    if SCHEMA not in job.stage_named and (
        searches := [each for parts in outputs for each in parts.searches()]
    ):
        return _stage(SCHEMA, searches)
    mendings = [each for parts in outputs for each in parts.mendings()]
    return _stage(MEND, mendings) if mendings else None


def files_to_commit(job: ScheduledJob) -> list[OutputFiles]:
    """Side files belong to the job's output itself, which has the name ""."""
    mended = _written_by([job.stage_named[MEND]] if MEND in job.stage_named else [])
    outputs = {
        name: (parts.files(mended[number]), parts.table)
        for number, (name, parts) in enumerate(zip(job.spec.outputs, _parts_by_output(job), strict=True))
    }
    results = (result for stage in job.counted_stages for result in stage.results())
    side_files = [file for result in results for file in result.side_files]
    if side_files:
        outputs.setdefault("", ([], None))[0].extend(side_files)
    return [OutputFiles(name, tuple(files), table) for name, (files, table) in outputs.items()]


def _parts_by_output(job: ScheduledJob) -> list[Parts]:
    written = _written_by(job.counted_stages)
    common = _written_by([job.stage_named[SCHEMA]] if SCHEMA in job.stage_named else [])
    return [
        Parts(number, written[number], next(iter(common[number]), None), bool(job.settings.single_file))
        for number in range(len(job.spec.outputs))
    ]


def _written_by(stages: Sequence[Stage]) -> dict[int, list[Written]]:
    by_output = defaultdict(list)
    for stage in stages:
        for result in stage.results():
            for written in result.written:
                by_output[written.output].append(written)
    return by_output


def _stage(name: str, work: Sequence[Message]) -> Extended:
    return Extended(
        StageSpec(name, len(work), counted=False), [TaskInput(pack(each), 0, "") for each in work]
    )
