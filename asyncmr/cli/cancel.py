"""`asyncmr cancel`"""

from asyncmr.cli.connection import add_connection_flags, ask_master
from asyncmr.cli.flags import Parser
from asyncmr.errors import UsageError
from asyncmr.wire.http.calling import Gone


def main(argv: list[str]) -> int:
    parser = Parser("cancel", "Cancel a job. Its output folder is left as it was before the job.")
    parser.add_argument("job", metavar="JOB", help="the job's id, as `asyncmr jobs` lists it")
    add_connection_flags(parser)
    flags = parser.parse_args(argv)
    try:
        status = ask_master(flags, lambda remote: remote.cancel(flags.job))
    except Gone as error:
        raise UsageError(str(error)) from None
    print(
        f"job {status.id} "
        + ("is cancelled" if status.state == "cancelled" else f"had already {status.state}")
    )
    return 0
