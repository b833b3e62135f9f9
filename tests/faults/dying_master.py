"""A real master that is killed in a commit, after as many changes to the disk as the file `DIE_AT` says."""

import os
import signal
import sys
from pathlib import Path

from asyncmr.master.__main__ import main
from asyncmr.output.commit import Claim
from tests.output.steps import after_change

real_commit = Claim.commit


def commit(claim, *contents):
    order = Path(os.environ["DIE_AT"])
    step = int(order.read_text()) if order.exists() else 0
    order.unlink(missing_ok=True)
    with after_change(step, lambda: os.kill(os.getpid(), signal.SIGKILL)):
        real_commit(claim, *contents)


if __name__ == "__main__":
    Claim.commit = commit
    sys.exit(main())
