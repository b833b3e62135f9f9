"""`asyncmr cancel`"""

from asyncmr.cli.connection import add_connection_flags, ask_master
from asyncmr.cli.flags import Parser
from asyncmr.client.remote import Remote
from asyncmr.wire.http.calling import Gone


def main(argv: list[str]) -> int:
    parser = Parser("cancel", "Cancel a run or a job. The output folder is left as it was before the job.")
    parser.add_argument("id", metavar="ID", help="the id of a run or a job, as `asyncmr jobs` lists it")
    add_connection_flags(parser)
    flags = parser.parse_args(argv)
    kind, state = ask_master(flags, lambda remote: _cancel(remote, flags.id))
    print(f"{kind} {flags.id} " + ("is cancelled" if state == "cancelled" else f"had already {state}"))
    return 0


async def _cancel(remote: Remote, name: str) -> tuple[str, str]:
    """Whether it is a run or a job, and how it has ended."""
    try:
        status = await remote.cancel_run(name)
    except Gone:
        return "job", (await remote.cancel(name)).state
    assert status.outcome is not None
    return "job" if status.step and status.step.id == name else "run", status.outcome.state
