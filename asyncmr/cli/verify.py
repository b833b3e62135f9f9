"""`asyncmr verify`"""

from contextlib import suppress

from asyncmr.cli import printable
from asyncmr.cli.checking.output import verify_output
from asyncmr.cli.flags import Parser
from asyncmr.errors import InputError, UsageError
from asyncmr.plan.partitions import Outputs
from asyncmr.storage import absolute
from asyncmr.units import counted, size

_DESCRIPTION = """\
Check an output against its receipt, _SUCCESS: read every file, and name those that are missing, have
changed or were not written by the job. Exit codes: 0 intact, 1 not intact, 2 wrong use."""


def main(argv: list[str]) -> int:
    parser = Parser("verify", _DESCRIPTION)
    parser.add_argument(
        "output", metavar="OUT", help="a job's output: a folder or an s3://, gs://, az:// URL"
    )
    given = parser.parse_args(argv).output
    _refuse_incomplete(absolute(given))
    entries, faults = verify_output(absolute(given))
    for fault in faults:
        print(printable(f"{fault.kind:8} {fault.name}: {fault.detail}"))
    if faults:
        print(printable(f"{given} does not match its receipt"))
        return 1
    records = sum(entry.records for entry in entries)
    parts = f"{counted(len(entries), 'part')}, {counted(records, 'record')}"
    print(printable(f"{given} is intact: {parts}, {size(sum(entry.bytes for entry in entries))}"))
    return 0


def _refuse_incomplete(output: str) -> None:
    """A named output is complete only together with the others."""
    try:
        with suppress(OSError):  # Reading the output itself will fail too, and say more.
            Outputs().refuse_incomplete(output, {})
    except UsageError as error:
        raise InputError(str(error)) from None
