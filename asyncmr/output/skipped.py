"""The file of an output that lists the records which `--skip-bad-records` has left out."""

import json
from collections.abc import Sequence

from asyncmr.output.commit_plan import SKIPPED
from asyncmr.output.staging import StagedStream, make_durable, staging_folder
from asyncmr.storage import store_for
from asyncmr.wire.attempts import BadRecord, StagedFile


def stage_skipped(output: str, job: str, skipped: Sequence[BadRecord]) -> list[StagedFile]:
    if not skipped:
        return []
    store_for(output).delete([f"{staging_folder(output, job)}/{SKIPPED}"])
    with StagedStream(output, job, SKIPPED) as stream:
        for bad in skipped:
            row = {
                "file": bad.path,
                "position": bad.place,
                "record": bad.record,
                "traceback": bad.traceback,
            }
            stream.write(json.dumps(row).encode() + b"\n")
        files = [stream.finish(SKIPPED, len(skipped))]
    make_durable(output, job, files)
    return files
