"""`asyncmr wait`"""

from contextlib import closing

from asyncmr.cli.answer import Answer
from asyncmr.cli.connection import add_connection_flags, ask_master
from asyncmr.cli.flags import Parser, add_json_flag, run_id
from asyncmr.client.progress import ProgressDisplay
from asyncmr.client.terminal import say


def main(argv: list[str], answer: Answer) -> int:
    parser = Parser("wait", "Wait until a run has ended, and exit with its code. Ctrl-C leaves it running.")
    parser.add_argument("run", metavar="ID", type=run_id, help="the id of the run, or of one of its steps")
    add_json_flag(parser)
    add_connection_flags(parser)
    flags = parser.parse_args(argv)
    answer.id = flags.run
    with closing(ProgressDisplay(bars=True)) as progress:
        status = ask_master(flags, lambda remote: remote.wait_for_run(flags.run, progress))
    outcome = status.outcome
    assert outcome is not None
    answer.id, answer.output, answer.outcome = status.run.id, status.run.output or None, outcome
    say(f"Run {status.run.id}: {outcome.state}" + (f": {outcome.error}" if outcome.error else ""))
    return outcome.exit_code
